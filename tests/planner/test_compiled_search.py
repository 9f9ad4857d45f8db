"""The compiled epoch against the interpreted one, threads, resting and memory."""

import gc
import math
import re
import sys
import tracemalloc
from types import SimpleNamespace
from typing import NamedTuple

import gymnasium as gym
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepswarm.agents import StepSwarmAgent
from stepswarm.envs import make_simulator
from stepswarm.planner import Root, Settings, StepSwarm, Swarm
from stepswarm.planner.plans import guide as plan_guide
from stepswarm.planner.plans.warm_start import WarmStart
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.random_numbers import exponential, fill_bell, fill_uniform, logarithm
from stepswarm.planner.swarm import guide


def decisions(name, count, *, audit=None, **settings):
    """With `audit`, a list, every step goes through `advance` and is noted there."""
    env = gym.make(name)
    simulator, found = make_simulator(env), []
    if audit is not None:
        advance = simulator.advance

        def audited(*arguments):
            outcome = advance(*arguments)
            audit.append(outcome.steps.sum())
            return outcome

        simulator.advance = audited
    simulator.use_workers(settings.pop("workers", 1))
    planner = StepSwarm(simulator, Settings(**settings), seed=3)
    env.reset(seed=3)
    for _ in range(count):
        decision = planner.decide(simulator.capture())
        found.append((decision.votes, decision.simulated_steps, decision.expected_return, decision.depth))
        env.step(decision.action)
    return found


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", {"n_walkers": 5000, "step_epochs": 6}),
        ("Acrobot-v1", {"cull": True, "discount": 0.9}),
        ("Pendulum-v1", {}),
        ("MountainCarContinuous-v0", {"budget": 999, "minimize": True}),
        ("FrozenLake8x8-v1", {}),
        ("FrozenLake8x8-v1", {"without": "pooling", "budget": 4096}),
        ("Taxi-v4", {}),
    ],
    ids=str,
)
def test_compiled_searches_equal_interpreted_ones_and_count_every_step(name, settings):
    audit = []
    compiled = decisions(name, 6, **settings)
    assert compiled == decisions(name, 6, audit=audit, **settings)
    assert sum(steps for _, steps, *_ in compiled) == sum(audit)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake8x8-v1", "Taxi-v4"])
def test_threads_change_no_result(name):
    alone = decisions(name, 4, n_walkers=16_384)
    assert sum(alone[0][0].values()) == 16_384
    assert alone == decisions(name, 4, n_walkers=16_384, workers=2)
    assert alone == decisions(name, 4, n_walkers=16_384, workers=3)


def test_the_history_of_islands_is_one_tree_with_every_step():
    env, sizes = gym.make("MountainCar-v0"), {"n_walkers": 2500, "step_epochs": 3}
    observation, _ = env.reset(seed=0)
    plain, recording = (StepSwarmAgent(env, seed=0, history=kind, **sizes) for kind in (None, "full"))
    assert plain.act(observation) == recording.act(observation)
    assert plain.last_decision.votes == recording.last_decision.votes
    assert len(recording.last_decision.tree) == 1 + 2500 * 12
    assert len(recording.last_decision.tree.chosen) == 1 + 12


def test_a_compiled_search_obeys_the_roots_mask_and_refuses_a_bad_root():
    env = gym.make("FrozenLake-v1")
    env.reset(seed=0)
    simulator = make_simulator(env)
    planner, root = StepSwarm(simulator, seed=0), simulator.capture()
    assert planner.decide(root).action == 0
    only_up = np.arange(4) == 3
    assert list(planner.decide(Root(root.state, 99, 1, only_up, root.key)).votes) == [3]
    assert list(planner.decide(Root(root.state, 99, 1, only_up)).votes) == [3]
    with pytest.raises(ValueError, match="outside the table"):
        planner.decide(Root(np.full(1, 16), key=16))


def test_a_settled_pendulum_rests_and_a_push_gets_a_full_search():
    env = gym.make("Pendulum-v1")
    observation, _ = env.reset(seed=0, options={"x_init": 0.05, "y_init": 0.05})
    agent, spent = StepSwarmAgent(env, seed=0), []
    while len(spent) < 60 or not spent[-2] > 30_000 > spent[-1]:
        observation, reward, _, truncated, _ = env.step(agent.act(observation))
        spent.append(agent.last_decision.simulated_steps)
        assert not truncated
    assert np.median(spent) <= 2048
    assert reward > -0.01
    env.unwrapped.state = np.array([0.3, 1.0])
    agent.act(observation)
    assert agent.last_decision.simulated_steps > 30_000


@pytest.mark.parametrize(
    ("settings", "rests"), [({"without": "resting"}, False), ({"step_epochs": 14}, True)], ids=str
)
def test_a_swarm_rests_unless_told_not_to(settings, rests):
    spent = [steps for _, steps, *_ in decisions("Pendulum-v1", 150, **settings)][
        1:
    ]  # The first tries sequences.
    assert (min(spent) < max(spent) / 2) == rests


