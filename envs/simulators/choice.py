"""Which simulator an env gets."""

import gymnasium as gym

from stepswarm.envs.simulators.atari import AtariSimulator
from stepswarm.envs.simulators.base import Env, EnvSimulator
from stepswarm.envs.simulators.box2d import Box2DSimulator
from stepswarm.envs.simulators.classic_control import ClassicControlSimulator
from stepswarm.envs.simulators.functions import FunctionSimulator
from stepswarm.envs.simulators.general.simulator import GeneralSimulator, HookedSimulator
from stepswarm.envs.simulators.minigrid import MiniGridSimulator
from stepswarm.envs.simulators.mujoco import MujocoSimulator
from stepswarm.envs.simulators.mujoco_rollout import RolloutSimulator
from stepswarm.envs.simulators.programs import ProgramSimulator
from stepswarm.envs.simulators.tables import TabularSimulator, ToyTextSimulator
from stepswarm.envs.simulators.toy_text import BlackjackSimulator, GridSimulator, TaxiSimulator
from stepswarm.envs.simulators.wrappers import read_stack

# The first that applies is used. The last applies to everything.
SIMULATORS: tuple[type[EnvSimulator], ...] = (
    ClassicControlSimulator,
    TabularSimulator,
    ToyTextSimulator,
    ProgramSimulator,
    FunctionSimulator,
    RolloutSimulator,
    MujocoSimulator,
    AtariSimulator,
    Box2DSimulator,
    MiniGridSimulator,
    GridSimulator,
    TaxiSimulator,
    BlackjackSimulator,
    HookedSimulator,
    GeneralSimulator,
)
REGISTERED: dict[type, type[EnvSimulator]] = {}


def register_simulator(env_class: type[Env], simulator: type[EnvSimulator]) -> None:
    """Use `simulator` for envs of exactly `env_class`.

    It is passed over under a wrapper that changes actions, rewards or endings, which it could not honour.
    """
    if not (isinstance(env_class, type) and issubclass(env_class, gym.Env)):
        raise TypeError(f"env_class must be a subclass of gymnasium.Env, not {env_class!r}")
    if not (isinstance(simulator, type) and issubclass(simulator, EnvSimulator)):
        raise TypeError(f"simulator must be a subclass of EnvSimulator, not {simulator!r}")
    REGISTERED[env_class] = simulator


def require_env(env: object) -> None:
    if not isinstance(env, gym.Env):
        hint = (
            "; plan on each of its envs" if isinstance(env, gym.vector.VectorEnv) else ", as gym.make returns"
        )
        raise TypeError(f"env must be a gymnasium.Env, not {type(env).__name__}{hint}")


def simulator_class(env: Env) -> type[EnvSimulator]:
    require_env(env)
    own = REGISTERED.get(type(env.unwrapped)) if REGISTERED else None
    if own is not None and len(read_stack(env).simulated) == 1 and own.applies(env):
        return own
    for simulator in SIMULATORS:
        if simulator.applies(env):
            break
    return simulator


def make_simulator(env: Env) -> EnvSimulator:
    """The fastest simulator that is faithful to `env`, with its wrappers and its present options."""
    return simulator_class(env)(env)


def compiled_ids() -> list[str]:
    """The registered ids that have a compiled simulator at their default options."""
    homes = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.", "stepswarm.envs.")
    specs = [spec for spec in gym.registry.values() if str(spec.entry_point).startswith(homes)]
    return [spec.id for spec in specs if "blackjack" not in str(spec.entry_point)]
