"""Planning on a twin or a forecast, and acting on a plant."""

import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete

from stepswarm.agents import MPPIAgent, StepSwarmAgent, compare, run_episode
from stepswarm.envs import SeriesResampler
from stepswarm.scripts.benchmarks.limits import set_pendulum
from stepswarm.scripts.main import main

SYNC = "stepswarm.scripts.benchmarks.limits:set_pendulum"


@pytest.mark.parametrize("kind", [StepSwarmAgent, MPPIAgent])
def test_gravity_is_fitted_while_playing(kind):
    plant, twin = gym.make("Pendulum-v1", g=12.0), gym.make("Pendulum-v1")
    agent = kind(twin, sync=set_pendulum, adapt={"g": (5, 15)}, budget=4096)
    episode = run_episode(plant, agent, seed=1, max_steps=20)
    assert agent.last_decision.parameters == {"g": pytest.approx(12, rel=0.01)}
    assert agent.last_decision.prediction_error < 1e-4
    assert (episode.sees, plant.unwrapped.g) == ("observations", 12)
    assert episode.simulated_steps <= 20 * 4096


def test_the_prediction_error_is_that_of_the_equations():
    plant, twin = gym.make("Pendulum-v1", g=12.0), gym.make("Pendulum-v1")
    agent, (seen, _) = StepSwarmAgent(twin, sync=set_pendulum, budget=512), plant.reset(seed=0)
    agent.act(seen)
    assert agent.last_decision.prediction_error is None
    (model := gym.make("Pendulum-v1")).reset()
    set_pendulum(model, seen)
    push = np.ones(1, np.float32)
    agent.act(seen := plant.step(push)[0], played=push)
    error = np.sqrt(np.mean((model.step(push)[0] - seen) ** 2))
    assert agent.last_decision.prediction_error == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"adapt": {"g": (5, 15)}}, "give sync too"),
        ({"sync": set_pendulum, "adapt": {"gravity": (5, 15)}}, "no attribute 'gravity'"),
        ({"sync": set_pendulum, "adapt": {"g": (11, 15)}}, "outside"),
        ({"sync": set_pendulum, "adapt": {"g": 12}}, "finite bounds"),
        ({"sync": set_pendulum}, "twin of the plant"),
    ],
)
def test_mistakes_are_named(arguments, message):
    env = gym.make("Pendulum-v1")
    with pytest.raises(ValueError, match=message):
        run_episode(env, StepSwarmAgent(env, **arguments))


def test_one_command_studies_wrong_physics(tmp_path, capsys):
    words = ["compare", "Pendulum-v1(g=12)", "--twin", "Pendulum-v1", "--sync", SYNC, "--budget", "1024"]
    words += ["--agents", "stepswarm", "stepswarm(twin='Pendulum-v1(g=12)')", "random", "--json"]
    words += ["--episodes", "2", "--max-steps", "5", "--out", str(tmp_path)]
    assert main(words) == 0
    wrong, right, random = rows = json.loads(capsys.readouterr().out)["results"]
    assert wrong["prediction_error"] > 1e-3 > 1e-5 > right["prediction_error"]
    assert random["prediction_error"] is None
    assert main(words) == 0
    assert json.loads(capsys.readouterr().out)["results"] == rows
    with pytest.raises(ValueError, match="needs sync"):
        compare("Pendulum-v1", twin="Pendulum-v1")


class Store(gym.Env):
    """Holds a unit or not, at recorded prices that revert to 10."""

    action_space, observation_space = Discrete(2), Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, form=np.array):
        self.prices = form((10 + np.random.default_rng(0).normal(size=130)).tolist())

    def reset(self, *, seed=None, options=None):
        self.day = 100
        return np.full(1, self.prices[self.day]), {}

    def step(self, action):
        self.day += 1
        gain, info = self.prices[self.day] - self.prices[self.day - 1], {"cost": action, "day": self.day}
        return np.full(1, self.prices[self.day]), action * gain, self.day == 129, False, info


