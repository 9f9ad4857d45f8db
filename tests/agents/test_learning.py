"""Preparing, keeping, storing and exporting what is learnt."""

import itertools
import json
import pickle
import time
import warnings

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import LinearConstraint

from stepswarm.agents import PolicyAgent, StepSwarmAgent, compare, run_episode
from stepswarm.scripts.benchmarks.partial_problems import Tiger
from stepswarm.scripts.benchmarks.problems import PROBLEMS
from stepswarm.scripts.benchmarks.rules import RULES
from support import DATA


def prepared(env, steps, **settings):
    agent = StepSwarmAgent(env, seed=0, **settings)
    agent.prepare(*env.reset(seed=0), steps=steps, progress=False)
    return agent


def returns(env, policy, count=10):
    return np.mean(
        [run_episode(env, PolicyAgent(env, policy=policy), seed=n).total_reward for n in range(count)]
    )


@pytest.fixture(scope="module")
def balancer():
    return prepared(gym.make("CartPole-v1"), 250_000, budget=256)


def test_a_prepared_policy_balances_alone_and_the_env_was_not_touched(balancer):
    assert balancer.env._elapsed_steps == 0
    assert 235_000 < balancer.training_steps <= 250_000
    assert returns(gym.make("CartPole-v1"), balancer.to_policy(), 3) > 300


@pytest.mark.slow
@pytest.mark.parametrize("name", ["regulator", "lost_sales"])
def test_a_policy_learnt_under_chance_nears_the_reference_and_survives_a_file(name, tmp_path):
    env = PROBLEMS[name]()
    prepared(env, 800_000).save(tmp_path / "learnt.npz")
    agent = StepSwarmAgent(env, load=tmp_path / "learnt.npz", budget=4096)
    best = returns(env, rule := RULES[name].reference(env))
    assert returns(env, agent.to_policy()) > 1.15 * best
    assert np.mean([run_episode(env, agent, seed=n).total_reward for n in range(2)]) > 1.15 * returns(
        env, rule, 2
    )


def test_play_is_kept_until_a_seed_is_given(tmp_path):
    def learnt():
        agent.save(tmp_path / "learnt.npz")
        arrays = np.load(tmp_path / "learnt.npz")
        return np.concatenate([arrays[name].ravel() for name in sorted(arrays) if name.startswith("league")])

    env = gym.wrappers.TimeLimit(PROBLEMS["regulator"](), 3)
    agent, probe = prepared(env, 20_000, budget=8192), env.reset(seed=1)[0]
    action, before = agent.to_policy(check=False)(probe), learnt()
    first = run_episode(env, agent, seed=0)
    agent.reset()
    assert not np.array_equal(learnt(), before)
    assert run_episode(env, agent, seed=0).actions == first.actions
    agent.reset(seed=5)
    assert np.array_equal(learnt(), before)
    assert np.array_equal(agent.to_policy()(probe), action)


