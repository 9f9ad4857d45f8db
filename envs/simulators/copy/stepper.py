"""Stepping snapshots: the part of the general simulator that searches and checks share."""

import copy
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from numba.core.errors import NumbaError

from stepswarm.envs.inspection.conventions import COST, InterfaceError, read_costs, read_mask, step_env
from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.inspection.reach import STEPPING, Reach, package_of
from stepswarm.envs.inspection.wrappers import Stack, read_stack
from stepswarm.envs.simulators.base import Env, Info, NotCopyable, SimulatorError, StaleRoot
from stepswarm.envs.simulators.copy.buffers import Constants, Layout, layout_of
from stepswarm.envs.simulators.copy.copy_options import MIRRORED, CopyOptions, Place
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.env_copy import EnvCopy, Snapshot
from stepswarm.envs.simulators.copy.loaders import Loaders
from stepswarm.envs.simulators.copy.outside import Outside
from stepswarm.envs.simulators.copy.process import PROCESS
from stepswarm.envs.simulators.copy.proxies import PATCHES, GeneratorProxies
from stepswarm.envs.simulators.copy.serializer import needs_dropped
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Flags

Job = tuple[Snapshot, list[Any], list[float]]  # A state, and actions to take from it, with their noise.
Result = TypeVar("Result")
CLOSURE = "what a function of the env has captured"
REPEATS = 16  # Of a step that writes outside the env, to see whether it also reads what it wrote.
NO_WRITES = (
    " A simulated step may not write files or reach other programs. If this one has to, move that call into "
    "the loop that plays the episode, or plan on an env without it, by sync= or model=."
)
# What NumPy, a memory view and Numba raise at a write to a read-only array, among other things.
LOCKED_ERRORS = (ValueError, BufferError, NumbaError)


class Move(NamedTuple):
    """The result of one or more steps. All but `rewards` are those of the last."""

    rewards: list[float]
    features: Any
    terminated: bool
    truncated: bool
    mask: Flags | None
    costs: list[float] | None


class Transition(NamedTuple):
    """One step, with all that is needed to replay it."""

    before: Snapshot
    action: Any
    noise: float
    move: Move
    after: Snapshot


@dataclass
class Writes:
    """What steps have been seen to write to.

    Attributes:
        places: Attributes that they modify in place.
        layouts: Those of the large arrays that they modify.
        outside: Data outside the env, which has no effect on them.
    """

    places: set[Place] = field(default_factory=set)
    layouts: set[Layout] = field(default_factory=set)
    outside: set[str] = field(default_factory=set)

    def update(self, other: "Writes") -> None:
        for name, found in vars(other).items():
            getattr(self, name).update(found)


