"""Other planners, each with the hand-written model that it needs. They are the dependency group `peers`.

A player takes the env's observation, and returns an action and the steps that it simulated for it.
"""

import importlib
import logging
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.simulators.base import Env

Player = Callable[[Any], tuple[Any, int]]
GYMCTS_SIMULATIONS = 64
SAMPLES, SAMPLE_LENGTH = 256, 20


def import_peer(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{module} is not installed. Run: pip install --group peers") from error


class _Counted(gym.Wrapper[Any, Any, Any, Any]):
    steps = 0  # On the class, because gymcts steps deep copies.

    def step(self, action: Any) -> Any:
        _Counted.steps += 1
        return self.env.step(action)


def gymcts(env: Env) -> Player:
    """Any env with Discrete actions, which it copies."""
    agents, wrappers = import_peer("gymcts.gymcts_agent"), import_peer("gymcts.gymcts_deepcopy_wrapper")
    import_peer("gymcts.logger").log.setLevel(logging.ERROR)

    def play(observation: Any) -> tuple[Any, int]:
        before, copied = _Counted.steps, wrappers.DeepCopyMCTSGymEnvWrapper(_Counted(env))
        agent = agents.GymctsAgent(copied.get_state(), number_of_simulations_per_step=GYMCTS_SIMULATIONS)
        return agent.perform_mcts_step()[0], _Counted.steps - before

    return play


def torch_pendulum(states: Any, actions: Any) -> Any:
    """(samples, 2) the next angles and spins."""
    angle, spin = states.unbind(1)
    spin = (spin + 0.05 * (15 * angle.sin() + 3 * actions[:, 0])).clamp(-8, 8)
    return import_peer("torch").stack([angle + 0.05 * spin, spin], dim=1)


def pytorch_mppi(env: Env, samples: int = SAMPLES, length: int = SAMPLE_LENGTH) -> Player:
    """Pendulum, with the noise and temperature of the library's own example."""
    torch = import_peer("torch")
    torch.set_num_threads(1)
    torch.manual_seed(0)

    def cost(states: Any, actions: Any) -> Any:
        tilt = (states[:, 0] + math.pi) % (2 * math.pi) - math.pi
        return tilt**2 + 0.1 * states[:, 1] ** 2 + 0.001 * actions[:, 0] ** 2

    limit, noise = torch.tensor(2.0), torch.tensor(10.0)
    planner = import_peer("pytorch_mppi").MPPI(
        torch_pendulum, cost, 2, noise, samples, length, lambda_=1.0, u_min=-limit, u_max=limit
    )

    def play(observation: Any) -> tuple[Any, int]:
        state = np.array([math.atan2(observation[1], observation[0]), observation[2]], dtype=np.float32)
        return planner.command(torch.from_numpy(state)).numpy(), samples * length

    return play
