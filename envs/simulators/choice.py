"""Which simulator an env gets."""

import dataclasses
from collections.abc import Collection
from contextlib import closing

import gymnasium as gym

from stepswarm.envs.inspection.conventions import SimulatorError, require_env
from stepswarm.envs.inspection.reach import package_of
from stepswarm.envs.inspection.wrappers import read_stack, sampling_space
from stepswarm.envs.simulators.base import Env, EnvSimulator, NotCopyable, Options, Resample
from stepswarm.envs.simulators.compiled.simulator import CompilingSimulator
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.stepper import Stepper, until_fresh
from stepswarm.envs.simulators.copy.verification import STEPS_PER_TRANSITION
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
from stepswarm.envs.simulators.forks.simulator import ForkSimulator
from stepswarm.envs.simulators.functional.simulator import JaxSimulator
from stepswarm.envs.simulators.functional.systems import is_converter
from stepswarm.envs.simulators.general import GeneralSimulator, HookedSimulator
from stepswarm.envs.simulators.hidden.copy_probe import CopyProbe
from stepswarm.envs.simulators.hidden.survey import Survey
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
SIMULATORS = (*FAST, *COPIES, CompilingSimulator, ForkSimulator)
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


def fit_options(env: Env, options: Options) -> tuple[Options, bool]:
    """`options`, as `env` needs them; and whether it may have a fast path.

    A fast path and a plain copy leave out the wrappers that change only `reset` or the observation. If those
    hide anything, they are simulated too.
    """
    is_fast = not (options.resample is not None or options.forces_copy)
    is_fast = is_fast and not (options.observes and not simulator_class(env).shows_player(env))
    engine = copy_class(env).engine_class(env)
    wrappers = read_stack(env, whole=True).simulated[: -len(read_stack(env).simulated)]
    if (
        options.sees == "state"
        or all(map(is_converter, wrappers))
        or not (engine.resets and engine.shows_observation)
    ):
        return options, is_fast
    try:
        with closing(Remote(env, engine, is_isolated=options.is_isolated)) as remote:
            hides = remote.call(_hides_anything, type(engine), options.known)
    except Exception:  # A wrapper's code may raise anything. If it is the user's, the copy will report that.
        return options, is_fast and all(package_of(type(each).__module__) == "gymnasium" for each in wrappers)
    return (dataclasses.replace(options, observes=True), False) if hides else (options, is_fast)


def _hides_anything(host: Host, engine_class: type[Engine], known: Collection[str]) -> bool:
    probe = CopyProbe(Stepper(host.env, engine_class(host.env), ActionCodec(sampling_space(host.env))), None)

    def attempt() -> bool:
        probe.refresh()
        with probe.working():
            survey = Survey(probe, known)
            survey.rehearse(with_draws=True)
        return bool(survey.hidden_at_reset or survey.hidden_by_steps)

    return until_fresh(attempt)


def build_simulator(env: Env, options: Options, *, fast: bool) -> EnvSimulator:
    simulator = ForkSimulator(env) if options.simulator == "fork" else simulator_class(env, fast=fast)(env)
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
    known: Collection[str] = (),
    resample: Resample | None = None,
    tolerance: float = 0.0,
    simulator: str = "auto",
) -> EnvSimulator:
    """The fastest simulator that is faithful to `env`, with its wrappers and its present options.

    Reset the env first: only then does it show whether it needs forks. `StepSwarmAgent` explains the other
    arguments.
    """
    require_env(env)
    options, is_fast = fit_options(env, Options(sees, resample, tolerance, simulator=simulator, known=known))
    chosen = build_simulator(env, options, fast=is_fast)
    if options.may_fork and isinstance(chosen, GeneralSimulator) and _resists_copying(env, options):
        return build_simulator(env, dataclasses.replace(options, simulator="fork"), fast=False)
    return chosen


def _resists_copying(env: Env, options: Options) -> bool:
    """Whether a copy of `env`, or its first step, fails in a way that a fork would not."""
    with closing(copy_class(env)(env)) as trial:
        trial.configure(options)
        try:
            trial.verify_again(STEPS_PER_TRANSITION, None, None)
        except (SimulatorError, gym.error.ResetNeeded) as error:  # The others come again at the first root.
            return isinstance(error, NotCopyable)
    return False


def compiled_ids() -> list[str]:
    """The registered ids that have a hand-written kernel at their default options."""
    homes = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.", "stepswarm.envs.")
    specs = [spec for spec in gym.registry.values() if str(spec.entry_point).startswith(homes)]
    return [spec.id for spec in specs if "blackjack" not in str(spec.entry_point)]
