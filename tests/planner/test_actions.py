import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from plain_envs import Target
from stepswarm.agents import RandomAgent, StepSwarmAgent
from stepswarm.envs.inspection.conventions import read_mask
from stepswarm.planner.sampling.samplers import SpaceSampler, draw_sequences
from stepswarm.planner.simulation.actions import ActionCodec
from support import first_decision

SPACES = [
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([3, 2], start=[5, -1]),
    spaces.MultiDiscrete([[2, 2], [1, 3]]),
    spaces.MultiBinary(3),
    spaces.Box(np.float32([-0.1, 2]), np.float32([0.3, 2.7])),
    spaces.Box(-1, 1, (1, 2), np.float64),
    spaces.Box(-2, 2, (2,), np.int32),
    spaces.Box(np.float32([-np.inf, 1]), np.float32([np.inf, np.inf])),
    spaces.Dict(gear=spaces.Discrete(3), pedal=spaces.Box(0, 1)),
    spaces.Tuple([spaces.MultiBinary(2), spaces.Tuple([spaces.Discrete(2, start=7)])]),
]


@given(st.sampled_from(SPACES), st.integers(0, 1000), st.integers(1, 64))
def test_samples_are_in_the_space_and_survive_decoding(space, seed, longest):
    codec = ActionCodec(space)
    rows, holds = SpaceSampler(codec)(20, longest, np.random.default_rng(seed))
    assert 1 <= holds.min() <= holds.max() <= longest
    for row, action in zip(rows, codec.decode_all(rows), strict=True):
        assert space.contains(action)
        np.testing.assert_array_equal(codec.encode(action), row)


def test_discrete_actions_are_uniform():
    rows, _ = SpaceSampler(ActionCodec(SPACES[0]))(40_000, 1, np.random.default_rng(0))
    np.testing.assert_allclose(np.unique(rows, return_counts=True)[1], [10_000] * 4, rtol=0.04)


def test_scripts_hold_each_action_for_its_hold_time():
    def sampler(count, longest_hold, rng):
        return np.arange(count)[:, None] * 1.0, np.full(count, 3)

    assert draw_sequences(sampler, 6, 2, 3, None)[:, :, 0].T.tolist() == [
        [0, 0, 0, 1, 1, 1],
        [2, 2, 2, 3, 3, 3],
    ]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_the_agent_finds_the_best_action_of_each_kind_of_space(space):
    space.seed(1)
    env = gym.wrappers.TimeLimit(Target(space, space.sample()), 1)
    decision = first_decision(env, budget=2048)
    assert env.step(decision.action)[1] > -0.15


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (SPACES[0], np.int8([0, 1, 0, 1])),
        (SPACES[1], (np.int8([1, 0, 1]), np.int8([0, 1]))),
        (SPACES[3], np.int8([0, 1, 2])),
        (SPACES[9], (np.int8([2, 0]), (np.int8([0, 1]),))),
    ],
)
def test_masks_allow_what_gymnasium_samples_under_them(space, mask):
    codec, agent = ActionCodec(space), RandomAgent(Target(space, space.sample()), seed=0)
    space.seed(0)
    ours = {tuple(codec.encode(agent.act(0, {"action_mask": mask}))) for _ in range(60)}
    assert ours == {tuple(codec.encode(space.sample(mask))) for _ in range(60)}


def test_a_mask_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="action_mask has 3 entries"):
        read_mask(ActionCodec(SPACES[0]), None, {"action_mask": np.ones(3)}, None)


def test_an_unsupported_space_is_named():
    env = Target(spaces.Discrete(2), 0)
    env.action_space = spaces.Text(4)
    with pytest.raises(TypeError, match=r"Text.* is not supported"):
        StepSwarmAgent(env)


@pytest.mark.parametrize(
    ("name", "action"), [("Pendulum-v1", 0.25), ("FrozenLake-v1", 3), ("MountainCar-v0", 1)]
)
def test_only_the_actions_of_a_users_sampler_are_played(name, action):
    env = gym.make(name)
    agent = StepSwarmAgent(
        env, budget=512, sampler=lambda count, *_: (np.full(count, action), np.full(count, 2))
    )
    observation, _ = env.reset(seed=0)
    for _ in range(3):
        assert agent.act(observation) == action
        assert len(agent.last_decision.votes) == 1
        observation = env.step(agent.last_decision.action)[0]


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (lambda count, *_: (np.full(count, 9), np.full(count, 1)), "outside Discrete"),
        (lambda count, *_: (np.full(count, np.nan), np.full(count, 1)), "outside Discrete"),
        (lambda count, *_: (np.zeros(count + 1), np.full(count, 1)), "of shape"),
        (lambda count, *_: (np.zeros(count), np.full(count, 0)), "hold times"),
    ],
)
def test_a_faulty_sampler_is_refused(sampler, message):
    with pytest.raises(ValueError, match=message):
        first_decision(gym.make("CartPole-v1"), sampler=sampler)
