"""The guard between a simulator and the real steps; and twins and models, whose env is never stepped."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import cartpole

from plain_envs import CoinGuess, Opaque
from secret_envs import Toy
from stepswarm.agents import MPPIAgent, StepSwarmAgent, run_episode
from stepswarm.envs import EnvSimulator, SimulatorError, register_simulator
from stepswarm.planner import Outcome, Root

pytestmark = pytest.mark.usefixtures("either_way")

CAR = "MountainCarContinuous-v0"


def drive(plant, act, steps=400):
    (observation, _), total = plant.reset(seed=0), 0.0
    for _ in range(steps):
        observation, reward, terminated, _, _ = plant.step(act(observation))
        total += reward
        if terminated:
            break
    return total


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"), [(StepSwarmAgent, {}), (MPPIAgent, {"horizon": 128, "budget": 2048})]
)
def test_a_twin_that_is_set_plays_as_the_plant_would(kind, options):
    plant, twin = gym.make(CAR), gym.make(CAR)
    twin.reset(seed=0)
    agent = kind(twin, seed=0, **options)

    def act(observation):
        twin.unwrapped.state = np.array(plant.unwrapped.state)
        return agent.act(observation)

    assert drive(plant, act) > 90


def car(observations, actions):
    position, velocity = observations.T
    velocity = np.clip(velocity + 0.0015 * actions[:, 0] - 0.0025 * np.cos(3 * position), -0.07, 0.07)
    position = np.clip(position + velocity, -1.2, 0.6)
    arrived = position >= 0.45
    return np.stack([position, velocity], axis=1), 100 * arrived - 0.1 * actions[:, 0] ** 2, arrived


@pytest.mark.slow
@pytest.mark.parametrize("is_reset", [False, True])
def test_a_model_needs_only_the_spaces_of_its_env(is_reset):
    spaces = gym.make(CAR)
    if is_reset:
        spaces.reset(seed=0)
    assert drive(gym.make(CAR), StepSwarmAgent(spaces, model=car, seed=0).act) > 90


@pytest.mark.parametrize("make", [lambda: gym.make("CartPole-v1"), lambda: gym.make("FrozenLake-v1"), Toy])
@pytest.mark.parametrize("used_before", [False, True])
def test_observations_from_another_env_are_refused(make, used_before):
    own, other = make(), make()
    agent = StepSwarmAgent(own, seed=0, budget=128)
    own.reset(seed=1)
    if used_before:
        run_episode(own, agent, seed=0, max_steps=3)
    with pytest.raises(SimulatorError, match="another env"):
        any(run_episode(other, agent, seed=seed).steps < 0 for seed in range(30))


def test_evaluating_on_another_env_is_refused():
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    own = gym.make("CartPole-v1")
    own.reset(seed=0)
    with pytest.raises(SimulatorError, match="another env"):
        evaluation.evaluate_policy(StepSwarmAgent(own), gym.make("CartPole-v1"), 1, warn=False)


@pytest.mark.parametrize("source", ["np_random", "own", "global python"])
def test_an_env_with_no_state_may_show_its_draws(source):
    class Showing(CoinGuess):
        def step(self, action):
            _, reward, *rest = super().step(action)
            return int(reward), reward, *rest

    env = Showing(source)
    assert run_episode(env, StepSwarmAgent(env, budget=32), seed=0, max_steps=80).steps == 80


@pytest.mark.parametrize("wrap", [lambda env: env, Opaque])
def test_setting_the_state_or_playing_another_action_is_no_fault(wrap):
    env, rng = wrap(gym.make("Pendulum-v1")), np.random.default_rng(0)
    agent, (observation, _), simulators = StepSwarmAgent(env, seed=0, budget=256), env.reset(seed=0), set()
    for step in range(24):
        action = agent.act(observation)
        simulators.add(agent.last_decision.simulator)
        assert agent.last_decision.simulated_steps <= 256
        env.step(action if step % 3 else -action)
        env.unwrapped.state = env.unwrapped.state + rng.normal(size=2)
        observation = env.unwrapped._get_obs()
    assert len(simulators) == 1


def test_a_fast_path_that_turns_out_wrong_gives_way_to_the_copy(either_way, monkeypatch):
    class Stronger:
        def __getattr__(self, name):
            return (lambda angle: 3 * np.sin(angle)) if name == "sin" else getattr(np, name)

    env, simulators = gym.make("CartPole-v1"), []
    agent, (observation, _) = StepSwarmAgent(env, seed=0, budget=512), env.reset(seed=0)
    for step in range(6):
        if step == 3:
            monkeypatch.setattr(cartpole, "np", Stronger())
        observation = env.step(agent.act(observation))[0]
        simulators.append(agent.last_decision.simulator)
    assert simulators == ["classic-control"] * 4 + [either_way[-1]] * 2


class Forgetful:
    """Its copies lose `wear`, which is 0 for the first steps."""

    wear = 0

    def __reduce__(self):
        return Forgetful, ()


class Wearing(Toy):
    def start(self):
        self.part = Forgetful()

    def show(self):
        return np.array([self.t + self.part.wear], dtype=float)

    def pay(self, action):
        if self.t > 25:
            self.part.wear += 1
        return action


class Registry(Toy):
    """It finds its gain by its part's id, which no copy has."""

    def start(self):
        self.part, self.x = Forgetful(), 0
        self.gains = {id(self.part): 1}

    def show(self):
        return np.array([self.x], dtype=float)

    def pay(self, action):
        self.x += self.gains.get(id(self.part), 0)
        return action


