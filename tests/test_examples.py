"""The worked examples run, and their rules earn what answers that are known independently do."""

import importlib
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    text = (Path(__file__).parent.parent / "docs/examples.md").read_text(encoding="utf-8")
    folder = tmp_path_factory.mktemp("examples")
    (folder / "worked.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        yield vars(importlib.import_module("worked")) | {"folder": folder}


def mean_return(kind, length, rule):
    env = gym.wrappers.TimeLimit(kind(), length)
    total = 0
    for seed in range(200):
        observation = env.reset(seed=seed)[0]
        for _ in range(length):
            observation, reward, *_ = env.step(rule(observation))
            total += reward
    return total / 200


def test_each_example_ends_in_a_picture_and_a_good_rule(names):
    assert {path.stem for path in names["folder"].glob("*.png")} == {"chain", "oven", "machine"}

    def base_stock(echelon, shop):
        return lambda seen: np.clip([echelon - seen.sum(), shop - seen[1]], 0, 20)

    best = max(mean_return(names["Chain"], 40, base_stock(a, b)) for a in (16, 18, 20) for b in (11, 12, 13))
    assert mean_return(names["Chain"], 40, names["chain_rule"]) > 0.97 * best

    def proportional(gain):
        return lambda seen: np.clip(1 + gain * (5 - seen), 0, 3)

    best = max(mean_return(names["Oven"], 30, proportional(gain)) for gain in (0.2, 0.3, 0.4, 0.5))
    assert mean_return(names["Oven"], 30, names["oven_rule"]) > 1.1 * best

    machine = names["Machine"]
    best = mean_return(
        machine, 60, lambda seen: np.argmax((seen > 0) * machine.finishing * machine.waiting_costs)
    )
    assert mean_return(machine, 60, names["machine_rule"]) > 1.1 * best
    assert names["queue"] == 1
