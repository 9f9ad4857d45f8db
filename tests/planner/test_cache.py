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


UNTESTED = "import numba; numba.__version__ = '0.999.0'\n"
PLAY = """
import sys
import gymnasium as gym
from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.scripts.benchmarks.problems import PROBLEMS

for env in (gym.make("Pendulum-v1"), PROBLEMS["lost_sales"]()):
    agent = StepSwarmAgent(env, budget=4096)
    print(run_episode(env, agent, seed=0, max_steps=10).total_reward, agent.last_decision.simulator)
print("stepswarm.planner.support.pipeline" in sys.modules)
"""


@pytest.fixture
def home(tmp_path):
    planner = tmp_path / "stepswarm" / "planner"
    shutil.copytree(Path(stepswarm.planner.__file__).parent, planner)
    (planner / "deeper").mkdir()
    (planner / "caller.py").write_text(CALLER)
    (planner / "deeper" / "callee.py").write_text(CALLEE.format(1))
    return tmp_path


def ask(home, first=""):
    """The kernel's answer, and whether it was loaded from the cache."""
    variables = os.environ | {"NUMBA_CACHE_DIR": str(home / "cache")}
    return tuple(
        map(
            int, subprocess.check_output([sys.executable, "-c", first + ASK], cwd=home, env=variables).split()
        )
    )


def test_an_untested_numba_plays_alike_without_its_private_parts():
    tested, untested = (
        subprocess.check_output([sys.executable, "-c", first + PLAY], text=True).split()
        for first in ("", UNTESTED)
    )
    assert (tested[-1], untested[-1]) == ("True", "False")
    assert untested[1::2] == tested[1::2]
    assert list(map(float, untested[:-1:2])) == pytest.approx(list(map(float, tested[:-1:2])), rel=0.1)


@pytest.mark.parametrize("first", ["", UNTESTED], ids=["tested", "untested"])
def test_an_edit_to_a_callee_in_a_subfolder_is_noticed(home, first):
    assert [ask(home, first), ask(home, first)] == [(1, False), (1, True)]
    (home / "stepswarm/planner/deeper/callee.py").write_text(CALLEE.format(2))
    assert ask(home, first) == (2, False)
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
