import gymnasium as gym
import numpy as np
import pytest

from copied_envs import Corridor, assert_faithful, started
from stepswarm.envs import make_simulator
from stepswarm.planner import Settings, StepSwarm

pytestmark = pytest.mark.usefixtures("either_way")


# MuJoCo.


def cheetah(start, pay):
    """A HalfCheetah subclass that calls `start` after each reset, and whose reward is `pay`."""
    pytest.importorskip("mujoco")
    from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv

    class Cheetah(HalfCheetahEnv):
        def reset_model(self):
            observation = super().reset_model()
            start(self)
            return observation

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(pay(self)), *rest

    return started(Cheetah())


@pytest.mark.parametrize(
    ("keep", "read"),
    [
        (lambda env: env.data, lambda kept: kept.qpos[0]),
        (lambda env: env.data.qpos, lambda kept: kept[0]),
        (lambda env: env.data.body("torso").xpos, lambda kept: kept[0]),
    ],
    ids=["data", "qpos", "body_position"],
)
def test_mujoco_reference_into_data_follows_the_physics(keep, read):
    """An attribute that refers to `self.data`, or views a part of it, moves in the simulator too."""
    env = cheetah(lambda env: setattr(env, "kept", keep(env)), lambda env: read(env.kept))
    assert_faithful(env, steps=3, budget=64)


def test_mujoco_model_edited_by_a_step_is_restored():
    """A step that edits the model, late in an episode, does not change the physics of other walkers."""

    def tire(env):
        if env.data.time > 1.5:
            env.model.actuator_gear[:, 0] *= 0.9
        return env.model.actuator_gear[0, 0]

    env = cheetah(lambda env: None, tire)
    assert_faithful(env, steps=34, budget=64)


# Atari.


def atari(game, **options):
    gym.register_envs(pytest.importorskip("ale_py"))
    return started(gym.make(f"ALE/{game}-v5", repeat_action_probability=0.0, **options))


def test_atari_win_is_not_a_lost_life():
    """The step that wins a game with one life is worth its points, and no penalty."""
    env = atari("HumanCannonball")
    env.unwrapped.ale.setRAM(0x36, 7)  # The score. The seventh hit wins.
    assert_faithful(env, steps=1, budget=32)


def test_atari_observation_of_a_captured_state_is_its_ram():
    """A simulator's `observe` shows the state that was just captured."""
    env = atari("Breakout", obs_type="ram")
    for _ in range(5):
        observation = env.step(1)[0]
    simulator = make_simulator(env)
    shown = simulator.observe(simulator.capture().state)[0]
    assert np.array_equal(shown, observation), shown


def test_history_of_a_copied_env_starts_with_an_observation():
    """Every transition of a search's tree has an observation, those from the root included."""
    env = started(Corridor())
    env.step(1)
    planner = StepSwarm(make_simulator(env), Settings(budget=64, history="full"), seed=0)
    run = planner.run(max_epochs=1)
    observations = [each for batch in run.tree.batches(64, seed=0) for each in batch.observations]
    assert all(each is not None for each in observations)
    assert run.tree.observations(0) == [1]
