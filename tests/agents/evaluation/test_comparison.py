"""`compare`: its figures, its reports, and the places where it runs."""

import csv
import importlib.util
import json
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from contestants import Accident, Constant, lean
from stepswarm.agents import CEMAgent, compare, run_episode
from stepswarm.agents.evaluation.entries.notation import describe, split_call
from stepswarm.agents.evaluation.runners import private_ray
from support import TESTS, action_values

compare = partial(compare, progress=False)
ENVS = ["stepswarm/Chain-v0", "CartPole-v1"]


@pytest.fixture(scope="module")
def comparison():
    agents = ["stepswarm", "shooting", "value-iteration", "random"]
    return compare(ENVS, agents, budgets=[512, 64], episodes=8, seed=3, max_steps=40)


def test_rows_agree_with_scipy_and_with_exact_values(comparison):
    rows = {(row["agent"], row["budget"]): row for row in comparison.rows() if row["env"] == ENVS[0]}
    assert [budget for _, budget in rows] == [64, 512, 64, 512, None, None]
    for key, rival in [(("shooting", 64), ("stepswarm", 64)), (("random", None), ("stepswarm", 512))]:
        row = rows[key]
        alone = stats.ttest_1samp(row["returns"], 0).confidence_interval()
        paired = stats.ttest_rel(row["returns"], rows[rival]["returns"]).confidence_interval()
        assert (row["interval_low"], row["interval_high"]) == pytest.approx(tuple(alone))
        assert (row["difference_low"], row["difference_high"]) == pytest.approx(tuple(paired))
        assert row["optimum"] == pytest.approx(action_values(gym.make(ENVS[0]), 40)[40, 0].max())
        assert row["seeds"] == list(range(3, 11))


def test_an_agent_that_is_not_applicable_leaves_the_rest(comparison):
    rows = [row for row in comparison.rows() if row["env"] == ENVS[1]]
    assert [row["episodes"] for row in rows] == [8, 8, 8, 8, 0, 8]
    assert "value-iteration is not applicable to CartPole-v1: the env has no transition table" in str(
        comparison
    )


def test_scores_and_conversions(comparison):
    arrays, raw = comparison.to_rliable(), comparison.to_rliable(normalise=False)
    assert list(arrays) == ["stepswarm@64", "stepswarm@512", "shooting@64", "shooting@512", "random"]
    assert (arrays["random"].shape, raw["random"][:, 1].tolist()) == (
        (8, 2),
        comparison.rows()[-1]["returns"],
    )
    assert arrays["random"][:, 1].mean() == pytest.approx(0)
    assert max(array[:, 1].mean() for array in arrays.values()) == pytest.approx(1)
    for row, array in zip(comparison.scores(), arrays.values(), strict=True):
        assert row["interquartile_mean"] == pytest.approx(np.sort(array, axis=None)[4:12].mean())
        assert row["interval_low"] <= row["interquartile_mean"] <= row["interval_high"]
    assert (len(comparison.to_pandas()), len(comparison.to_pandas(episodes=True))) == (12, 88)


def test_an_episode_is_the_one_that_a_user_would_play():
    (row,) = compare("Pendulum-v1(g=5)", "CEM(horizon=5)", budgets=200, episodes=1, seed=4).rows()
    env = gym.make("Pendulum-v1", g=5)
    assert row["returns"] == [run_episode(env, CEMAgent(env, horizon=5, budget=200), seed=4).total_reward]
    assert row["interval_low"] is None


