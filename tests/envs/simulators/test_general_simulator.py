import collections
import copy
import pickle
import random
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import plain_envs
from plain_envs import CoinGuess, Opaque, SlipperyGrid, Strict
from stepswarm.agents import StepSwarmAgent
from stepswarm.envs import SimulatorError, make_simulator
from support import first_decision, mean_return, simulate

pytestmark = pytest.mark.usefixtures("either_way")


def assert_predicts(env, n_steps=30):
    """One root, advanced a step at a time, gives the rewards that the real env then gives."""
    env.reset(seed=0)
    env.action_space.seed(0)
    env.step(env.action_space.sample())
    simulator = make_simulator(env)
    simulator.verify(400)
    actions, states, predicted = (
        [env.action_space.sample() for _ in range(n_steps)],
        simulator.capture().state,
        [],
    )
    for action in actions:
        outcome = simulate(simulator, states.repeat(2, axis=0), [action])
        assert outcome.rewards[0, 0] == outcome.rewards[0, 1]
        states = outcome.states[1:]
        predicted.append(outcome.rewards[0, 0])
    rounding = 0 if simulator.name == "copy" else 1e-9
    assert predicted == pytest.approx([env.step(action)[1] for action in actions], rel=rounding, abs=rounding)


@pytest.mark.parametrize(
    "wrap",
    [
        Opaque,
        lambda env: wrappers.RescaleAction(env, np.float32(0), np.float32(1)),
        lambda env: wrappers.DiscretizeAction(env, 5),
        lambda env: wrappers.TransformReward(env, lambda reward: 2 * reward + 1),
        lambda env: wrappers.TransformReward(env, lambda reward: env.unwrapped.state[1]),
        lambda env: wrappers.ClipReward(wrappers.FrameStackObservation(env, 3), -5, 0),
        lambda env: wrappers.MaxAndSkipObservation(env, 2),
        lambda env: wrappers.RepeatAction(env, 3),
        wrappers.NormalizeReward,
        wrappers.ClipAction,
    ],
)
def test_wrappers_are_honoured_with_their_state(wrap):
    env = gym.make("Pendulum-v1")
    env.unwrapped.g = 4.0
    assert_predicts(wrap(env))


