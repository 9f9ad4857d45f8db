import compileall
import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
# Tests run in two processes, whose thread pools would only fight for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Without it, one of scikit-learn's estimator checks skips.
os.environ.setdefault("SCIPY_ARRAY_API", "1")

# No deadline, because the first example may have to compile.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Where Python is told to write no bytecode, each process that a test starts would compile our source."""
    if not hasattr(config, "workerinput"):
        for name in ("planner", "envs", "agents", "scripts"):
            compileall.compile_dir(Path(__file__).parents[1] / name, quiet=2)


@pytest.fixture(autouse=True, scope="module")
def _frozen_heap():
    """A full collection would go through all that was imported or compiled for earlier modules."""
    gc.collect()
    gc.freeze()
