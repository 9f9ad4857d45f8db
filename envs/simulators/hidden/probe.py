"""A private copy of an env to experiment on: it can be reset, edited and stepped, with all its wrappers."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.conventions import read_mask, read_reset
from stepswarm.envs.inspection.reach import MISSING, Binding, Reach, module_of
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.copy.process import PROCESS
from stepswarm.envs.simulators.copy.replica import Snapshot
from stepswarm.envs.simulators.copy.stepper import Stepper
from stepswarm.envs.simulators.copy.verification import random_action
from stepswarm.envs.simulators.hidden import fields
from stepswarm.envs.simulators.hidden.codes import Codes
from stepswarm.envs.simulators.hidden.fields import Path, Table
from stepswarm.envs.simulators.hidden.tape import PATCHES, Site, Tape, TapedDice
from stepswarm.planner.support.arrays import Flags, Floats

FIRST_SEED = 1_000_003  # Far from those that users give, or a reset here could repeat the real one.
LASTING_TRIES = 4
Tables = dict[Path, Table]


class Moment(NamedTuple):
    """A state of the copy, and what the reset or step that led to it gave.

    Attributes:
        shown: The observation, and then the info, as numbers.
        n_observed: How many of those are the observation's.
    """

    snapshot: Snapshot
    shown: Floats
    n_observed: int = 0
    observation: Any = None
    mask: Flags | None = None
    reward: float = 0.0
    ended: bool = False

    def effect(self, other: "Moment | None") -> Floats:
        """How far each number that `other` shows is from ours. None stands for a step that failed."""
        if other is not None and other.shown.shape == self.shown.shape:
            return np.abs(other.shown - self.shown)
        gaps, count = np.full(self.shown.shape, np.inf), self.n_observed
        # An info of another length, as with a text in it, says nothing of the observation.
        if other is not None and other.n_observed == count:
            gaps[:count] = np.abs(other.shown[:count] - self.shown[:count])
        return gaps

    def is_like(self, other: "Moment | None") -> bool:
        return other is not None and other[-2:] == self[-2:] and np.array_equal(other.shown, self.shown)


class Step(NamedTuple):
    """One step of the copy, with all that is needed to repeat it."""

    before: Moment
    action: Any
    noise: float
    after: Moment


class Probe:
    """Experiments need `with probe.working()`. Their steps are counted in `stepper.steps`.

    Attributes:
        replica: The copy, whose root is the real env as of the last `refresh`.
    """

    def __init__(self, main: Stepper) -> None:
        self.stepper = Stepper(main.env, main.engine.for_resets(), main.codec, TapedDice(), whole=True)
        self.stepper.recipe.conceals = False
        self._constant_sites: set[Site] = set()
        self._reset_keywords: dict[str, Any] = {}
        self._codes = Codes()

    def refresh(self, *, needs_reset: bool = True) -> None:
        self.replica = self.stepper.replicate(needs_reset=needs_reset)
        self._positions = positions_of(self.stepper.env, whole=True)
        reach = self.stepper.recipe.reach
        outside = [each for each in reach.bindings if not _is_output(each, reach)]
        self._outside = {
            str(each): each for each in outside if each.get() is not MISSING and _is_data(each.get())
        }

    @contextmanager
    def working(self) -> Iterator[None]:
        with self.stepper.sandbox(0.0, learn=False):
            yield

    def roots(self, snapshot: Snapshot | None = None) -> dict[Any, Any]:
        """What paths start from, in `snapshot` or else as the copy stands."""
        replica = self.replica if snapshot is None else snapshot.replica
        if snapshot is not None:
            replica.load(snapshot)
        held = replica.engine.parameters(replica.base)
        if replica.hooked is not None and replica.engine.attributes:
            held = {"get_state()": replica.hooked.get_state()}
        return {
            **dict(zip(self._positions, replica.layers, strict=True)),
            **self._outside,
            type(replica.base).__name__: held,
        }

    def paths(self, snapshot: Snapshot, *, unread: bool = False) -> list[Path]:
        """The fields of `snapshot` that a step may read; with `unread`, all."""
        recipe, roots = self.stepper.recipe, self.roots(snapshot)
        found = fields.find_paths(roots, None if unread else recipe.reach, set(map(id, recipe.sentinels)))
        engines = {*recipe.engine.owns(self.replica.base), *recipe.engine.hidden, "_np_random_seed"}
        return [path for path in found if not (path[0] == self._positions[-1] and path[1] in engines)]

    def can_edit(self, path: Path) -> bool:
        return type(path[0]) is int or path[0] in self._outside

    def name(self, path: Path) -> str:
        return fields.name_of(self.roots(), path)

    def read(self, snapshot: Snapshot | None, paths: Iterable[Path]) -> Tables:
        roots, tables = self.roots(snapshot), {}
        for path in paths:
            table = fields.read(fields.get(roots, path), self._code)
            # An engine's arrays, and those outside the env, are not ours to keep.
            is_lent = type(path[0]) is not int and table.values.flags.writeable
            tables[path] = Table(table.values.copy(), table.codes.copy()) if is_lent else table
        return tables

    def _code(self, entry: Any) -> int:
        return self._codes.of(entry, self.replica.digest(entry))

    def calibrate(self) -> None:
        """Find out how `reset` can be called, and which of its generators are seeded alike each time.

        Raises whatever `reset` raises, if it cannot be called at all.
        """
        for self._reset_keywords in ({"seed": 0}, {"seed": 0, "options": {}}, {}):
            tapes = [Tape(number) for number in range(3)]
            try:
                for tape in tapes:
                    self._reset(tape, tape.number)
                break
            except Exception as error:  # The env's own code may raise anything.
                if self.stepper.may_be_locked_out(error) or not self._reset_keywords:
                    raise
        alike = set.intersection(*(set(tape.seeds.items()) for tape in tapes))
        self._constant_sites = {site for site, _ in alike}

    def reset(self, tape: Tape, seed: int | None = None) -> Moment | None:
        """A new episode, or None if `reset` failed. `seed` drives any chance that the tape cannot reach."""
        try:
            return self._reset(tape, tape.number if seed is None else seed)
        except Exception as error:
            if self.stepper.may_be_locked_out(error):
                raise
            return None

    def _reset(self, tape: Tape, seed: int) -> Moment:
        replica, keywords = self.replica, copy.deepcopy(self._reset_keywords)
        PROCESS.note_progress()
        replica.load(replica.root)
        # Out of order, so that a seed which the env keeps is not taken for a clock.
        seed = FIRST_SEED + seed * 2_654_435_761 % 2**30
        self.stepper.dice.roll_all(seed / 2**53)
        tape.constant = self._constant_sites
        with PATCHES.applied(tape, self.stepper.dice.aliases):
            result = replica.layers[0].reset(**keywords | ({"seed": seed} if keywords else {}))
        try:
            observation, info = read_reset(result)
        except TypeError:
            observation, info = result, {}
        return self._moment(replica, observation, info)

    def step(
        self, start: Moment, action: Any, noise: float, edits: Mapping[Path, Any] | None = None
    ) -> Moment | None:
        """A step from `start`, with other entries in some fields; or None if the step failed.

        An edit that is not an array is put in the field's place as it is.
        """
        replica, undone = start.snapshot.replica, dict[Path, Any]()
        roots = self.roots(start.snapshot)
        try:
            for path, entries in (edits or {}).items():
                value = fields.get(roots, path)
                undone |= {path: value} if fields.is_shared(roots, path) else {}
                fields.put(
                    roots,
                    path,
                    fields.rebuild(value, entries) if isinstance(entries, np.ndarray) else entries,
                )
            self.stepper.dice.roll_all(noise)
            observation, reward, terminated, truncated, info = self.stepper.step(
                replica, copy.deepcopy(action)
            )
            return self._moment(replica, observation, info, reward, terminated or truncated)
        except Exception as error:
            if not edits and self.stepper.may_be_locked_out(error):
                raise
            return None
        finally:
            for path, value in undone.items():
                fields.put(roots, path, value)

    def _moment(
        self, replica: Any, observation: Any, info: Any, reward: float = 0.0, ended: bool = False
    ) -> Moment:
        codec, observed = self.stepper.codec, fields.flatten(observation)
        mask = None if ended else read_mask(codec, observation, info, replica.mask_source)
        ended = ended or (mask is not None and not codec.has_action(mask[None])[0])
        shown = np.concatenate([observed, fields.flatten(info)])
        return Moment(replica.save(), shown, len(observed), observation, mask, reward, ended)

    def roll_out(self, start: Moment, n_steps: int, seed: int, noise_seed: int = 0) -> list[Step]:
        """Up to `n_steps` random steps, which end the episode only if other actions would too."""
        rng, steps = np.random.default_rng(seed), list[Step]()
        for noise in np.random.default_rng([noise_seed, 1]).random(n_steps).tolist():
            for _ in range(LASTING_TRIES):
                action = random_action(self.stepper.codec, start.mask, start.observation, rng)
                if (after := self.step(start, action, noise)) is not None and not after.ended:
                    break
            if after is not None:
                steps.append(Step(start, action, noise, after))
            if after is None or after.ended:
                break
            start = after
        return steps


def _is_output(binding: Binding, reach: Reach) -> bool:
    """Whether `binding` holds a library's object that steps only report to."""
    return reach.only_tells(binding.name) and not reach.follows(module_of(binding.get()))


def _is_data(value: Any) -> bool:
    return not (callable(value) or hasattr(type(value), "__get__"))


def positions_of(env: Any, *, whole: bool) -> list[int]:
    """Where each simulated layer stands in the whole stack."""
    stack = read_stack(env, whole=whole)
    simulated = set(map(id, stack.simulated))
    return [position for position, layer in enumerate(stack.layers) if id(layer) in simulated]