def test_compare_reports_costs_and_named_numbers():
    found = compare(
        Store, {"holds": lambda _: 1}, episodes=2, metrics=["day", "day:max", "nope"], progress=False
    )
    (row,) = found.rows()
    assert (row["info.cost"], row["risk"], row["info.day:max"]) == (29, 1, 129)
    assert found.to_pandas(episodes=True)["info.day"].tolist() == [sum(range(101, 130))] * 2
    assert "info[day:max]" in str(found)
    assert "metric 'nope'" in str(found)


@pytest.mark.parametrize(
    "form", [np.array, list, pd.Series, lambda values: pd.DataFrame({"p": values, "n": "x"})]
)
def test_a_scenario_depends_only_on_what_was_shown(form):
    envs = Store(form), Store(lambda values: form(values[:101] + [0.0] * 29))
    for env in envs:
        env.day = 100
        SeriesResampler("prices", now="day")(env, np.random.default_rng(0))
    first, second = (np.array(getattr(env.prices, "p", env.prices)) for env in envs)
    assert type(envs[0].prices) is type(Store(form).prices)
    assert np.array_equal(first, second)
    assert np.array_equal(first[:101], Store().prices[:101])
    assert 0.6 < first[101:].std() < 1.4


def test_a_walk_spreads_and_a_season_recurs():
    env, times, ends = Store(), np.arange(600), []
    shocks = np.random.default_rng(1).normal(size=(600, 2))
    series = np.c_[shocks[:, 0].cumsum(), 5 * np.sin(times * np.pi / 12) + 0.1 * shocks[:, 1]]
    for seed in range(200):
        env.prices = series
        SeriesResampler("prices", now=lambda _: 499, period=24)(env, np.random.default_rng(seed))
        ends.append(env.prices[-1])
    assert np.std(ends, axis=0) == pytest.approx([10, 0.1], rel=0.2)
    assert np.mean(ends, axis=0)[1] == pytest.approx(5 * np.sin(599 * np.pi / 12), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("resample", [None, SeriesResampler("prices", now="day")])
def test_planning_on_scenarios_earns_what_the_honest_rule_does(resample):
    env = Store()
    agent = StepSwarmAgent(env, resample=resample, budget=4096)
    gains, rule = np.diff(env.prices[100:]), env.prices[100:-1] < 10
    assert 0.8 * gains @ rule < run_episode(env, agent, seed=0).total_reward < gains.clip(0).sum()


@pytest.mark.slow
def test_anytrading_is_played_without_its_future():
    pytest.importorskip("gym_anytrading")
    resample, actions = SeriesResampler("prices", "signal_features", now="_current_tick"), []
    for factor in (1, 3):
        env = gym.make("stocks-v0", frame_bound=(50, 80), window_size=30)
        env.unwrapped.prices[36:] *= factor
        env.unwrapped.signal_features[36:] *= factor
        agent = StepSwarmAgent(env, resample=resample, budget=1024)
        actions.append(run_episode(env, agent, seed=0, max_steps=6).actions)
    assert actions[0] == actions[1]


class Slider(gym.Env):
    """Move to 3."""

    action_space, observation_space = Box(-1, 1, (1,), np.float64), Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.place = 0.0
        return np.zeros(1), {}

    def step(self, action):
        self.place += float(action[0])
        return np.array([self.place]), -((self.place - 3) ** 2), False, False, {}


def place_twin(twin, observation):
    twin.unwrapped.place = float(observation[0])


def slide(places, actions):
    return places + actions, -((places + actions - 3)[:, 0] ** 2)


@pytest.mark.parametrize("way", [{"sync": place_twin}, {"model": slide}])
def test_a_missing_measurement_is_bridged_or_at_first_named(way):
    agent = StepSwarmAgent(gym.wrappers.TimeLimit(Slider(), 10), seed=0, **way)
    missing = np.array([np.nan])
    with pytest.raises(ValueError, match="missing measurement"):
        agent.act(missing)
    moves = [agent.act(each)[0] for each in (np.array([1.5]), missing, missing, np.array([5.0]))]
    assert np.cumsum(moves[:3]) == pytest.approx([1, 1.5, 1.5], abs=0.15)
    assert moves[3] < -0.5