class Counter(gym.Env):
    """The base of envs that keep a running total in some awkward way."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(total=spaces.Box(-np.inf, np.inf), rest=spaces.Tuple([spaces.Text(4)]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start()
        return self.observe(0), {}

    def observe(self, total):
        return {"total": np.float32([total]), "rest": ("text",)}

    def step(self, action):
        total = float(self.add(action))
        return self.observe(total), total, False, False, {}


class Box:
    def __init__(self, owner=None):
        self.total, self.owner = 0, owner


class Aliased(Counter):
    def start(self):
        self.boxes = [Box(self), Box(self)]
        self.current = self.boxes[0]

    def add(self, action):
        self.current.total += action
        self.current = self.current.owner.boxes[action % 2]
        return self.boxes[0].total


class Viewed(Counter):
    def start(self):
        self.whole = np.zeros(4)
        self.part, self.log = self.whole[1:3], collections.deque(maxlen=3)

    def add(self, action):
        self.part += action
        self.log.append(action)
        return self.whole.sum() + sum(self.log)


class Captured(Counter):
    def start(self):
        self.total, self.lock = 0, threading.Lock()
        self.add = lambda action: (setattr(self, "total", self.total + action), self.total)[1]


class Rebuilt(Counter, gym.utils.EzPickle):
    def start(self):
        self.total = 0

    def add(self, action):
        self.total += action
        return self.total


class Hooked(Counter):
    def start(self):
        self.handle, self.box = (number for number in range(9)), Box()

    def add(self, action):
        self.box.total += action
        return self.box.total

    def get_state(self):
        return self.box

    def set_state(self, state):
        self.box = state


@pytest.mark.parametrize("kind", [Aliased, Viewed, Captured, Rebuilt, Hooked])
def test_awkward_state_is_copied_faithfully(kind):
    assert_predicts(kind())
    assert first_decision(wrappers.TimeLimit(kind(), 3), budget=1024).action == 2


class Uncopyable(Rebuilt):
    def start(self):
        self.total, self.stream = 0, (number for number in range(9))


class Forgetful(Box):
    def __reduce__(self):
        return Forgetful, ()


class Dropping(Counter):
    def start(self):
        self.box = Forgetful()
        self.box.total = 7


class Sharing(Counter):
    history = []  # noqa: RUF012

    def start(self):
        self.history.clear()

    def add(self, action):
        self.history.append(action)
        return len(self.history)


class Enclosed(Counter):
    def start(self):
        calls = []
        self.add = lambda action: (calls.append(action), len(calls))[1]


class HalfHooked(Hooked):
    def set_state(self, state):
        pass


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Uncopyable, r"Uncopyable\.stream cannot be copied.*get_state"),
        (Dropping, r"drops state: Dropping\.box\.total is 0, not 7"),
        (Sharing, r"at step 1, the observation is .*Sharing\.history"),
        (Enclosed, "does not replay.*not in closures"),
        (HalfHooked, "must cover everything"),
    ],
)
def test_an_unfaithful_copy_is_refused_and_the_env_is_unharmed(kind, message):
    env = kind()
    with pytest.raises(SimulatorError, match=message):
        first_decision(env, simulator="copy" if kind is Uncopyable else "auto")
    if kind in (Sharing, Enclosed):
        assert env.step(0)[1] == 1


@pytest.mark.slow
def test_a_large_attribute_that_changes_only_rarely_is_still_not_shared():
    class Coins(Counter):
        def start(self):
            self.coins, self.position = [[0] * 40 for _ in range(2)], 0
            self.coins[0][14] = 1

        def add(self, action):
            self.position = min(max(self.position + action - 1, 0), 39)
            found, self.coins[0][self.position] = self.coins[0][self.position], 0
            return found

    assert mean_return(wrappers.TimeLimit(Coins(), 15), [0], budget=4096) == 1


def global_states():
    return pickle.dumps((np.random.get_state(), random.getstate(), plain_envs.MODULE_GENERATOR))  # noqa: NPY002


@pytest.mark.parametrize(
    "source", ["np_random", "own", "legacy", "python", "space", "module", "global numpy", "global python"]
)
def test_no_kind_of_generator_is_foreseen_or_disturbed(source):
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    env = wrappers.TimeLimit(CoinGuess(source), 1)
    agent, wins = StepSwarmAgent(env, seed=0, budget=64), 0
    for seed in range(60):
        observation, _ = env.reset(seed=seed)
        before = global_states(), pickle.dumps(env)
        action = agent.act(observation)
        assert (global_states(), pickle.dumps(env)) == before
        wins += env.step(action)[1]
    assert 18 <= wins <= 42
    flips = simulate(
        agent._simulator, agent._simulator.capture().state.repeat(200, axis=0), [0], np.linspace(0, 0.99, 200)
    )
    assert 0.35 < flips.rewards.mean() < 0.65


def test_a_generator_inside_get_state_is_not_foreseen():
    class Leaky(CoinGuess):
        def get_state(self):
            return copy.deepcopy(self.np_random.bit_generator.state)

        def set_state(self, state):
            self.np_random.bit_generator.state = state

    assert 0.3 <= mean_return(wrappers.TimeLimit(Leaky(), 2), range(30), budget=64) / 2 <= 0.7


@pytest.mark.parametrize("algorithm", ["stepswarm", "fmc"])
@pytest.mark.parametrize(
    "options", [{}, {"drift": True}, {"masked": False}, {"masked": False, "drift": True}]
)
def test_masks_endings_and_time_limits_are_obeyed_and_every_step_is_counted(algorithm, options, either_way):
    env = wrappers.TimeLimit(Strict(**options), 12)
    agent = StepSwarmAgent(env, seed=0, budget=600, algorithm=algorithm)
    (observation, info), over = env.reset(seed=0), False
    while not over:
        action = agent.act(observation, info)
        assert Strict.simulated(agent) <= agent.last_decision.simulated_steps <= 600
        if "compiled" not in either_way:  # A compiled step leaves the env's own counter out.
            assert Strict.simulated(agent) == agent.last_decision.simulated_steps
        observation, _, terminated, truncated, info = env.step(action)
        over = terminated or truncated


def test_a_masked_env_asks_for_info_rather_than_ignore_the_mask():
    env = Strict(limit=1000)
    env.reset(seed=0)
    with pytest.raises(SimulatorError, match=r"act\(obs, info\)"):
        StepSwarmAgent(env).act(0)


def test_a_step_counter_becomes_a_time_limit_and_leaves_the_key():
    env = SlipperyGrid()
    env.reset(seed=0)
    simulator = make_simulator(env)
    simulator.verify(1000)
    first = simulator.capture()
    env.steps = 30
    later = simulator.capture()
    assert (first.steps_left, later.steps_left, later.elapsed, later.key) == (100, 70, 30, first.key)


def test_a_step_counter_that_matters_only_once_is_not_taken_for_a_clock():
    class Timed(Rebuilt):
        def add(self, action):
            self.total += 1
            return 2 if (self.total, action) == (40, 1) else -0.5 * action

        def observe(self, total):
            return 0

    assert mean_return(wrappers.TimeLimit(Timed(), 45), [0], budget=1024) == 2


def test_a_time_limit_under_a_frame_skip_ends_the_simulation_where_it_ends_the_episode():
    env = wrappers.RepeatAction(gym.make("MountainCar-v0", max_episode_steps=30), 4)
    env.reset(seed=0)
    simulator = make_simulator(env)
    simulator.verify(1000)
    outcome = simulate(simulator, simulator.capture().state, [0] * 20)
    assert (outcome.steps[0], outcome.ended[0], outcome.rewards.sum()) == (8, True, -30)


def test_a_root_stays_valid_after_later_captures():
    env = Opaque(gym.make("Pendulum-v1"))
    env.reset(seed=0)
    simulator, push = make_simulator(env), np.float32([1])
    root, reward = simulator.capture(), env.step(push)[1]
    simulator.capture()
    assert simulate(simulator, root.state, [push]).rewards[0, 0] == reward


def test_planning_works_while_the_user_watches_and_nothing_fires_in_simulation():
    watched = wrappers.RenderCollection(Opaque(gym.make("CartPole-v1", render_mode="rgb_array")))
    env = wrappers.RecordEpisodeStatistics(wrappers.Autoreset(watched))
    agent, (observation, _) = StepSwarmAgent(env, seed=0, budget=512), env.reset(seed=0)
    for _ in range(3):
        observation = env.step(agent.act(observation))[0]
    agent.close()
    assert (len(env.render()), env.episode_lengths, env.episode_count) == (4, 3, 0)
    human = Opaque(gym.make("FrozenLake-v1", render_mode="human"))
    assert first_decision(human, budget=256).simulator == "copy"
    human.step(0)
    human.close()