class Stepper:
    """Copies an env, and steps the copy on our own generators. It belongs in the child process.

    Args:
        whole: Copy the wrappers that change only `reset` or the observation too, and take no small value
            for a constant. Such a copy is slower, but it can be reset and edited.

    Attributes:
        steps: How many it has simulated.
        masked: Whether a step has reported an action mask.
        cost_names: The entries of `info` that a `Move` holds.
    """

    def __init__(
        self,
        env: Env,
        engine: Engine,
        codec: ActionCodec,
        proxies: GeneratorProxies | None = None,
        *,
        whole: bool = False,
    ):
        self.env = env
        self.engine = engine
        self.codec = codec
        self.proxies = proxies or GeneratorProxies()
        self.writes = Writes()
        self._whole = whole
        self.copy_options = CopyOptions(
            engine, self.proxies, Constants(self.writes.layouts), None if whole else self.writes.places
        )
        self.steps = 0
        self.masked = False
        self.cost_names: tuple[str, ...] = (COST,)
        self._version: object = None

    def replicate(self, *, needs_reset: bool = True) -> EnvCopy:
        """A copy of the env as it is now."""
        stack = read_stack(self.env, whole=self._whole or self.engine.whole)
        if needs_reset:
            stack.require_reset(self.engine.is_reset(self.env.unwrapped))
        self._survey(stack.simulated)
        with self.sandbox(0.0, learn=False):
            return EnvCopy(stack, self.copy_options)

    def _survey(self, layers: list[Any]) -> None:
        version = getattr(MIRRORED.get(id(layers[-1])), "version", None)
        if version is not None and version is self._version:
            return
        self._version = version
        self.copy_options.reach = stepping = Reach(layers)
        self.copy_options.sentinels = Outside(stepping).instances
        self._outside = Outside(Reach(layers, (*STEPPING, "reset")))
        self._loaders = Loaders(stepping)
        self.proxies.aliases = self._outside.functions
        PATCHES.redirect(self.proxies.aliases)
        # A space makes its generator when it is first asked for it.
        self.proxies.borrow([*self._outside.generators, *(space.np_random for space in self._outside.spaces)])

    def has_new_surroundings(self) -> bool:
        """Whether, since the last call, the user has changed data outside the env that steps may read."""
        if (mirrored := MIRRORED.get(id(self.env.unwrapped))) is None or not mirrored.changed:
            return False
        changed = mirrored.changed
        mirrored.changed = {}
        return bool(changed.keys() - self._outside.only_written(self.writes.outside))

    def rewritten(self, snapshot: Snapshot, rewrite: Callable[[list[Any]], object]) -> EnvCopy:
        """A copy of `snapshot` that shares nothing with it, changed by `rewrite(layers)`. Needs `sandbox`."""
        snapshot.env_copy.load(snapshot)
        layers = snapshot.env_copy.layers
        return EnvCopy(Stack(layers, layers, []), self.copy_options, rewrite)

    @contextmanager
    def sandbox(self, noise: float, *, learn: bool = True) -> Iterator[set[str]]:
        """Run the env's code inside this. Afterwards, the set names what it wrote outside, which is undone.

        Raises `StaleRoot` if it may have tried to write to a large array that was taken for a constant.
        """
        written = set[str]()
        restored = self._outside.restored(written, self.writes.layouts) if PROCESS.is_child else nullcontext()
        try:
            with (
                self.proxies.batch(noise, learn=learn),
                restored,
                self._loaders.applied(self.proxies.aliases),
            ):
                yield written
        except Exception as error:
            if not self.may_be_locked_out(error):
                raise
            # The smallest is unlocked, since data are larger than state. Any other error will come again.
            self.writes.layouts.add(layout_of(min(self._locked(), key=lambda each: each.nbytes)))
            raise StaleRoot("a step may have written to a large array, taken for a constant") from None

    def _locked(self) -> list[Any]:
        outside = [large for _, large in self._outside.large if PROCESS.is_child]
        arrays = [*self.copy_options.constants.arrays.values(), *outside]
        return [each for each in arrays if layout_of(each) not in self.writes.layouts]

    def may_be_locked_out(self, error: BaseException) -> bool:
        """Whether `error` may come from a write to one of the large arrays that we have made read-only."""
        return isinstance(error.__cause__ or error, LOCKED_ERRORS) and bool(self._locked())

    def run(self, jobs: Sequence[Job]) -> list[tuple[Move, Snapshot]]:
        """Each job's move and the state that it reached. Raises `StaleRoot` if `writes` has had to grow."""
        with self.sandbox(jobs[0][2][0] if jobs else 0.0) as written:
            results = [(self.play(*job), job[0].env_copy.save()) for job in jobs]
        env_copies = {snapshot.env_copy for snapshot, _, _ in jobs}
        if changed := [place for env_copy in env_copies for place in env_copy.changed_constants()]:
            self.writes.places.update(changed)
            raise StaleRoot(f"a step has changed {changed[0][1]!r}, taken for a constant")
        if CLOSURE not in self.writes.outside and any(env_copy.changed_closures() for env_copy in env_copies):
            written.add(CLOSURE)
        if names := written - self.writes.outside:
            self._require_no_effect(jobs, names)
            self.writes.outside |= names
            raise StaleRoot(f"a step has changed {', '.join(sorted(names))}")
        return results

    def _require_no_effect(self, jobs: Sequence[Job], names: set[str]) -> None:
        """Repeat the first job that writes to `names`, without undoing that. Its result must not vary."""
        for job in jobs:
            env_copy = job[0].env_copy
            env_copy.forget_closures()
            with self.sandbox(job[2][0]) as written:
                first = copy.deepcopy(self.replay(*job))
            if not (names & written or (CLOSURE in names and env_copy.changed_closures())):
                continue
            with self.sandbox(job[2][0]):
                for _ in range(REPEATS):
                    if first_difference(first, self.replay(*job), "") is not None:
                        raise SimulatorError(f"a restored copy of the env does not replay. {blame(names)}")
            return
        if CLOSURE in names:
            # It cannot be undone, so a step that changed it once and for all would leave no trace.
            raise SimulatorError(f"a restored copy of the env may not replay. {blame(names)}")

    def replay(self, snapshot: Snapshot, actions: Sequence[Any], noise: Sequence[float]) -> Move:
        """As `play`, for actions that are needed again: an env may change the one that it is given."""
        return self.play(snapshot, copy.deepcopy(actions), noise)

    def play(self, snapshot: Snapshot, actions: Sequence[Any], noise: Sequence[float]) -> Move:
        """Restore `snapshot` and take `actions`, stopping at an ending or a mask. Needs `sandbox`."""
        env_copy = snapshot.env_copy
        if env_copy.hooked is None:
            env_copy.load(snapshot)
        else:
            # `set_state` may restore the real env's generator, which must not be drawn from.
            with self.proxies.overwritten():
                env_copy.load(snapshot)
        if env_copy.surroundings is None:
            return self.go_on(env_copy, actions, noise)
        try:
            with env_copy.surroundings():
                return self.go_on(env_copy, actions, noise)
        except SimulatorError as error:
            if self.may_be_locked_out(error):
                raise
            # A particle is a guess, and may be one that the env's code cannot step. It then earns no more.
            return Move([0.0], snapshot.view, True, False, None, None)

    def go_on(self, env_copy: EnvCopy, actions: Sequence[Any], noise: Sequence[float]) -> Move:
        """As `play`, from wherever `env_copy` stands."""
        proxies = self.proxies
        codec = self.codec
        source = env_copy.mask_source
        rewards = []
        mask = None
        for action, draw in zip(actions, noise, strict=True):
            proxies.roll(draw)
            observation, reward, terminated, truncated, info = self.step(env_copy, action)
            rewards.append(reward)
            if terminated or truncated:
                break
            if info or source or type(observation) is dict or self.masked:
                mask = read_mask(codec, observation, info, source)
                if mask is not None:
                    self.masked = True
                    terminated = not codec.has_action(mask[None])[0]
                    break
        features = (
            observation if self.engine.shows_observation else self.engine.features(env_copy.base, observation)
        )
        return Move(rewards, features, terminated, truncated, mask, read_costs(info, self.cost_names))

    def step(self, env_copy: EnvCopy, action: Any) -> tuple[Any, float, bool, bool, Info]:
        """One counted step of the copy."""
        self.steps += 1
        PROCESS.note_progress()
        try:
            return step_env(env_copy.layers[0], action)
        except (InterfaceError, SimulatorError) as error:
            raise SimulatorError(str(error)) from None
        except Exception as error:
            raise (NotCopyable if needs_dropped(error) else SimulatorError)(
                f"a copy of the env failed at step({action!r}) with {error!r}{self._where(error)}."
                + self._advice(error)
            ) from error

    def _where(self, error: Exception) -> str:
        """The last call in the env's own code on the way to `error`."""
        frames = [
            (frame, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if self.copy_options.reach.follows(name := frame.f_globals.get("__name__"))
            and package_of(name) != "stepswarm"
        ]
        last = traceback.StackSummary.extract(iter(frames[-1:]))
        return "".join(f", in {each.filename}, line {each.lineno}: {each.line}".rstrip(": ") for each in last)

    def _advice(self, error: Exception) -> str:
        if isinstance(error, PermissionError) and error.filename:
            return f" It was refused the file {error.filename}.{NO_WRITES}"
        # A library reports the kernel's refusal as an error of the system's, or of its own.
        if PROCESS.is_child and (
            isinstance(error, (OSError, RuntimeError)) or type(error).__module__ != "builtins"
        ):
            return NO_WRITES
        if needs_dropped(error):
            return ' A copy holds no surfaces or fonts. On Linux, simulator="fork" keeps them.'
        if isinstance(error, AttributeError):
            return " Check that env.reset() has been called."
        if self.codec.n_choices and not self.masked:
            return " If the env has action masks in its info, call act(obs, info)."
        return ""

    def root_mask(self, env_copy: EnvCopy, observation: Any, info: Info | None) -> Flags | None:
        """The mask of the state that `env_copy` was made in."""
        mask = read_mask(self.codec, observation, info, None)
        if mask is None and self.codec.n_choices and (info is None or env_copy.mask_source is not None):
            with self.sandbox(0.0, learn=False):
                env_copy.load(env_copy.root)
                source = env_copy.mask_source or (lambda: self.engine.action_mask(env_copy.base))
                mask = read_mask(self.codec, None, None, source)
        return mask


def blame(names: set[str]) -> str:
    return (
        f"Its steps change {', '.join(sorted(names))}, which a copy shares with the real env or with other "
        "copies (yours is unharmed). Keep all state in the env's own attributes, and not in closures."
    )


def until_fresh(attempt: Callable[[], Result]) -> Result:
    """The result of the first `attempt()` that the simulator does not have to abandon."""
    while True:
        try:
            return attempt()
        except StaleRoot:
            continue
