"""The cache of compiled kernels, each time in a new process and on a copy of the planner."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stepswarm.planner

pytestmark = pytest.mark.slow

CALLER = """
from stepswarm.planner.support.compiler import kernel
from stepswarm.planner.deeper.callee import answer

@kernel
def ask():
    return answer()
"""
CALLEE = """
from stepswarm.planner.support.compiler import inlined

@inlined
def answer():
    return {}
"""
ASK = "from stepswarm.planner.caller import ask; print(ask(), len(ask.stats.cache_hits))"


@pytest.fixture
def home(tmp_path):
    planner = tmp_path / "stepswarm" / "planner"
    shutil.copytree(Path(stepswarm.planner.__file__).parent, planner)
    (planner / "deeper").mkdir()
    (planner / "caller.py").write_text(CALLER)
    (planner / "deeper" / "callee.py").write_text(CALLEE.format(1))
    return tmp_path


def ask(home):
    """The kernel's answer, and whether it was loaded from the cache."""
    variables = os.environ | {"NUMBA_CACHE_DIR": str(home / "cache")}
    return tuple(
        map(int, subprocess.check_output([sys.executable, "-c", ASK], cwd=home, env=variables).split())
    )


def test_an_edit_to_a_callee_in_a_subfolder_is_noticed(home):
    assert [ask(home), ask(home)] == [(1, False), (1, True)]
    (home / "stepswarm/planner/deeper/callee.py").write_text(CALLEE.format(2))
    assert ask(home) == (2, False)
    assert not list((home / "stepswarm").rglob("*.nb?"))


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_a_file_that_is_cut_short_is_rebuilt(home, suffix):
    ask(home)
    (path,) = (home / "cache").rglob(f"caller*{suffix}")
    os.truncate(path, path.stat().st_size // 2)
    assert [ask(home), ask(home)] == [(1, False), (1, True)]


def test_it_runs_where_no_cache_can_be_written(home):
    (home / "cache").write_text("a file stands where the folder would be")
    assert [ask(home), ask(home)] == [(1, False), (1, False)]
