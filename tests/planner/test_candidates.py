"""`Decision.candidates`: each first action's value and standard error, against exact answers."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

from stepswarm.agents import RandomAgent
from stepswarm.envs import MDP
from stepswarm.planner import Settings, StepSwarm
from support import Line, action_values, first_decision


@pytest.mark.parametrize("minimize", [False, True])
def test_without_chance_values_are_exact_and_best_first(minimize):
    line = Line()
    decision = StepSwarm(line, Settings(minimize=minimize), seed=0).decide(line.root(steps_left=3))
    best = -1 if minimize else 1
    assert decision.action == next(iter(decision.candidates)) == best
    assert decision.candidates[best] == (decision.expected_return, 0) == (6 * best, 0)
    assert decision.candidates[0].value == pytest.approx(3 * best, abs=1e-4)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Taxi-v4"])
def test_the_majority_is_the_best_valued_action(name):
    for seed in range(5):
        decision = first_decision(gym.make(name), seed, budget=2048)
        best = max(value for value, _ in decision.candidates.values())
        assert decision.candidates[next(iter(decision.votes))].value == best
        assert decision.expected_return in (None, best)


def assert_calibrated(estimates, exact):
    """The errors should be about as large as they say."""
    values, errors = np.transpose(estimates)
    assert np.sqrt(np.mean((values - exact) ** 2)) == pytest.approx(errors.mean(), rel=0.35)


@pytest.mark.parametrize(("name", "steps"), [("FrozenLake-v1", 30), ("stepswarm/Chain-v0", 100)])
def test_pooled_errors_are_calibrated(name, steps):
    env = gym.make(name, max_episode_steps=steps)
    exact = action_values(env.unwrapped, steps)[-1, env.reset(seed=0)[0]]
    action = int(exact.argmax())
    assert_calibrated([first_decision(env, seed).candidates[action] for seed in range(40)], exact[action])


def test_pooled_errors_count_rewards_that_vary_on_the_same_transition():
    transitions, rewards = np.zeros((2, 3, 2, 3))
    transitions[0], rewards[0] = [[0, 1, 0], [0, 0.5, 0.5]], [[0, 1, 0], [0, -4, 10]]
    env = gym.make("stepswarm/Tabular-v0", mdp=MDP(transitions, rewards, terminal_states=[1, 2]))
    found = [first_decision(env, seed, budget=400).candidates for seed in range(40)]
    assert found[0][0] == pytest.approx((1, 0), abs=1e-6)
    assert_calibrated([each[1] for each in found], 3)


class Windy(Line):
    random = True

    def advance(self, states, actions, lengths, noise):
        outcome = super().advance(states, actions, lengths, noise)
        taken = np.arange(len(noise))[:, None] < outcome.steps
        return outcome._replace(rewards=taken * (actions[..., 0] + noise - 0.5))


def test_raced_errors_are_calibrated():
    line, settings = Windy(), Settings(budget=2000)
    found = [StepSwarm(line, settings, seed=seed).decide(line.root(steps_left=3)) for seed in range(60)]
    assert_calibrated([decision.candidates[1] for decision in found], 3)


def test_an_error_that_was_not_measured_is_nan():
    line = Windy()
    decision = StepSwarm(line, Settings(algorithm="fmc"), seed=0).decide(line.root(steps_left=3))
    assert np.isnan(decision.candidates[decision.action].standard_error)


def test_a_decision_can_be_pickled_and_other_agents_have_no_candidates():
    env = gym.make("FrozenLake-v1")
    decision, agent = first_decision(env), RandomAgent(env)
    assert pickle.loads(pickle.dumps(decision)).candidates == decision.candidates
    agent.act(0)
    assert agent.last_decision.candidates == {}
