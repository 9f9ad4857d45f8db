"""A figure in a comparison means what it says, whatever the habits of the env and the agent."""

import random
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box
from scipy import stats

from contestants import Clock, Constant
from stepswarm.agents import NotApplicableError, PolicyAgent, StepSwarmAgent, compare
from stepswarm.agents.evaluation import tasks
from stepswarm.agents.intervals import bounded_mean_of
from stepswarm.envs import MDP
from stepswarm.scripts.main import main

compare = partial(compare, progress=False)


def clock(pay, **members):
    return type("Clock", (Clock,), {"pay": pay, **members})


def on(observation):
    return 1


def returns(env, agent=on, **options):
    return compare({"task": env}, {"agent": agent}, **options).rows()[0]["returns"]


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
def test_an_agent_does_not_get_the_envs_stream(kind):
    class Guesser(Constant):
        def reset(self, seed=None):
            self.rng = kind(seed)

        def act(self, obs, info=None):
            return int(self.rng.random() < 0.5)

    def reset(env, *, seed=None, options=None):
        env.rng, env.time = kind(seed), 0
        return 0, {}

    coin = clock(lambda env, action: action == (env.rng.random() < 0.5), reset=reset)
    assert 14 < np.mean(returns(coin, Guesser)) < 26


def built_with(make):
    return {"__init__": lambda env: setattr(env, "own", make())}


def count_reset(env, *, seed=None, options=None):
    env.own, env.time = env.own + 1, 0
    return 0, {}


def walk_on(env, action):
    env.own += 1
    return env.own


DRAWS = np.random.default_rng(0)
HABITS = {
    "numpy_global": clock(lambda env, action: np.random.rand()),  # noqa: NPY002
    "python_global": clock(lambda env, action: random.random()),
    "module": clock(lambda env, action: DRAWS.random()),
    "unseeded": clock(lambda env, action: np.random.default_rng().random()),
    "space": clock(lambda env, action: env.own.sample()[0], **built_with(lambda: Box(0, 1, (1,), seed=1))),
    "constructor": clock(lambda env, action: env.own.random(), **built_with(lambda: random.Random(42))),
    "scipy": clock(lambda env, action: env.own.rvs(), **built_with(stats.norm)),
    "counter": clock(lambda env, action: env.own, reset=count_reset, **built_with(int)),
    "pointer": clock(walk_on, **built_with(int)),
}


@pytest.mark.parametrize("name", HABITS)
def test_episodes_differ_and_a_policy_ties_with_itself(name):
    before = random.getstate()
    first, second = compare(HABITS[name], {"one": on, "two": on}, episodes=4).rows()
    assert first["returns"] == second["returns"]
    assert (len(set(first["returns"])), second["paired"], random.getstate()) == (4, True, before)


def test_an_env_that_counts_is_played_as_in_a_users_loop_and_a_clock_is_not_called_paired():
    assert returns(HABITS["counter"], episodes=3, seed=7) == [40, 80, 120]
    unruly = clock(lambda env, action: random.SystemRandom().random())
    assert "not paired" in str(compare(unruly, {"one": on, "two": on}))


@pytest.mark.parametrize(
    "env",
    [
        "Pendulum-v1",
        lambda: gym.make("Pendulum-v1"),
        lambda: wrappers.StickyAction(gym.make("Pendulum-v1"), 0.1),
    ],
)
@pytest.mark.parametrize("limit", [7, 250])
def test_max_steps_replaces_the_limit(env, limit):
    assert compare(env, "random", episodes=1, max_steps=limit).rows()[0]["lengths"] == [limit]


def test_a_raised_limit_is_planned_for():
    transitions = np.zeros((301, 2, 301))
    transitions[range(300), 0, range(1, 301)] = transitions[:, 1, 300] = 1
    mdp = MDP(transitions, [[100 * (state == 299), 1] for state in range(301)], terminal_states=[300])
    row = compare(mdp, "value-iteration", episodes=1, max_steps=1000).rows()[0]
    assert (row["mean_return"], row["optimum"]) == pytest.approx((101 - 1, 100))


