"""What MuJoCo's data holds beyond positions and velocities: a user's inputs, and what steps derive."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.envs import make_simulator
from support import simulate

mujoco = pytest.importorskip("mujoco")

CART = """
<mujoco><option timestep="0.02"/><size nuserdata="1"/><worldbody>
  <body><joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1" mass="5"/>
    <body><joint axis="0 1 0"/><geom pos="0 0 0.6" size="0.05" mass="1"/></body></body>
</worldbody>
<equality><joint joint1="rail" active="{}"/></equality>
<actuator><motor joint="rail" gear="30" ctrlrange="-3 3"/></actuator></mujoco>
"""
BALL = """
<mujoco><option timestep="0.01"/><worldbody><geom type="plane" size="1 1 0.1"/>
  <body pos="0 0 0.099"><joint name="up" type="slide" axis="0 0 1"/><geom size="0.1" mass="1"/>
    <site name="skin" size="0.11"/></body>
</worldbody><tendon><fixed name="rope"><joint joint="up" coef="1"/></fixed></tendon>
<actuator><motor joint="up" gear="60"/></actuator><sensor><touch name="touch" site="skin"/></sensor></mujoco>
"""


@pytest.mark.parametrize(
    ("active", "field", "value"),
    [
        ("false", "eq_active", 1),
        ("true", "eq_active", 0),
        ("false", "userdata", 1),
        ("false", "qfrc_applied", 9),
    ],
)
def test_an_input_that_was_set_is_simulated(active, field, value, tmp_path):
    path = tmp_path / "cart.xml"
    path.write_text(CART.format(active))
    env = gym.make("InvertedPendulum-v5", xml_file=str(path))
    observation, _ = env.reset(seed=0)
    agent = StepSwarmAgent(env, seed=0, workers=1)
    getattr(env.unwrapped.data, field)[0] = value
    actions = [np.ones(1, np.float32)] * 2
    predicted = agent.evaluate(actions, observation).observations[-1]
    assert predicted == pytest.approx([env.step(action)[0] for action in actions][-1], abs=1e-9)


class Jumper(gym.Env):
    """It can push only while `grip()`, which is read before the physics moves, is above 0."""

    action_space, observation_space = Box(0, 1, (1,), np.float32), Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_string(BALL)
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        mujoco.mj_resetData(self.model, self.data)
        mujoco.mj_forward(self.model, self.data)
        return self.data.qpos.copy(), {}

    def step(self, action):
        self.data.ctrl[0] = action[0] * min(1, self.grip())
        mujoco.mj_step(self.model, self.data, 5)
        return self.data.qpos.copy(), float(self.data.qpos[0]), False, False, {}


class ByCount(Jumper):
    def grip(self):
        return self.data.ncon


class ByContact(Jumper):
    def grip(self):
        return sum(-1000 * each.dist for each in self.data.contact)


class ByForce(Jumper):
    def grip(self):
        force = np.zeros(6)
        mujoco.mj_contactForce(self.model, self.data, 0, force)
        return force[0] / 20


class BySensor(Jumper):
    def grip(self):
        return self.data.sensor("touch").data[0] / 20


class ByHeldSensor(Jumper):
    def __init__(self):
        super().__init__()
        self.touch = self.data.sensor("touch")

    def grip(self):
        return self.touch.data[0] / 20


class ByTendon(Jumper):
    def grip(self):
        return max(0, 1 - 20 * self.data.tendon("rope").length[0])


class ByVelocity(Jumper):
    def grip(self):
        velocity = np.zeros(6)
        mujoco.mj_objectVelocity(self.model, self.data, mujoco.mjtObj.mjOBJ_BODY, 1, velocity, 0)
        return 1 / (1 + velocity[5] ** 2)


@pytest.mark.parametrize("kind", Jumper.__subclasses__())
def test_a_step_may_read_what_the_last_one_derived(kind):
    env = TimeLimit(kind(), 8)
    agent = StepSwarmAgent(env, seed=0, budget=128)
    agent.act(*env.reset(seed=0))
    actions = [np.full(1, push, np.float32) for push in (0, 0.1, 1, 1, 1, 1)]
    predicted = agent.evaluate(actions).total_reward
    assert predicted == sum(env.step(action)[1] for action in actions)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_mujoco_step_may_ask_whether_it_touches_the_ground(workers):
    env = TimeLimit(ByCount(), 6)
    env.reset(seed=0)
    leap = sum(env.step(np.ones(1, np.float32))[1] for _ in range(6))
    agent = StepSwarmAgent(env, seed=0, budget=256, workers=workers)
    assert run_episode(env, agent, seed=0).total_reward > 0.9 * leap
    agent.close()


def test_a_change_to_the_model_between_two_roots_is_simulated():
    env = gym.make("Reacher-v5")
    env.reset(seed=0)
    push = np.ones(2, np.float32)
    with closing(make_simulator(env, simulator="copy", sees="state")) as simulator:
        for gear in (200, 20):
            env.unwrapped.model.actuator_gear[:, 0] = gear
            predicted = simulate(simulator, simulator.capture().state, [push]).features[0]
            assert predicted == pytest.approx(env.step(push)[0])
