"""Which entries of the secrets an episode has shown so far.

A step is repeated with other values in the entries that are still unknown. One that changes the outcome has
been used. It has been shown if some number of the observation or the info follows it, and nothing else that
is unknown. All other entries stay secret, so a mistake here costs play, and leaks nothing.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stepswarm.envs.simulators.hidden.fields import Table
from stepswarm.envs.simulators.hidden.laws import Law, Secret
from stepswarm.envs.simulators.hidden.probe import Moment, Probe, Step
from stepswarm.envs.simulators.hidden.resets import FAINT, sorted_rows
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.errors import UserTypeError

TRACKED = (Law.SEPARATE, Law.WALK, Law.SHUFFLED, Law.WHOLE)
FEW_ENTRIES = 8  # In a field this small, an entry counts as used as soon as a step reads it.
MOST_USED = 512  # Entries in one step. If it uses more, none of the rest counts as shown.


class Unreadable:
    """A value that raises at any use."""

    def __getattr__(self, name: str) -> Any:
        raise UserTypeError("it was read")

    def __eq__(self, other: object) -> bool:
        raise UserTypeError("it was read")

    def __bool__(self) -> bool:
        raise UserTypeError("it was read")

    __hash__ = None  # type: ignore[assignment]

    def __reduce__(self) -> Any:
        return Unreadable, ()


class Knowledge:
    """One secret in one episode.

    Attributes:
        table: Its real entries, as last read.
        known, used: Those that have been shown; and those that a step has used without showing them.
        problem: Why the unknown entries can no longer be drawn anew soundly, or None.
    """

    def __init__(self, secret: Secret, table: Table) -> None:
        self.secret, self.table, self.start = secret, table, table
        revealed = (
            secret.revealed
            if secret.revealed.shape[1:] == table.codes.shape[1:]
            else np.zeros(table.codes.shape, np.bool_)
        )
        self.known: Flags = secret.fitted(revealed, len(table.codes), secret.law is Law.SHUFFLED).copy()
        self.used = np.zeros_like(self.known)
        self.problem: str | None = None
        self._last, self._stride = np.zeros(0, dtype=np.int64), 0

    def progress(self) -> dict[str, Any]:
        """The attributes that the episode has changed, apart from the real entries."""
        names = ("known", "used", "problem", "_last", "_stride", *["start"] * (self.secret.law is Law.PHASE))
        return {name: getattr(self, name) for name in names}

    def move_to(self, table: Table, rewritten: Flags | None = None) -> None:
        """Follow the field to a later state. Entries that a step has `rewritten` are state, and so known."""
        length, secret = len(table.codes), self.secret
        is_whole = secret.law is Law.SHUFFLED and table.codes.shape == self.known.shape and length > 1
        if (
            table.codes.shape[1:] != self.known.shape[1:]
            or length > 2 * len(self.known) + FEW_ENTRIES
            or (
                is_whole
                and self.table.differs(table).mean() >= 0.5
                and sorted_rows([self.table]) == sorted_rows([table])
            )
        ):
            self.known = self.used = np.zeros(table.codes.shape, dtype=np.bool_)  # As when a deck is renewed.
        self.known = secret.fitted(self.known, length, len(secret.revealed) <= FEW_ENTRIES).copy()
        self.used = secret.fitted(self.used, length).copy()
        if rewritten is not None and rewritten.shape == self.known.shape and rewritten.mean() < 0.5:
            self.known |= rewritten & self.table.differs(table)
        self.table = table

    def uses(self, probe: Probe, step: Step) -> dict[int, list[Floats]]:
        """By flat index, the unknown entries that `step` uses, with their effects on what it shows."""
        unknown = np.flatnonzero(~self.known)
        others = self.secret.alternatives(self.table) if self.known.size else []
        guess = np.intersect1d(self._last + self._stride, unknown)
        waiting, found = [np.setdiff1d(unknown, guess), guess], dict[int, list[Floats]]()
        while waiting:
            entries = waiting.pop()
            trials = self.trials(probe, step, entries, others)
            if len(entries) == 1:
                # Equal alternatives would pass for a number that does not tell them apart.
                distinct = {repr(other.flat[entries[0]]): other for other in others}
                outcomes = list(self.trials(probe, step, entries, list(distinct.values())))
                if not all(map(step.after.is_like, outcomes)):
                    found[int(entries[0])] = _gaps(step.after, outcomes)
            elif len(entries) and not all(step.after.is_like(next(trials, step.after)) for _ in range(2)):
                if len(found) >= MOST_USED:
                    found |= {entry: [np.zeros_like(step.after.shown)] for entry in entries.tolist()}
                else:
                    waiting += np.array_split(entries, 2)[::-1]
        for entry in unknown.tolist() if self.known.size <= FEW_ENTRIES else ():
            if entry not in found and self._is_read(probe, step, entry):
                found[entry] = [np.zeros_like(step.after.shown)]
        latest = np.array(sorted(found), dtype=np.int64)
        self._stride = int(latest[0] - self._last[0]) if len(latest) and len(self._last) else self._stride
        self._last = latest if len(latest) else self._last + self._stride
        return found

    def trials(
        self, probe: Probe, step: Step, entries: Integers, others: list[Any]
    ) -> Iterator[Moment | None]:
        """`step` again, with `entries` taken from each of `others` in turn."""
        for other in others:
            values = self.table.values.astype(np.result_type(self.table.values, other), order="C")
            values.flat[entries] = other.flat[entries]
            yield probe.step(step.before, step.action, step.noise, dict.fromkeys(self.secret.paths, values))

    def _is_read(self, probe: Probe, step: Step, entry: int) -> bool:
        unreadable = np.full(self.known.shape, None)
        unreadable.flat[entry] = Unreadable()
        edit = (
            Unreadable()
            if self.known.size == 1
            else np.where(
                np.arange(unreadable.size).reshape(unreadable.shape) == entry, unreadable, self.table.values
            )
        )
        return not step.after.is_like(
            probe.step(step.before, step.action, step.noise, dict.fromkeys(self.secret.paths, edit))
        )


def _gaps(base: Moment, outcomes: list[Moment | None]) -> list[Floats]:
    """How far apart each two of these put each number that is shown. A failed step shows nothing."""
    moments = [base, *outcomes]
    gaps = [
        first.effect(second)
        for index, first in enumerate(moments)
        if first is not None and first.shown.shape == base.shown.shape
        for second in moments[index + 1 :]
    ]
    return [np.where(np.isfinite(gap), gap, 0) for gap in gaps]


def learn(probe: Probe, episode: list[Knowledge], step: Step, observed: Floats | None = None) -> None:
    """Mark what `step` shows and uses. If it stands for a real step, that one `observed` these numbers."""
    episode = [each for each in episode if each.secret.law in TRACKED]
    uses = [
        (each, entry, np.array(gaps)) for each in episode for entry, gaps in each.uses(probe, step).items()
    ]
    if not uses:
        return
    after = step.after
    noises = (probe.step(step.before, step.action, (step.noise + shift) % 1) for shift in (0.37, 0.71))
    noise = np.max([after.effect(other) for other in noises], axis=0)
    blur = noise + sum(gaps.max(axis=0) for _, _, gaps in uses)
    errors = np.zeros_like(after.shown)
    if observed is not None:
        errors[: after.n_observed] = (
            np.abs(observed - after.shown[: after.n_observed])
            if len(observed) == after.n_observed
            else np.inf
        )
    # The user may have played another action, or set the state.
    is_as_foreseen = bool((errors[noise == 0] == 0).all())
    for knowledge, entry, gaps in uses:
        size, is_observed = gaps.max(axis=0), np.arange(len(blur)) < after.n_observed
        clear = (
            (size > 0)
            & (blur - size <= FAINT * size / 2)
            & (errors <= 3 * noise)
            & (is_observed | is_as_foreseen)
        )
        if (gaps[:, clear] > 0).any(axis=1).all():
            knowledge.known.flat[entry] = True
        elif is_as_foreseen and not after.ended:
            if knowledge.used.flat[entry]:
                knowledge.problem = "steps use it again and again without showing it"
            knowledge.used.flat[entry] = True
    for knowledge in episode if not after.ended else ():
        if _is_entangled(knowledge, episode):
            knowledge.problem = (
                knowledge.problem or "what steps have used of it tells something about the rest"
            )


def _is_entangled(knowledge: Knowledge, episode: list[Knowledge]) -> bool:
    secret, known = knowledge.secret, knowledge.known
    guessed = knowledge.used & ~known
    if secret.law is Law.WHOLE:
        return bool((guessed.any() or known.any()) and not known.all() and known.size > FEW_ENTRIES)
    if secret.law is Law.SHUFFLED:
        rows = (len(known), -1)
        return bool(
            known.size and (guessed.reshape(rows).any(axis=1) & known.reshape(rows).any(axis=1)).any()
        )
    is_hinted = any(
        other is not knowledge and other.secret.sites & secret.sites and other.known.any()
        for other in episode
    )
    return bool(guessed.any() and (secret.law is Law.WALK or is_hinted))