def test_an_env_with_no_limit_is_played_to_its_end_or_not_reported(monkeypatch):
    assert returns(clock(Clock.pay, length=17_520), episodes=1) == [17_520]
    row = compare("CliffWalking-v1", "value-iteration", episodes=2).rows()[0]
    assert (row["interval_low"], row["interval_high"], row["regret_per_decision"]) == (-13, -13, 0)
    assert row["optimum"] == pytest.approx(-13)
    monkeypatch.setattr(tasks, "LONGEST_EPISODE", 30)
    row = compare(Clock, on, episodes=1).rows()[0]
    assert (row["mean_return"], "give max_steps" in row["failures"][0]["reason"]) == (None, True)


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeReward,
        lambda env: wrappers.ClipReward(env, -1, 1),
        lambda env: wrappers.TransformReward(wrappers.NormalizeReward(env), np.sign),
    ],
)
def test_scores_are_the_envs_own(wrap):
    assert returns(lambda: wrap(clock(lambda env, action: 100)()), episodes=1) == [4000]
    assert returns(lambda: wrappers.TransformReward(Clock(), lambda reward: -reward), episodes=1) == [-40]


@pytest.mark.slow
def test_an_atari_game_is_scored_whole():
    gym.register_envs(pytest.importorskip("ale_py"))
    atari = pytest.importorskip("stable_baselines3.common.atari_wrappers")
    name = "SpaceInvadersNoFrameskip-v4"
    true = returns(
        lambda: atari.AtariWrapper(gym.make(name), clip_reward=False, terminal_on_life_loss=False), episodes=1
    )
    assert returns(lambda: atari.AtariWrapper(gym.make(name)), episodes=1) == true > [50]


@pytest.mark.slow
def test_an_agent_plays_through_wrappers_of_its_own_and_is_scored_beneath_them():
    def doubled(env):
        own = wrappers.TransformAction(
            wrappers.TransformReward(env, np.negative), lambda action: 1 - action, None
        )
        return PolicyAgent(wrappers.FrameStackObservation(own, 3), policy=lambda frames: len(frames) - 3)

    def shaped(env):
        return StepSwarmAgent(wrappers.TransformReward(env, np.negative), budget=1024)

    assert (returns(Clock, doubled, episodes=1), returns(Clock, shaped, episodes=1)) == ([40], [0])


class Opening:
    """It plays 1 for its first ten steps."""

    def __init__(self):
        self.steps, self.module = [], np

    def __call__(self, observation):
        self.steps.append(observation)
        return int(len(self.steps) <= 10)


STEPS, COUNTS = 0, {"steps": 0}


def by_global(observation):
    global STEPS
    STEPS += 1
    return int(STEPS <= 10)


def by_dict(observation):
    COUNTS["steps"] += 1
    return int(COUNTS["steps"] <= 10)


def by_default(observation, seen=[]):  # noqa: B006
    seen.append(observation)
    return int(len(seen) <= 10)


def by_closure():
    inner = Opening()
    return lambda observation: inner(observation)


@pytest.mark.parametrize(
    "policy", [Opening(), Opening().__call__, by_global, by_dict, by_default, by_closure()]
)
def test_a_policys_memory_does_not_pass_between_episodes(policy):
    assert returns(Clock, policy, episodes=3) == [10, 10, 10]
    assert (STEPS, COUNTS) == (0, {"steps": 0})


def test_a_policy_keeps_its_log_and_draws_anew_in_each_episode():
    log, rng = [], np.random.default_rng(0)

    def policy(observation):
        log.append(observation)
        return int(rng.random() < 0.5)

    assert len(set(returns(Clock, policy, episodes=6))) > 2
    assert len(log) == 240


Dial = clock(
    lambda env, action: action[0] + 0.1 * env.np_random.normal(), action_space=Box(-9, 9, (1,)), length=1
)
TRAINED = []


class Learner(Constant):
    """What it learns depends on its seed, and is worth 0 on average."""

    training_steps = 1000

    def __init__(self, env, *, seed=None):
        self.action = np.random.default_rng(seed).normal(size=1)
        TRAINED.append(seed)


def test_a_learner_is_trained_once_for_each_run_and_its_interval_covers_that(tmp_path):
    TRAINED.clear()
    rows = [compare(Dial, Learner, episodes=20, training_runs=4, out=tmp_path).rows()[0] for _ in range(2)]
    assert (len(TRAINED), len(set(TRAINED)), rows[0]["training_runs"], rows[0]) == (4, 4, 4, rows[1])
    interval = stats.ttest_1samp(np.reshape(rows[0]["returns"], (5, 4)).mean(axis=0), 0).confidence_interval()
    assert (rows[0]["interval_low"], rows[0]["interval_high"]) == pytest.approx(tuple(interval))

    path = tmp_path / "episodes.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:7]))
    assert (
        returns_of(compare(Dial, Learner, episodes=20, training_runs=4, out=tmp_path)) == rows[0]["returns"]
    )


