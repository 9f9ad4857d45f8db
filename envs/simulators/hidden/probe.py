"""A private model of an env to experiment on: it can be reset, edited and stepped."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.reach import ATOMS
from stepswarm.envs.simulators.base import Resample
from stepswarm.envs.simulators.copy.verification import random_action
from stepswarm.envs.simulators.hidden import contents
from stepswarm.envs.simulators.hidden.codes import stable_hash
from stepswarm.envs.simulators.hidden.contents import Table
from stepswarm.envs.simulators.hidden.fields import Path
from stepswarm.envs.simulators.hidden.random_trace import RandomTrace
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Flags, Floats

Values = Mapping[Path, Any]
Tables = dict[Path, Table]
Shown = dict[str, Floats]  # What a reset or a step has shown, as numbers: by the names below, and `info`'s.
OBSERVATION, MASK, REWARD = "the observation", "the mask", "the reward"
ESSENTIAL = (OBSERVATION, MASK, REWARD)  # A particle must explain these. `info` may hold anything.
LARGE = 2**16  # A whole number above this that jumps about, whatever the actions, is a generator's state.
MOST_MARKED = 32  # Moments in which a field is compared, unless it is one number or a small array.
SMALL_ARRAY = 256
LASTING_TRIES = 4  # Random actions that are tried at each step of a rollout, for one that does not end it.


class Moment(NamedTuple):
    """A state of the model, and what the reset or step that led to it gave."""

    snapshot: Any
    shown: Shown
    observation: Any = None
    mask: Flags | None = None
    reward: float = 0.0
    ended: bool = False

    @property
    def with_reward(self) -> Shown:
        return self.shown | {REWARD: np.array([self.reward])}

    def is_like(self, other: "Moment | None") -> bool:
        """Whether `other` gave the same, but for rounding and `info`. None stands for a step that failed."""
        if other is None or other.ended != self.ended:
            return False
        first, second = stack([self.with_reward, other.with_reward], ESSENTIAL)
        return bool((abs(first - second) <= 1e-7 * abs(first)).all())


class Step(NamedTuple):
    """One step of the model, with all that is needed to repeat it."""

    before: Moment
    action: Any
    noise: float
    after: Moment


def shown_by(observation: Any, info: Any) -> Shown:
    """Either may be None."""
    shown = {} if observation is None else {OBSERVATION: contents.flatten(observation)}
    if isinstance(info, Mapping):
        for key, value in info.items():
            with suppress(Exception):  # It may hold anything.
                shown[f"info {key}"] = contents.flatten(value)
    return shown


def stack(all_shown: Sequence[Shown], names: Iterable[str] | None = None) -> Floats:
    """(showings, numbers) of the parts with these `names`. One that varies in length counts as one number."""
    columns = [np.zeros((len(all_shown), 0))]
    for name in dict.fromkeys(name for shown in all_shown for name in shown) if names is None else names:
        parts = [shown.get(name, np.zeros(0)) for shown in all_shown]
        if len(set(map(len, parts))) > 1:
            parts = [np.array([float(stable_hash(part.tobytes()))]) for part in parts]
        columns.append(np.array(parts))
    return np.concatenate(columns, axis=1)


class Probe(ABC):
    """All experiments need `with probe.working()`.

    Attributes:
        now: The real env as of the last `refresh`, with nothing shown.
        can_vary: False for an emulator, or another engine that cannot be reset.
        loads_files: Whether a step has loaded a table from a file.
        has_large_integers: Whether a state with a whole number above `LARGE` has been seen.
        has_engine: Whether a physics engine or a handle holds some of the state, beyond our reach.
        resample: The user's function, or None.
        granted: Fields that the user has granted. Each moment shows them.
        read_constructors: The classes whose constructors may have drawn something that cannot be drawn anew.
    """

    now: Moment
    can_vary = True
    loads_files = False
    has_large_integers = False
    has_engine = False
    resample: Resample | None = None

    def __init__(self, codec: ActionCodec) -> None:
        self.codec = codec
        self.granted: list[Path] = []
        self.read_constructors: list[str] = []

    @property
    @abstractmethod
    def steps(self) -> int:
        """Those simulated so far."""

    @property
    @abstractmethod
    def is_random(self) -> bool:
        """Whether a step has been seen to draw."""

    @abstractmethod
    def refresh(self) -> None:
        """Read the real env."""

    def working(self) -> AbstractContextManager[object]:
        return nullcontext()

    def calibrate(self) -> bool:
        """Prepare for `reset`. Returns False if that cannot be called, and draws nothing."""
        return True

    def examine_constructors(self) -> None:
        """From now on, have each `reset` first draw anew whatever the constructors have drawn at random."""
        return

    def is_constructed(self, path: Path) -> bool:
        """Whether a constructor draws this field."""
        return False

    @abstractmethod
    def paths(self, snapshot: Any) -> list[Path]:
        """The fields of `snapshot` that a step may read, and that can be edited."""

    @abstractmethod
    def name(self, path: Path) -> str:
        """The field as a user would write it."""

    @abstractmethod
    def values(self, snapshot: Any, paths: Iterable[Path]) -> list[Any]:
        """What the fields hold. The caller must not change them."""

    @abstractmethod
    def sources(self) -> list[str]:
        """The files that hold the env's code."""

    @abstractmethod
    def reset(
        self, seed: int, edits: Values | None = None, trace: RandomTrace | None = None
    ) -> Moment | None:
        """A new episode of the env as edited; or None if that failed. `seed` drives what `trace` does not."""

    @abstractmethod
    def step(
        self,
        start: Moment,
        action: Any,
        noise: float,
        edits: Values | None = None,
        trace: RandomTrace | None = None,
    ) -> Moment | None:
        """A step from `start` as edited; or None if it failed. `noise` drives what `trace` does not."""

    @abstractmethod
    def replay(self, start: Moment, action: Any, generator: Any) -> Moment | None:
        """As `step`, on the draws that the real env's `generator` made; or None if those are unknown."""

    @abstractmethod
    def is_same(self, first: Moment, second: Moment) -> bool:
        """Whether two moments have the same state."""

    def rewritten(self, start: Moment, rng: np.random.Generator) -> Moment:
        """`start`, after the user's `resample`, if there is one."""
        return start

    def mentions(self, name: str) -> bool:
        """Whether the env has, or its code names, an attribute of this name that may be no field."""
        return False

    def mark(self, value: Any) -> Hashable:
        """Equal for equal values."""
        return np.asarray(value).tobytes()

    def code(self, entry: Any) -> int:
        """A number that stands for an entry which is not one."""
        return stable_hash(entry)

    def table(self, value: Any) -> Table:
        return contents.read(value, self.code)

    def differing(self, moments: Sequence[Moment], paths: Iterable[Path]) -> list[Path]:
        """Those of `paths` that are not the same in all of `moments`."""
        paths = list(paths)
        distinct = {id(moment): moment for moment in moments}.values()
        columns = zip(*(self.values(moment.snapshot, paths) for moment in distinct), strict=True)
        return [path for path, column in zip(paths, columns, strict=False) if self._differ(column)]

    def _differ(self, values: Sequence[Any]) -> bool:
        first = values[0]
        if type(first) in ATOMS:
            return any(
                type(each) not in ATOMS or (each != first and (each == each or first == first))
                for each in values
            )
        is_small = type(first) is np.ndarray and first.size <= SMALL_ARRAY
        others = [
            each for each in values[:: 1 if is_small else 1 + len(values) // MOST_MARKED] if each is not first
        ]
        mark = self.mark(first) if others else None
        return any(self.mark(each) != mark for each in others)

    def read(self, snapshot: Any, paths: Iterable[Path]) -> Tables:
        paths = list(paths)
        return dict(zip(paths, map(self.table, self.values(snapshot, paths)), strict=True))

    def with_granted(self, snapshot: Any, shown: Shown) -> Shown:
        values = self.values(snapshot, self.granted) if self.granted else []
        return shown | {
            repr(path): contents.flatten(each) for path, each in zip(self.granted, values, strict=True)
        }

    def is_affected(self, steps: Sequence[Step], edits: Values) -> bool:
        """Whether `edits`, made before the first of `steps`, change any of them. They follow each other."""
        moment: Any = steps[0].before
        for step in steps:
            moment = self.step(moment, step.action, step.noise, edits if step is steps[0] else None)
            if not step.after.is_like(moment):
                return True
        return False

    def roll_out(self, start: Moment, n_steps: int, seed: int, noise_seed: int = 0) -> list[Step]:
        """Up to `n_steps` random steps, which end the episode only if other actions would too.

        `seed` chooses the actions, and `noise_seed` the draws.
        """
        rng = np.random.default_rng(seed)
        steps: list[Step] = []
        for noise in np.random.default_rng([noise_seed, 1]).random(n_steps).tolist():
            for _ in range(LASTING_TRIES):
                action = random_action(self.codec, start.mask, start.observation, rng)
                if (after := self.step(start, action, noise)) is not None and not after.ended:
                    break
            if after is not None:
                steps.append(Step(start, action, noise, after))
            if after is None or after.ended:
                break
            start = after
        return steps