def test_ctrl_c_keeps_what_was_learnt(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tqdm.std.tqdm.update", interrupt)
    agent = prepared(gym.make("Pendulum-v1"), 10**9)
    monkeypatch.undo()
    assert 0 < agent.training_steps < 10**6
    assert agent.to_policy(check=False)(np.array([1, 0, 0.0])) in agent.env.action_space


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_a_module_and_a_batch_agree_with_the_policy(name):
    torch, env = pytest.importorskip("torch"), gym.make(name)
    policy = prepared(env, 10_000).to_policy(check=False)
    seen = np.random.default_rng(0).normal(size=(50, *env.observation_space.shape)).astype(np.float32)
    expected = np.array([policy(each) for each in seen])
    assert len(np.unique(expected)) > 1
    assert np.array_equal(policy.predict(seen)[0], expected)
    assert np.allclose(policy.to_torch()(torch.tensor(seen)).detach(), expected.reshape(50, 1), atol=1e-3)


def test_a_policy_keeps_to_masks_and_constraints(balancer):
    assert [balancer.to_policy()(np.zeros(4), mask) for mask in ([1, 0], [0, 1])] == [0, 1]
    policy = prepared(gym.make("Pendulum-v1"), 5000, constraints=LinearConstraint([1], 0.5, 0.6)).to_policy()
    assert all(0.5 <= policy(seen)[0] <= 0.6 for seen in np.random.default_rng(0).normal(size=(20, 3)))


def test_what_cannot_be_given_is_refused():
    env = gym.make("Pendulum-v1")
    with pytest.raises(ValueError, match="no policy yet"):
        StepSwarmAgent(env).to_policy()
    with pytest.raises(TypeError, match="steps or seconds"):
        StepSwarmAgent(env).prepare()
    with pytest.raises(ValueError, match="wrappers"):
        prepared(gym.wrappers.TransformObservation(env, lambda seen: 3 * seen, None), 5000).to_policy()


def test_the_stored_sample_still_swings_up():
    env = gym.make("Pendulum-v1")
    agent = StepSwarmAgent(env, load=DATA / "knowledge_v1.npz", budget=512)
    assert returns(env, agent.to_policy(), 3) > -400
    assert run_episode(env, agent, seed=0).total_reward > -400


def test_knowledge_and_a_pickled_policy_of_version_2_act_as_they_did():
    loaded = StepSwarmAgent(PROBLEMS["regulator"](), load=DATA / "knowledge_v2.npz").to_policy()
    for policy in (loaded, pickle.loads((DATA / "policy-v2.pickle").read_bytes())):
        assert [policy(np.full(3, each)).item() for each in (-1, 0.5, 2)] == pytest.approx(
            [3.69607, -1.75987, -5], abs=1e-4
        )
        assert policy.predict(np.zeros(3))[1] is None
        assert not policy.has_memory


def test_knowledge_of_version_3_keeps_its_memory():
    policy = StepSwarmAgent(Tiger(), load=DATA / "knowledge_v3.npz").to_policy()
    assert [policy(heard) for heard in (2, 1, 0, 1, 1, 1)] == [2, 2, 2, 2, 0, 2]


def test_stale_knowledge_is_not_trusted_over_the_simulator():
    env = gym.make("Pendulum-v1", g=-10.0)
    agent = StepSwarmAgent(env, load=DATA / "knowledge_v1.npz", budget=2048)
    fresh = run_episode(env, StepSwarmAgent(env, budget=2048), seed=3, max_steps=60).total_reward
    assert run_episode(env, agent, seed=3, max_steps=60).total_reward > 1.1 * fresh


def test_a_file_that_does_not_fit_is_refused_with_the_cause(tmp_path):
    sample, path = dict(np.load(DATA / "knowledge_v1.npz")), tmp_path / "other.npz"
    with pytest.raises(ValueError, match="action space Box"):
        StepSwarmAgent(gym.make("CartPole-v1"), load=DATA / "knowledge_v1.npz")
    newer = json.dumps(json.loads(sample["header"].tobytes()) | {"version": 5}).encode()
    for changes, message in (
        ({"header": np.frombuffer(newer, np.uint8)}, "version 5"),
        ({"skill.actor.numbers": np.zeros((4, 7))}, "damaged"),
        ({"controller.first": np.zeros((4, 7))}, "damaged"),
        ({"skill.facts": np.full(6, np.nan)}, "finite"),
        ({"skill.span": np.array([print])}, "pickle"),
    ):
        np.savez(path, **sample | changes)
        with pytest.raises(ValueError, match=message):
            StepSwarmAgent(gym.make("Pendulum-v1"), load=path)


def test_compare_counts_preparing_as_training_and_draws_forecasts(tmp_path):
    found = compare(
        "Pendulum-v1", "stepswarm(prepare=5000)", budgets=512, episodes=2, max_steps=20, progress=False
    )
    (row,) = found.rows()
    assert 4000 < row["training_steps"] <= 5000
    assert row["training_seconds"] > 0
    assert row["forecasts"][-1][0] == 19
    for _, expected, realised in row["forecasts"]:
        assert expected == pytest.approx(realised, rel=0.2)
    assert row["forecasts"][-1][1] == pytest.approx(row["forecasts"][-1][2], abs=1e-3)
    found.save(tmp_path / "report.png")


def test_a_slow_decision_is_explained_once_and_is_the_same(monkeypatch):
    ticks, actions = itertools.count(), []
    for is_slow in (False, True):
        agent = StepSwarmAgent(env := gym.make("Pendulum-v1"), seed=0, budget=256, simulator="copy")
        observation, _ = env.reset(seed=0)
        monkeypatch.setattr(
            time, "perf_counter", lambda is_slow=is_slow: next(ticks) * (10.0 if is_slow else 1e-9)
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            actions.append([agent.act(observation).item() for _ in range(2)])
        assert sum("time_limit=1 would take one second" in str(each.message) for each in caught) == is_slow
    assert actions[0] == actions[1]
