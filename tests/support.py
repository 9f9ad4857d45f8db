"""Helpers that several test files share."""

from pathlib import Path

import gymnasium as gym
import numpy as np

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs.simulators import hosted
from stepswarm.planner import Outcome, Root, Simulator

TESTS = Path(__file__).parent
DATA = TESTS / "data"


def mean_return(env, seeds, max_steps=1000, **settings):
    agent = StepSwarmAgent(env, **settings)
    return np.mean([run_episode(env, agent, seed=seed, max_steps=max_steps).total_reward for seed in seeds])


def first_decision(env, seed=0, **settings):
    agent = StepSwarmAgent(env, seed=seed, **settings)
    agent.act(*env.reset(seed=seed))
    return agent.last_decision


def simulate(simulator, states, actions, noise=0.5):
    """Advance all `states` through one list of the env's actions."""
    rows = np.array([simulator.codec.encode(action) for action in actions])[:, None].repeat(
        len(states), axis=1
    )
    noise = np.broadcast_to(noise, rows.shape[:2]).copy()
    return simulator.advance(states, rows, np.full(len(states), len(actions)), noise)


def snapshot_of(simulator, states):
    """The snapshot behind a batch of one state of an unguarded copy."""
    return simulator.remote.resume(hosted.states_in, [states[0].number])[0]


def dense_model(env):
    """Lists of (probability, next state, reward, terminated) by state and action."""
    return dict(env.unwrapped.P)


def action_values(env, horizon):
    """(horizon + 1, states, actions) exact, by steps left: plain dynamic programming, for reference."""
    model, values = dense_model(env), np.zeros((horizon + 1, env.observation_space.n, env.action_space.n))
    for left in range(1, horizon + 1):
        best = values[left - 1].max(axis=1).tolist()
        for state, action in np.ndindex(values.shape[1:]):
            values[left, state, action] = sum(
                p * (r + (not end) * best[s]) for p, s, r, end in model[state][action]
            )
    return values


class Line(Simulator):
    """A position on a line, moved by -1, 0 or 1. `pay` and `ends` are functions of the position reached."""

    random = False

    def __init__(self, pay=lambda position: position, ends=lambda position: position != position):
        super().__init__(gym.spaces.Discrete(3, start=-1))
        self.pay, self.ends, self.steps = pay, ends, 0

    def root(self, position=0.0, **fields):
        return Root(np.array([position]), **fields)

    def advance(self, states, actions, lengths, noise):
        states, rewards = states.copy(), np.zeros(noise.shape)
        steps, ended = np.zeros(len(states), dtype=np.int64), np.zeros(len(states), dtype=bool)
        for step in range(len(actions)):
            moving = (step < lengths) & ~ended
            states += moving * actions[step, :, 0]
            rewards[step] = np.where(moving, self.pay(states), 0)
            ended |= moving & self.ends(states)
            steps += moving
        self.steps += steps.sum()
        return Outcome(states, rewards, steps, ended, states[:, None])