def test_every_way_to_give_an_agent():
    class Model:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return np.array(lean(observation)), None

    agents = {
        "function": lean,
        "by name": "contestants:lean",
        "predict": Model(),
        "class": Constant,
        "factory": lambda env: Constant(env, action=1),
        "set": "contestants:Constant",
        "called": "contestants:Constant(action=0)",
    }
    rows = compare("CartPole-v1", agents, episodes=2, max_steps=50, settings={"set.action": 1}).rows()
    returns = [row["returns"] for row in rows]
    assert returns[:3] == [[50, 50]] * 3
    assert returns[3] == returns[6] != returns[4] == returns[5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": "cem(horizn=3)"}, "did you mean 'horizon'"),
        ({"agents": "cem(3)"}, "must have the form"),
        ({"agents": "cem(horizon=0)"}, "horizon must be at least 1"),
        ({"agents": [lambda obs: 0, lambda obs: 1]}, "two agents are called"),
        ({"agents": "contestants:Nobody"}, "cannot load"),
        ({"agents": []}, "no agents"),
        ({"settings": {"mcts.horizon": 3}}, "'mcts' is not one of"),
        ({"baseline": "cem"}, "'cem' is not one of"),
        ({"budgets": [0]}, "budget must be at least 1"),
        ({"episodes": 10**6}, "at most 1,000,000 episodes"),
        ({"jobs": 2, "ray": "auto"}, "not both"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compare("CartPole-v1", **options)


def test_settings_are_read_without_being_run():
    text = "Lake-v1(size=8x8, desc=['SF', 'H,G)'], wet=FALSE, code=exit(1))"
    assert split_call(text) == (
        "Lake-v1",
        {"size": "8x8", "desc": ["SF", "H,G)"], "wet": False, "code": "exit(1)"},
    )


def test_descriptions_tell_settings_apart():
    def policy(gain):
        return lambda observation: gain * observation

    values = [policy(1), policy(2), lambda obs: 0, lambda obs: 1, partial(CEMAgent, horizon=2), CEMAgent]
    values += [np.zeros(2000), np.eye(1, 2000, 1000)[0], float("nan")]
    assert [describe(value) for value in values] == [describe(value) for value in values]
    assert len({str(describe(value)) for value in values}) == len(values)


def test_reports_keep_text_as_text(tmp_path):
    label = "=1+<script>$\\oops$"
    found = compare({label: "CartPole-v1"}, {label: "random", "table": "value-iteration"}, episodes=2)
    for suffix in ("html", "png", "CSV"):
        found.save(tmp_path / "new" / f"report.{suffix}")
    page = (tmp_path / "new/report.html").read_text(encoding="utf-8")
    assert (
        "<script>" in page,
        "&lt;script&gt;" in page,
        "http" in page.replace("base64", "\0").split("\0")[0],
    ) == (False, True, False)
    assert (tmp_path / "new/report.png").read_bytes().startswith(b"\x89PNG")
    row = next(csv.DictReader((tmp_path / "new/report.CSV").read_text().splitlines()))
    assert (row["agent"], float(row["mean_return"])) == (f"'{label}", found.rows()[0]["mean_return"])
    with pytest.raises(ValueError, match=r"\.html, \.png, \.pdf"):
        found.save(tmp_path / "report.doc")


@pytest.mark.parametrize("package", ["matplotlib", "pandas", "ray"])
def test_a_missing_extra_names_its_install(monkeypatch, comparison, package):
    uses = {
        "matplotlib": lambda: comparison.save("never.html"),
        "pandas": comparison.to_pandas,
        "ray": lambda: compare("CartPole-v1", ray="auto"),
    }
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=r'pip install -e "\.\[(report|ray)\]"'):
        uses[package]()


def test_one_failing_episode_loses_no_other():
    found = compare(Accident, "random", episodes=4)
    assert found.rows()[0]["seeds"] == [0, 1, 3]
    assert "failed with seed 2: RuntimeError: the cable snapped" in str(found)


def returns(**options):
    gym.register("Local-v0", lambda: gym.make("FrozenLake-v1"))
    try:
        agents = ["stepswarm", "mcts", "q-learning(training_steps=3000)", "random", "cem(simulator='copy')"]
        found = compare(["Local-v0", "Pendulum-v1"], agents, budgets=256, episodes=4, max_steps=30, **options)
    finally:
        del gym.registry["Local-v0"]
    assert not any(row["failures"] for row in found.rows())
    return [(row["returns"], row["lengths"]) for row in found.rows()]


def check_deaths(marker, **options):
    expected = compare("CartPole-v1", "random", episodes=6).rows()[0]["returns"]
    (once,) = compare(partial(Accident, "SIGKILL", str(marker)), "random", episodes=6, **options).rows()
    assert (marker.exists(), once["returns"]) == (True, expected)
    (always,) = compare(partial(Accident, "SIGKILL"), "random", episodes=6, **options).rows()
    assert always["returns"] == expected[:2] + expected[3:]
    assert always["failures"] == [{"seed": 2, "reason": "the process that played this episode died"}]


@pytest.mark.slow
def test_local_processes_give_the_same_returns_and_may_die(tmp_path):
    assert returns(jobs=2) == returns()
    check_deaths(tmp_path / "died", jobs=2)


@pytest.mark.slow
def test_ray_gives_the_same_returns_and_its_workers_may_die(tmp_path):
    # Not imported here: Ray reads its network settings as it is imported.
    if importlib.util.find_spec("ray") is None:
        pytest.skip("Ray is not installed")
    with private_ray() as ray:
        assert ray.nodes()[0]["NodeManagerAddress"] == "127.0.0.1"
        assert returns(ray="auto") == returns()
        check_deaths(tmp_path / "died", ray="auto")
        line = [
            "compare",
            "CartPole-v1",
            "--agents",
            "contestants:lean",
            "--max-steps",
            "9",
            "--json",
            "--ray",
        ]
        command = [sys.executable, "-m", "stepswarm.scripts", *line, ray.get_runtime_context().gcs_address]
        printed = subprocess.run(command, cwd=TESTS, capture_output=True, timeout=120, check=True)
        assert json.loads(printed.stdout)["results"][0]["returns"] == [9] * 5
    assert compare("CartPole-v1", lean, episodes=2, max_steps=9, ray="local").rows()[0]["returns"] == [9, 9]
