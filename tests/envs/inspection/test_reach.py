"""What an env's code can reach, and the chance in its `reset`."""

import gymnasium as gym
import pytest

from generated_envs import generate
from stepswarm.agents import StepSwarmAgent
from stepswarm.envs.inspection.reach import Reach


class Game:
    def __init__(self, render_mode):
        self.render_mode = render_mode

    def play(self):
        if self.render_mode is not None:
            return self.colour
        return 0


class Arcade(gym.Env):
    def __init__(self, render_mode):
        self.game = Game(render_mode)

    def step(self, action):
        if self.render_mode:
            return self.window
        return self.game.play()


@pytest.mark.parametrize("render_mode", [None, "human"])
def test_a_render_mode_that_a_copy_keeps_is_followed(render_mode):
    reach = Reach([Arcade(render_mode)])
    assert (reach.reads("colour"), reach.reads("window")) == (render_mode is not None, False)


def test_a_comment_changes_no_world(tmp_path):
    returns = set()
    for comment in ("", "# The deck.\nlen('')\n"):
        start = f"{comment}self.cards = self.np_random.random(40)"
        env = gym.wrappers.TimeLimit(generate(tmp_path, "r = a * self.cards[self.t]", start), 30)
        agent = StepSwarmAgent(env, seed=0, budget=512, simulator="copy")
        agent.act(*env.reset(seed=0))
        returns.add(agent.last_decision.expected_return)
    assert len(returns) == 1
