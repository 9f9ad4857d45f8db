"""Which simulator an env gets."""

import gymnasium as gym

from stepswarm.envs.simulators.base import Env, EnvSimulator
from stepswarm.envs.simulators.classic_control import ClassicControlSimulator
from stepswarm.envs.simulators.general.simulator import GeneralSimulator, HookedSimulator
from stepswarm.envs.simulators.programs import ProgramSimulator
from stepswarm.envs.simulators.tables import TabularSimulator, ToyTextSimulator

# Fastest first. The last applies to everything.
SIMULATORS: list[type[EnvSimulator]] = [
    ClassicControlSimulator,
    TabularSimulator,
    ToyTextSimulator,
    ProgramSimulator,
    HookedSimulator,
    GeneralSimulator,
]


def simulator_class(env: Env) -> type[EnvSimulator]:
    if not isinstance(env, gym.Env):
        hint = (
            "; plan on each of its envs" if isinstance(env, gym.vector.VectorEnv) else ", as gym.make returns"
        )
        raise TypeError(f"env must be a gymnasium.Env, not {type(env).__name__}{hint}")
    return next(simulator for simulator in SIMULATORS if simulator.applies(env))


def make_simulator(env: Env) -> EnvSimulator:
    """The fastest simulator that is faithful to `env`, with its wrappers and its present options."""
    return simulator_class(env)(env)


def compiled_ids() -> list[str]:
    """The registered ids that have a compiled simulator at their default options."""
    homes = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.", "stepswarm.")
    specs = [spec for spec in gym.registry.values() if str(spec.entry_point).startswith(homes)]
    return [spec.id for spec in specs if "blackjack" not in str(spec.entry_point)]
