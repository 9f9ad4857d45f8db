import numpy as np
import pytest
from scipy import stats

from stepswarm.scripts.benchmarks.yardstick import results
from stepswarm.scripts.benchmarks.yardstick.command import FIRST_SEED, main
from stepswarm.scripts.benchmarks.yardstick.tasks import FAMILIES, TASKS


def test_a_gain_has_the_interval_of_a_paired_t_test():
    old, new = np.random.default_rng(0).normal(-50, 5, (2, 12))
    gain = results.paired_gain(new, old)
    expected = np.array(stats.ttest_rel(new, old).confidence_interval()) * 100 / -old.mean()
    assert [gain.mean - gain.margin, gain.mean + gain.margin] == pytest.approx(expected)


def test_a_third_of_the_tasks_and_some_of_each_family_are_held_out():
    assert 3 * sum(task.is_held_out for task in TASKS.values()) >= len(TASKS)
    assert all(any(task.is_held_out for task in tasks.values()) for tasks in FAMILIES.values())


def test_every_seed_has_a_stored_return():
    stored = results.read(results.STORED)
    assert {name: list(totals) for name, totals in stored.items()} == {
        name: list(range(FIRST_SEED, FIRST_SEED + task.n_full)) for name, task in TASKS.items()
    }


@pytest.mark.slow
def test_equal_play_passes_and_worse_play_fails(tmp_path, capsys):
    path = str(tmp_path / "returns.json")
    task = ["MountainCar", "--episodes", "4"]
    main([*task, "--store", path])
    assert main([*task, "--against", path]) == 0
    assert "same" in capsys.readouterr().out
    assert main([*task, "--against", path, "--set", "algorithm=fmc", "--set", "budget=64"]) == 1
