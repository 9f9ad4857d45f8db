"""Which simulator an env gets."""

from contextlib import closing

import gymnasium as gym

from stepswarm.envs.inspection.conventions import SimulatorError, require_env
from stepswarm.envs.inspection.reach import package_of
from stepswarm.envs.inspection.wrappers import read_stack, sampling_space
from stepswarm.envs.simulators.base import Env, EnvSimulator, Options, Resample
from stepswarm.envs.simulators.compiled.simulator import CompilingSimulator
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.stepper import Stepper
from stepswarm.envs.simulators.families.atari import AtariSimulator
from stepswarm.envs.simulators.families.box2d import Box2DSimulator
from stepswarm.envs.simulators.families.classic_control import ClassicControlSimulator
from stepswarm.envs.simulators.families.functions import FunctionSimulator
from stepswarm.envs.simulators.families.minigrid import MiniGridSimulator
from stepswarm.envs.simulators.families.mujoco import MujocoSimulator
from stepswarm.envs.simulators.families.mujoco_rollout import RolloutSimulator
from stepswarm.envs.simulators.families.programs import ProgramSimulator
from stepswarm.envs.simulators.families.pymunk import PymunkSimulator
from stepswarm.envs.simulators.families.tables import TabularSimulator, ToyTextSimulator
from stepswarm.envs.simulators.families.toy_text import BlackjackSimulator, GridSimulator, TaxiSimulator
from stepswarm.envs.simulators.functional.simulator import JaxSimulator
from stepswarm.envs.simulators.general import GeneralSimulator, HookedSimulator
from stepswarm.envs.simulators.hidden.secrets import draws_parameters
from stepswarm.envs.simulators.isolation.host import Host
from stepswarm.envs.simulators.isolation.remote import Remote
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.simulation.compiled import CompiledSimulator
from stepswarm.planner.support.errors import UserTypeError

# The first that applies is used. The last applies to everything.
FAST: tuple[type[EnvSimulator], ...] = (
    ClassicControlSimulator,
    TabularSimulator,
    ToyTextSimulator,
    ProgramSimulator,
    FunctionSimulator,
    RolloutSimulator,
    JaxSimulator,
)
COPIES: tuple[type[GeneralSimulator], ...] = (
    MujocoSimulator,
    AtariSimulator,
    Box2DSimulator,
    PymunkSimulator,
    MiniGridSimulator,
    GridSimulator,
    TaxiSimulator,
    BlackjackSimulator,
    HookedSimulator,
    GeneralSimulator,
)
SIMULATORS = (*FAST, *COPIES, CompilingSimulator)
STATE_ATTRIBUTES = {"state", "s"}  # Where the envs that have a fast path keep their moving state.
REGISTERED: dict[type, type[EnvSimulator]] = {}


def register_simulator(env_class: type[Env], simulator: type[EnvSimulator]) -> None:
    """Use `simulator` for envs of exactly `env_class`.

    It is passed over under a wrapper that changes actions, rewards or endings, which it could not honour.
    """
    if not (isinstance(env_class, type) and issubclass(env_class, gym.Env)):
        raise UserTypeError(f"env_class must be a subclass of gymnasium.Env, not {env_class!r}")
    if not (isinstance(simulator, type) and issubclass(simulator, EnvSimulator)):
        raise UserTypeError(f"simulator must be a subclass of EnvSimulator, not {simulator!r}")
    REGISTERED[env_class] = simulator


def copy_class(env: Env) -> type[GeneralSimulator]:
    return next(simulator for simulator in COPIES if simulator.applies(env))


def simulator_class(env: Env, *, fast: bool = True) -> type[EnvSimulator]:
    """The simulator for `env` as it is now; without `fast`, one that copies or compiles its own `step`."""
    require_env(env)
    if fast:
        own = REGISTERED.get(type(env.unwrapped)) if REGISTERED else None
        if own is not None and len(read_stack(env).simulated) == 1 and own.applies(env):
            return own
        for simulator in FAST:
            if simulator.applies(env):
                return simulator
    kind = copy_class(env)
    return CompilingSimulator if kind is GeneralSimulator else kind


def allows_fast(env: Env, options: Options) -> bool:
    """False if the user wants a copy, or needs secrets or observations that a fast path cannot give."""
    if options.resample is not None or options.forces_copy:
        return False
    if options.observes and not simulator_class(env).shows_player(env):
        return False
    # A fast path reads the env's parameters as they are, and a wrapper may draw them at each reset.
    resets = (type(layer).reset for layer in read_stack(env, whole=True).simulated[:-1])
    if options.sees == "state" or all(package_of(reset.__module__) == "gymnasium" for reset in resets):
        return True
    if simulator_class(env) not in FAST:
        return True
    engine = copy_class(env).engine_class(env)
    try:
        with closing(Remote(env, engine)) as remote:
            return not remote.call(_draws_parameters, type(engine))
    except Exception:  # The wrapper's own code may raise anything. The copy's survey will report it.
        return False


def _draws_parameters(host: Host, engine_class: type[Engine]) -> bool:
    stepper = Stepper(host.env, engine_class(host.env), ActionCodec(sampling_space(host.env)))
    return draws_parameters(stepper, STATE_ATTRIBUTES)


def build_simulator(env: Env, options: Options, *, fast: bool) -> EnvSimulator:
    simulator = simulator_class(env, fast=fast)(env)
    if options.simulator == "compiled" and not isinstance(
        simulator, (CompiledSimulator, CompilingSimulator, JaxSimulator)
    ):
        raise SimulatorError(f"the env's step cannot be compiled: it needs the {simulator.name} simulator")
    simulator.configure(options)
    return simulator


def make_simulator(
    env: Env,
    *,
    sees: str = "shown",
    resample: Resample | None = None,
    tolerance: float = 0.0,
    simulator: str = "auto",
) -> EnvSimulator:
    """The fastest simulator that is faithful to `env`, with its wrappers and its present options.

    `StepSwarmAgent` explains the other arguments.
    """
    require_env(env)
    options = Options(sees, resample, tolerance, simulator=simulator)
    return build_simulator(env, options, fast=allows_fast(env, options))


def compiled_ids() -> list[str]:
    """The registered ids that have a hand-written kernel at their default options."""
    homes = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.", "stepswarm.envs.")
    specs = [spec for spec in gym.registry.values() if str(spec.entry_point).startswith(homes)]
    return [spec.id for spec in specs if "blackjack" not in str(spec.entry_point)]
