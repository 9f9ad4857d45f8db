"""Our environments, and the simulators that let a planner look ahead in any environment.

Importing this package registers the `stepswarm/...` ids with Gymnasium.
"""

import gymnasium as gym

from stepswarm.envs.forecasts import SeriesResampler
from stepswarm.envs.jax_env import JaxEnv
from stepswarm.envs.optimisation.minimize import minimize
from stepswarm.envs.programs.tasks import FORMULAS
from stepswarm.envs.simulators.base import EnvSimulator, SimulatorError
from stepswarm.envs.simulators.check import CheckReport, check_simulator
from stepswarm.envs.simulators.choice import make_simulator, register_simulator
from stepswarm.envs.tabular.mdp import MDP

__all__ = [
    "MDP",
    "CheckReport",
    "EnvSimulator",
    "JaxEnv",
    "SeriesResampler",
    "SimulatorError",
    "check_simulator",
    "make_simulator",
    "minimize",
    "register_simulator",
]

for _name, _single, _vector in (
    ("Tabular", "env:TabularEnv", "TabularVectorEnv"),
    ("Maze", "maze:MazeEnv", "MazeVectorEnv"),
    ("FourRooms", "maze:FourRoomsEnv", "FourRoomsVectorEnv"),
):
    gym.register(
        f"stepswarm/{_name}-v0",
        f"stepswarm.envs.tabular.{_single}",
        max_episode_steps=200,
        vector_entry_point=f"stepswarm.envs.tabular.vector:{_vector}",
    )
gym.register("stepswarm/RandomMDP-v0", "stepswarm.envs.tabular.tasks:random_mdp", max_episode_steps=100)
gym.register("stepswarm/RiverSwim-v0", "stepswarm.envs.tabular.tasks:river_swim", max_episode_steps=100)
gym.register("stepswarm/Chain-v0", "stepswarm.envs.tabular.tasks:chain", max_episode_steps=100)
gym.register("stepswarm/Function-v0", "stepswarm.envs.functions.env:FunctionEnv", max_episode_steps=50)
gym.register("stepswarm/Program-v0", "stepswarm.envs.programs.env:ProgramEnv")
gym.register("stepswarm/ProgramBlobs-v0", "stepswarm.envs.programs.tasks:blobs")
gym.register("stepswarm/ProgramParity-v0", "stepswarm.envs.programs.tasks:parity")
for _name in FORMULAS:
    gym.register(
        f"stepswarm/Program{_name}-v0", "stepswarm.envs.programs.tasks:formula", kwargs={"name": _name}
    )