def test_many_walkers_do_not_shorten_the_horizon_of_continuous_actions():
    assert decisions("Pendulum-v1", 1, n_walkers=1000, step_epochs=10)[0][3] == 40


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CartPole-v1", "Taxi-v4"])
@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_memory_does_not_grow(name, count):
    env = gym.make(name)
    agent, (observation, _), held = StepSwarmAgent(env, seed=0, budget=2048), env.reset(seed=0), []
    agent.act(observation)
    tracemalloc.start()
    for n_decisions in (300, count):
        for _ in range(n_decisions):
            observation, _, terminated, truncated, _ = env.step(agent.act(observation))
            observation = env.reset()[0] if terminated or truncated else observation
        # These are bounded, but what they hold depends on how near the episode is to its end.
        plan_guide._strides.cache_clear()
        guide._divide.cache_clear()
        gc.collect()
        sys._clear_type_cache()  # It keeps up to 4,096 of the names that compiled code looks up.
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 50_000


@pytest.mark.parametrize("algorithm", ["stepswarm", "fmc"])
def test_a_swarm_too_large_for_memory_is_refused_before_it_allocates(algorithm):
    simulator = make_simulator(gym.make("Pendulum-v1"))
    simulator.codec = ActionCodec(gym.spaces.Box(-1, 1, (100_000,)))
    settings, root = Settings(n_walkers=2**20, algorithm=algorithm), Root(np.zeros((1, 4)))
    tracemalloc.start()
    for start in (StepSwarm(simulator, settings).decide, lambda root: Swarm(simulator, root, settings)):
        with pytest.raises(ValueError, match=r"1,048,576 walkers needs about .* GB of memory"):
            start(root)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 2**20


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1"])
def test_the_dynamics_use_vector_instructions_and_no_library_sine(name):
    simulator = make_simulator(gym.make(name))
    kernel = numba.jit(**simulator.kernel.targetoptions)(simulator.kernel.py_func)
    batch = simulator.new_batch(np.zeros((1, 4)), np.ones(1, dtype=np.int64), np.zeros((1, 1)))
    kernel(simulator.model, batch, np.zeros((1, 1, 1)))
    code = kernel.inspect_llvm(kernel.signatures[0])
    assert re.search(r"fmuladd\.v\d+f64", code)
    assert not re.search(r"@(llvm\.)?(sin|cos)\b", code)


def test_the_generator_is_splitmix64():
    stream, draws = np.array([1234567], dtype=np.uint64), np.empty(3)
    fill_uniform(stream, draws[:1])
    fill_uniform(stream, draws[1:])
    reference = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert draws.tolist() == [(number >> 12) / 2**52 for number in reference]


@numba.njit
def approximations(value, stream, draws):
    fill_bell(stream, draws)
    return logarithm(value), exponential(math.log(value))


@given(st.floats(0.02, 50) | st.floats(1, 1e300))
def test_the_vectorised_functions_match_the_librarys(value):
    draws = np.empty(20_000)
    power, again = approximations(value, np.ones(1, dtype=np.uint64), draws)
    assert power == pytest.approx(math.log(value), abs=1e-10)
    assert value > 50 or value * (1 - 1e-4) < again < value * (1 + 1e-12)
    assert (draws.mean(), draws.std()) == pytest.approx((0, 1), abs=0.02)


@given(st.integers(1, 30), st.integers(0, 1000))
def test_the_leader_takes_the_plan_and_followers_keep_its_order(length, seed):
    simulator = SimpleNamespace(codec=ActionCodec(gym.spaces.Discrete(99, start=-1)))
    proposal = WarmStart(Context(simulator, Settings(), seed), np.arange(length, dtype=float)[:, None])
    proposal.members = slice(0, 30)
    sequences = np.full((30, 40, 1), -1.0)
    proposal.prepare(sequences)
    assert sequences[:, 0, 0].tolist() == [*range(length), *[-1] * (30 - length)]
    assert (sequences[:, 30:] == -1).all()
    assert (sequences[:, 1:30] != sequences[:, :1]).any()
    assert all((np.diff(sequence[sequence >= 0]) >= 0).all() for sequence in sequences[:, :, 0].T)


@given(st.sampled_from([np.float16, np.float32, np.float64]), st.floats(1e-3, 6e4), st.sampled_from([-1, 1]))
def test_snapping_rounds_as_the_spaces_type_does(dtype, size, sign):
    snapped = ActionCodec(gym.spaces.Box(-np.inf, np.inf, (1,), dtype)).snap(np.array([sign * size])).item()
    assert float(dtype(snapped)) == snapped
    assert abs(snapped - sign * size) == abs(float(dtype(size)) - size)


class Chess(NamedTuple):
    move: int


def test_a_users_own_named_tuples_keep_their_fields_in_numba():
    assert numba.njit(lambda game: game.move + 1)(Chess(4)) == 5