@pytest.mark.parametrize(
    ("kind", "message"),
    [(Wearing, r"drops state: Wearing\.part\.wear"), (Registry, "at step 1 .* its observation is")],
)
def test_a_copy_that_is_wrong_in_a_way_that_only_play_shows_is_refused(kind, message):
    env = kind()
    with pytest.raises(SimulatorError, match=message):
        run_episode(env, StepSwarmAgent(env, budget=64, sees="state", simulator="copy"), seed=0)


class Backwards(EnvSimulator):
    """Moves the wrong way."""

    name, random = "backwards", False

    def capture(self, observation=None, info=None):
        return Root(np.full((1, 1), float(self.env.unwrapped.t)))

    def advance(self, states, actions, lengths, noise):
        rewards = -actions[..., 0] * (np.arange(len(actions))[:, None] < lengths)
        return Outcome(states - lengths[:, None], rewards, lengths, np.zeros(len(states), bool), states)


def test_a_wrong_registered_simulator_gives_way_to_the_copy_or_else_is_refused(
    either_way,
):
    register_simulator(kind := type("Plain", (Toy,), {}), Backwards)
    episode = run_episode(env := kind(), StepSwarmAgent(env, budget=256), seed=0, max_steps=10)
    assert (episode.total_reward, episode.simulator) == (10, either_way[-1])
    env.cable = (each for each in ())
    with pytest.raises(SimulatorError, match=r"foreseen none of 8 real steps.*the state is"):
        run_episode(env, StepSwarmAgent(env, budget=256), seed=0)


class Overpaying(EnvSimulator):
    """Its states are right. From step `first` on, it is wrong about the reward by `error`."""

    name, random = "overpaying", False

    def capture(self, observation=None, info=None):
        return Root(np.full((1, 1), float(self.env.unwrapped.t)))

    def advance(self, states, actions, lengths, noise):
        ahead, env = np.arange(len(actions))[:, None], self.env.unwrapped
        rewards = (actions[..., 0] + env.error * (states[:, 0] + ahead >= env.first)) * (ahead < lengths)
        return Outcome(states + lengths[:, None], rewards, lengths, np.zeros(len(states), bool), states)


class Paid(Toy):
    def __init__(self, first, error):
        self.first, self.error = first, error

    def step(self, action):
        self.t += 1
        return self.show(), float(action), False, False, {}


@pytest.mark.parametrize(("first", "error", "n_trusted"), [(20, 50, 21), (20, 0, 40), (4, 0, 40)])
def test_a_simulator_whose_states_are_right_and_rewards_wrong_gives_way(first, error, n_trusted):
    register_simulator(Paid, Overpaying)
    env, names = Paid(first, error), []
    agent, (observation, _) = StepSwarmAgent(env, seed=0, budget=256), env.reset(seed=0)
    for _ in range(40):
        observation = env.step(agent.act(observation))[0]
        names.append(agent.last_decision.simulator)
    assert names.count("overpaying") == n_trusted


class Rated(Toy):
    rate = 1.0

    def pay(self, action):
        return action * self.rate * self.own_rate

    def start(self):
        self.own_rate = 1.0


@pytest.mark.parametrize("name", ["rate", "own_rate"])
def test_a_parameter_that_the_user_changes_is_no_wrong_reward(name, monkeypatch, either_way):
    env = Rated()
    agent, (observation, _) = StepSwarmAgent(env, seed=0, budget=256), env.reset(seed=0)
    for step in range(20):
        observation = env.step(agent.act(observation))[0]
        monkeypatch.setattr(Rated if name == "rate" else env, name, 3.0 ** (step // 3))
    assert agent.last_decision.simulator == either_way[-1]
