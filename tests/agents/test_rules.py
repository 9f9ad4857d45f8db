"""Rules that a person can read."""

import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TimeLimit
from scipy.optimize import Bounds

from stepswarm.agents import Rule, StepSwarmAgent
from stepswarm.agents.rules.imitation import equal_weight_sums
from stepswarm.scripts.benchmarks import exports, risks
from stepswarm.scripts.main import main
from support import DATA


class Dial(gym.Env):
    """The best setting is 2 * speed - load, and the best gear is 1 where the load is positive."""

    observation_space = Dict([("speed", Box(-1, 1, (1,))), ("load", Box(-1, 1, (1,)))])
    action_space = Dict({"gear": Discrete(2), "setting": Box(-4, 4, (1,))})

    def _draw(self):
        self.shown = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return {"speed": self.shown[:1].copy(), "load": self.shown[1:].copy()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        speed, load = self.shown
        reward = action["gear"] * load - (action["setting"][0] - 2 * speed + load) ** 2
        return self._draw(), float(reward), False, False, {}


gym.register("Dial-v0", Dial, max_episode_steps=8)
POINTS = np.random.default_rng(0).uniform(-1, 1, (200, 2)).astype(np.float32)


def flat_actions(rule):
    actions = [rule({"speed": point[:1], "load": point[1:]}) for point in POINTS]
    return np.array([[each["gear"], *each["setting"]] for each in actions])


def assert_is_the_best_rule(rule):
    gears, settings = flat_actions(rule).T
    assert np.mean(gears == (POINTS[:, 1] > 0)) > 0.9
    assert settings == pytest.approx(POINTS @ [2, -1], abs=0.2)


@pytest.fixture(scope="module")
def agent():
    found = StepSwarmAgent(env := gym.make("Dial-v0"), seed=0)
    found.prepare(*env.reset(seed=0), steps=200_000, progress=False)
    return found


@pytest.fixture(scope="module")
def rule(agent):
    return agent.to_rule(max_operations=6, seconds=0.5)


@pytest.mark.slow
def test_it_finds_the_best_rule_in_the_observations_names(rule):
    assert_is_the_best_rule(rule)
    assert rule.n_operations <= 6
    assert {str(name) for name in rule.to_sympy()["setting"].free_symbols} == {"speed", "load"}
    assert str(rule).startswith("gear = the choice with the highest score")
    assert r"\begin{aligned}" in rule.to_latex()
    assert rule.performance.mean == pytest.approx(rule.network_performance.mean, abs=0.2)


@pytest.mark.slow
def test_its_exports_act_as_it_does(rule, tmp_path):
    expected = flat_actions(rule)
    namespace = {}
    exec(rule.to_python(), namespace)
    assert np.allclose([namespace["rule"](point) for point in POINTS], expected, atol=1e-5)
    rule.save(tmp_path / "rule.json")
    loaded = Rule.load(tmp_path / "rule.json", Dial())
    for other in (loaded, pickle.loads(pickle.dumps(rule))):
        assert np.array_equal(flat_actions(other), expected)
        assert (str(other), other.performance) == (str(rule), rule.performance)
    torch = pytest.importorskip("torch")
    assert np.allclose(rule.to_torch()(torch.tensor(POINTS).double()).detach(), expected, atol=1e-5)


def test_the_stored_sample_still_acts():
    assert_is_the_best_rule(Rule.load(DATA / "rule-v1.json", Dial()))


def test_a_file_that_does_not_fit_is_refused_with_the_cause(tmp_path):
    with pytest.raises(ValueError, match="space"):
        Rule.load(DATA / "rule-v1.json", gym.make("CartPole-v1"))
    document = json.loads((DATA / "rule-v1.json").read_text())
    for changes, message in (
        ({"version": 2}, "version 2"),
        ({"programs": document["programs"][:1]}, "2 programs"),
        ({"programs": 3}, "rule.json"),
        ({"is_constrained": True}, "constraints"),
    ):
        (tmp_path / "rule.json").write_text(json.dumps(document | changes))
        with pytest.raises(ValueError, match=message):
            Rule.load(tmp_path / "rule.json", Dial())


@pytest.mark.parametrize(
    "wrong",
    [{"names": ["one"]}, {"names": "ab"}, {"names": ["a", "a"]}, {"max_operations": 0}, {"seconds": 0}],
)
def test_a_bad_argument_is_named(agent, wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        agent.to_rule(**wrong)


def test_a_sum_with_one_weight_is_found():
    states = np.random.default_rng(0).normal(size=(300, 6))
    found = list(equal_weight_sums(states, 7 - 2 * (states[:, 0] + states[:, 2] - states[:, 5]), 4))
    listing, weights = found[1]
    assert (len(found), listing.used_columns) == (3, [0, 2, 5])
    assert abs(weights[:, 0]) == pytest.approx([2, 7])


@pytest.mark.slow
def test_the_command_prints_saves_and_exports(tmp_path, capsys):
    files = ["--save", f"{tmp_path}/r.json", "--export", f"{tmp_path}/r.py", "--export", f"{tmp_path}/r.tex"]
    options = ["--prepare", "200000", "--time-limit", "1", "--names", "v, w"]
    assert main(["rule", "Dial-v0", *options, *files]) == 0
    rule = Rule.load(tmp_path / "r.json", Dial())
    assert_is_the_best_rule(rule)
    assert rule.programs[1].inputs in (("v", "w"), ("w", "v"))
    assert f"{rule}\n\nrule:    {rule.performance}\nnetwork: return" in capsys.readouterr().out
    assert (tmp_path / "r.py").read_text() == rule.to_python()


@pytest.mark.parametrize("wrong", [["--names", "one"], ["--save", "rule.txt"], ["--max-operations", "999"]])
def test_the_command_refuses_a_mistake_before_it_learns(wrong, capsys):
    assert main(["rule", "Dial-v0", "--time-limit", "1e6", *wrong]) == 2
    assert wrong[0].lstrip("-") in capsys.readouterr().err


@pytest.mark.slow
def test_the_regulators_rule_nears_riccati_and_keeps_to_constraints():
    problem, episodes = exports.PROBLEMS["regulator"], range(100)
    agent = StepSwarmAgent(env := problem.make(), seed=0, constraints=Bounds(-4.5, 4.5))
    agent.prepare(*env.reset(seed=100), steps=600_000, progress=False)
    rule = agent.to_rule(names=["place", "speed", "time"], seconds=1)
    reference = exports.returns(problem, problem.reference, episodes).mean()
    assert exports.returns(problem, lambda env: rule, episodes).mean() > 1.05 * reference
    assert abs(rule(np.array([50, 50, 0]))) <= 4.5


@pytest.mark.slow
def test_a_rule_keeps_a_risk():
    agent = StepSwarmAgent(env := TimeLimit(risks.Bearing(), 30), seed=0, risk=0.1)
    agent.prepare(*env.reset(seed=0), steps=2_000_000, progress=False)
    rule = agent.to_rule(seconds=1)
    assert rule.performance.within_limits
    returns, seized = risks.run(env, lambda seen, step: rule(seen), 0, 3000)
    assert 0.05 < seized.mean() < 0.11
    assert returns.mean() == pytest.approx(rule.network_performance.mean, rel=0.05)
