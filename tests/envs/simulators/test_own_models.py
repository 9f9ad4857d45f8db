"""A user's model, value, policy or simulator, and the check that guards them."""

import gymnasium as gym
import numpy as np
import pytest

from plain_envs import Opaque
from stepswarm.agents import StepSwarmAgent
from stepswarm.envs import EnvSimulator, SimulatorError, check_simulator, register_simulator
from stepswarm.planner import Outcome, Root
from support import first_decision, mean_return


class Rig(gym.Env):
    """A slider that is paid for being near 0, and cannot be copied."""

    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cable, self.position = (x for x in ()), np.full(1, 5, np.float32)
        return self.position, {}

    def step(self, action):
        self.position = self.position + action
        return self.position, -abs(self.position.item()), False, False, {}


def slide(positions, actions):
    return positions + actions, -abs(positions + actions)[:, 0]


def unpaid(positions, actions):
    return positions + actions, np.zeros(len(positions))


def test_a_numpy_model_plays_an_env_that_cannot_be_copied():
    with pytest.raises(SimulatorError, match=r"Rig\.cable"):
        first_decision(Rig(), simulator="copy")
    assert mean_return(Rig(), [0], max_steps=10, model=slide) > -11.5  # The optimum is -10.


def test_every_model_step_is_counted():
    calls = []
    decision = first_decision(
        Rig(), budget=900, model=lambda *batch: calls.append(len(batch[0])) or slide(*batch)
    )
    assert (decision.simulator, decision.simulated_steps) == ("model", sum(calls))
    assert sum(calls) <= 900


@pytest.mark.parametrize("as_module", [False, True])
def test_a_torch_model(as_module):
    torch = pytest.importorskip("torch")

    class Slider(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(1, dtype=torch.float64))

        def forward(self, positions, actions):
            moved = positions + self.gain * actions
            return moved, -torch.abs(moved)

    def function(positions, actions):
        return positions + actions, -torch.abs(positions + actions)

    given = {"model": Slider()} if as_module else {"model": function, "tensors": True}
    assert mean_return(Rig(), [0], max_steps=10, budget=4096, **given) > -12


def test_a_models_own_error_is_raised_from_its_only_call():
    pytest.importorskip("torch")
    given = []

    def broken(positions, actions):
        given.append(type(positions))
        raise AttributeError("my own slip")

    with pytest.raises(AttributeError, match="my own slip") as raised:
        first_decision(Rig(), model=broken)
    assert given == [np.ndarray]
    assert "tensors=True" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("minimize", "algorithm"), [(False, "stepswarm"), (True, "stepswarm"), (False, "fmc")]
)
def test_value_scores_the_end_of_the_horizon(minimize, algorithm):
    settings = {
        "minimize": minimize,
        "algorithm": algorithm,
        "root_model": "best",
        "step_epochs": 1,
        "budget": 256,
    }
    action = first_decision(Rig(), model=unpaid, value=lambda positions: positions[:, 0], **settings).action
    assert action.item() * (-1 if minimize else 1) > 0.5


def test_value_is_not_added_past_the_time_limit():
    env = gym.wrappers.TimeLimit(Rig(), 1)
    assert first_decision(env, model=slide, value=lambda positions: 100 * positions[:, 0]).action == -1


@pytest.mark.slow
def test_a_policy_finds_a_needle_and_a_bad_one_is_overruled():
    def needle(positions, actions):
        return positions, actions[:, 0] == np.float32(0.123)

    decision = first_decision(Rig(), model=needle, policy=lambda positions: 0 * positions + 0.123)
    assert decision.action == np.float32(0.123)
    assert mean_return(Rig(), [0], max_steps=10, model=slide, policy=np.ones_like, budget=4096) > -13


@pytest.mark.slow
def test_a_random_model_is_repeatable_and_not_fooled():
    def gamble(positions, actions, rng):
        stakes = np.where(rng.random(len(positions)) < 0.3, 10, -10)
        return positions, np.where(actions[:, 0] > 0, stakes, 1.0)

    env = gym.wrappers.TimeLimit(Rig(), 5)
    assert all(first_decision(env, seed, model=gamble).action <= 0 for seed in range(80))
    assert first_decision(env, model=gamble).votes == first_decision(env, model=gamble).votes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": 3}, "model must be a function"),
        ({"model": lambda positions, actions: positions}, "must return .next observations, rewards"),
        ({"model": lambda positions, actions: (positions, np.zeros(3))}, "rewards of shape"),
        ({"model": lambda positions, actions: (positions, positions * np.nan)}, "NaN"),
        ({"model": slide, "value": lambda positions: positions * np.nan}, "value returned NaN"),
        ({"model": slide, "value": 3}, "value must be a function"),
        ({"workers": 0}, "workers must be at least 1"),
        ({"time_limit": 0}, "time_limit"),
        ({"replan_every": 0}, "replan_every"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        first_decision(Rig(), **options)


class RigSimulator(EnvSimulator):
    name, random, wear = "rig", False, 0.0

    def capture(self, observation=None, info=None):
        return Root(self.env.unwrapped.position[None].astype(float))

    def advance(self, states, actions, lengths, noise):
        moving = np.arange(len(actions))[:, None] < lengths
        track = states[:, 0] + (actions[..., 0] * moving).cumsum(axis=0) + self.wear
        states = track[-1][:, None]
        return Outcome(states, -abs(track) * moving, lengths, np.zeros(len(states), bool), states)


def rig_with(simulator):
    kind = type("OwnRig", (Rig,), {})
    register_simulator(kind, simulator)
    return kind()


def test_a_registered_simulator_is_used_unless_a_wrapper_rules_it_out():
    env = rig_with(RigSimulator)
    assert mean_return(env, [0], max_steps=10) > -11.5
    report = check_simulator(env, play=True)
    assert (report.simulator, report.exact, report.random) == ("rig", True, False)
    assert report.steps_per_second > 0
    with pytest.raises(SimulatorError, match="cannot be copied"):
        first_decision(Opaque(env), simulator="copy")


def test_a_simulator_with_hidden_state_is_refused():
    class Worn(RigSimulator):
        def advance(self, *arguments):
            self.wear += 0.5
            return super().advance(*arguments)

    with pytest.raises(SimulatorError, match="does not replay: at step 1, the reward"):
        first_decision(rig_with(Worn))


def test_playing_finds_a_simulator_that_is_steadily_wrong():
    with pytest.raises(SimulatorError, match="at step 1 the env paid"):
        check_simulator(rig_with(type("Wrong", (RigSimulator,), {"wear": 0.5})), play=True)


def test_the_check_leaves_the_env_alone():
    env = Opaque(gym.make("FrozenLake-v1"))
    env.reset(seed=0)
    before = env.unwrapped.np_random.bit_generator.state
    assert check_simulator(env).random
    assert (env.unwrapped.s, env.unwrapped.np_random.bit_generator.state) == (0, before)


def test_a_model_in_training_mode_keeps_its_batch_statistics():
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm1d(3)

        def forward(self, observations, actions):
            return self.norm(observations) + actions, -actions[:, 0].abs()

    env, model = gym.make("Pendulum-v1"), Model()
    StepSwarmAgent(env, model=model, budget=256).act(*env.reset(seed=0))
    assert model.norm.training
    assert model.norm.num_batches_tracked == 0