def returns_of(comparison):
    return comparison.rows()[0]["returns"]


def test_several_models_form_one_row():
    models = [lambda obs, skill=skill: np.array([skill]) for skill in (0.0, 1.0, 5.0)]
    (row,) = compare(Dial, {"trio": models}, episodes=30).rows()
    assert (row["training_runs"], row["mean_return"]) == (3, pytest.approx(2, abs=0.1))
    assert row["interval_high"] == pytest.approx(
        stats.ttest_1samp([0, 1, 5], 0).confidence_interval()[1], abs=0.3
    )
    with pytest.raises(ValueError, match="3 models"):
        compare(Dial, {"trio": models}, episodes=2)


@pytest.mark.parametrize("error", [AttributeError, NotImplementedError, TypeError, NotApplicableError])
def test_only_one_error_means_not_applicable(error):
    def build(env):
        raise error("no")

    (row,) = compare(Clock, build, episodes=2).rows()
    assert (row["not_applicable"], row["failed_episodes"]) == (
        ("no", 0) if error is NotApplicableError else (None, 2)
    )


@pytest.mark.parametrize(
    "place", ["planner.step_swarm.StepSwarm.decide", "agents.evaluation.results.bounded_mean_of"]
)
def test_a_bug_of_ours_gets_its_traceback(monkeypatch, capsys, place):
    monkeypatch.setattr(f"stepswarm.{place}", lambda *arguments, **options: int("bug"))
    assert main(["run", "CartPole-v1"]) == 1
    assert "Traceback" in capsys.readouterr().err


def test_envs_where_an_agent_loses_to_random_play_count():
    envs = {str(gain): clock(lambda env, action, gain=gain: gain * action) for gain in (1, 2, -1, -2, -3, -4)}
    pull, chance = compare(envs, {"pull": on, "random": "random"}).scores()
    assert (pull["envs"], pull["interquartile_mean"] < -0.5, abs(chance["interquartile_mean"]) < 0.2) == (
        6,
        True,
        True,
    )


def test_an_agent_that_fails_an_episode_gets_no_score():
    def reset(env, *, seed=None, options=None):
        env.time = 0
        return seed % 2, {}

    weather = clock(Clock.pay, reset=reset)
    found = compare({"north": weather, "south": weather}, {"sound": on, "brittle": lambda storm: [1][storm]})
    assert ([row["agent"] for row in found.scores()], "3 of 5" in str(found)) == (["sound"], True)


def test_equal_outcomes_are_no_certainty_where_chance_has_a_say():
    found = compare("FrozenLake-v1", lambda obs: 0, episodes=10)
    assert (found.rows()[0]["interval_low"], "0 (all 10 equal)" in str(found), "10*" in str(found)) == (
        None,
        True,
        True,
    )
    rare = clock(lambda env, action: action - 99 * (env.np_random.random() < 1e-4))
    sure, unsure = (compare(env, on).rows()[0] for env in (Clock, rare))
    assert sure["interval_low"] == sure["interval_high"] == unsure["mean_return"] == 40
    assert (unsure["interval_low"], unsure["all_equal"], unsure["too_few"]) == (None, True, True)
    assert (sure["all_equal"], sure["too_few"]) == (False, False)


def test_an_interval_stays_within_what_its_own_samples_show_to_be_possible():
    def interval(*samples):
        return bounded_mean_of(samples, [None] * len(samples))[1:]

    # Clopper and Pearson's interval for 9 successes in 10.
    assert interval(0, *[1] * 9) == pytest.approx((0.555, 0.9975), abs=1e-3)
    assert interval(500, 500, 500, 480, 120)[1] == 500
    assert interval(0.1, 0.2, 9)[0] == 0
    assert interval(-1, 0.5, 2) == pytest.approx(stats.ttest_1samp([-1, 0.5, 2], 0).confidence_interval())


def test_forecasts_are_averaged_over_the_same_episodes_at_every_step():
    (row,) = compare("FrozenLake-v1", "stepswarm", episodes=6, budgets=[256]).rows()
    assert len({realised for _, _, realised in row["forecasts"]}) == 1
    assert row["forecasts"][-1][0] < min(row["lengths"]) < max(row["lengths"])
