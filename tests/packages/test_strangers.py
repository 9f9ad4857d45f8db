"""Envs from PyPI, unchanged. `.ci/run` installs them."""

import pytest

from stepswarm.scripts.benchmarks.strangers.command import measure
from stepswarm.scripts.benchmarks.strangers.tasks import TASKS

pytestmark = [pytest.mark.slow, pytest.mark.packages, pytest.mark.filterwarnings("ignore")]
COPIED = {"job_shop", "market", "masts"}


@pytest.mark.parametrize("name", ["knapsack", "online_knapsack", "portfolio", "tour"])
def test_a_whole_episode_is_as_good_as_the_rule(name):
    pytest.importorskip("or_gymnasium")
    simulator, score, _ = measure(TASKS[name], range(1))
    assert simulator == "compiled"
    assert score >= 0.9


@pytest.mark.parametrize("name", TASKS)
def test_each_plays_on_the_expected_simulator(name):
    pytest.importorskip("or_gymnasium")
    task = TASKS[name]
    simulator, _, seconds = measure(task._replace(steps=2), range(1), budget=512)
    assert simulator == ("copy" if name in COPIED else "compiled")
    assert len(seconds) == 2
