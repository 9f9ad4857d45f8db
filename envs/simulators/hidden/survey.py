"""Finding an env's secrets, and which of them can be drawn anew."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepswarm.envs.inspection.reach import attributes_of
from stepswarm.envs.simulators.base import Resample
from stepswarm.envs.simulators.hidden.fields import Path, Table
from stepswarm.envs.simulators.hidden.knowledge import FEW_ENTRIES, TRACKED, Knowledge, Unreadable, learn
from stepswarm.envs.simulators.hidden.laws import Law, Secret, find_law, keeps_its_items
from stepswarm.envs.simulators.hidden.probe import Moment, Probe, Step, Tables
from stepswarm.envs.simulators.hidden.resets import Experiment, Starts
from stepswarm.envs.simulators.hidden.series import end_taken, find_series
from stepswarm.envs.simulators.hidden.tape import SHUFFLE, Site

N_STEPS, N_TAPES, N_RESAMPLES = 8, 3, 8
LARGE = 2**16  # A whole number above this that jumps about, whatever the actions, is a generator's state.
DRAWN = "is drawn by reset() and not shown"
RECORDED = "is a recorded series, which the observation reveals one entry at a time"


@dataclass
class Findings:
    """What a survey found.

    Attributes:
        secrets: Those that can be drawn anew.
        problems: By name, why each other one cannot.
        resampled: The names of those that the user's `resample` rewrites.
        pins: By site, the field that holds its draws. They are shown, and the secrets may depend on them.
        is_spent: Whether no step needs an entry that an earlier one used, so that states can be pooled.
    """

    secrets: list[Secret] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    resampled: list[str] = field(default_factory=list)
    pins: dict[Site, Path] = field(default_factory=dict)
    is_spent: bool = True


class Survey:
    """Examines the env of a probe that has been calibrated, or else whose `reset` draws nothing.

    Args:
        resample: The user's, and the position of the layer that it is to be given.
        has_large_integers: Whether a state with a whole number above `LARGE` has been seen.
    """

    def __init__(self, probe: Probe, resample: tuple[Resample, int] | None, has_large_integers: bool) -> None:
        self._probe, self._resample, self._has_large_integers = probe, resample, has_large_integers
        self.findings = Findings()
        self._problems: dict[Path, str] = {}

    def run(self, root: Moment | None) -> Findings:
        """`root` is where to start, for an env that cannot be reset."""
        probe, findings = self._probe, self.findings
        if root is None:
            self._starts = starts = Starts(probe)
            self._moments = starts.moments
            paths = [path for path in starts.paths if path not in starts.repeated]
        else:
            self._moments, paths = [root], probe.paths(root.snapshot)
        self._runs: dict[int, list[Step]] = {}
        findings.secrets += self._seeds(paths)
        if root is None and self._starts.drawn:
            self._sort_draws()
        taken = {*self._problems, *(path for secret in findings.secrets for path in secret.paths)}
        rest = [path for path in paths if path not in taken]
        self._problems |= dict.fromkeys(
            find_series(probe, self._moments, rest, bool(findings.secrets)), RECORDED
        )

        rewritten = self._resampled([*self._problems, *(secret.paths[0] for secret in findings.secrets)])
        findings.resampled = list(map(probe.name, rewritten))
        findings.secrets = [secret for secret in findings.secrets if secret.paths[0] not in rewritten]
        self._rehearse()
        findings.problems = {
            probe.name(path): why for path, why in self._problems.items() if path not in rewritten
        }
        return findings

    def _run(self, number: int) -> list[Step]:
        """A rollout from the first start. All have the same noise."""
        if number not in self._runs:
            self._runs[number] = self._probe.roll_out(self._moments[0], N_STEPS, seed=number)
        return self._runs[number]

    def _history(self, path: Path, number: int = 0) -> list[Table]:
        moments = [self._moments[0], *(step.after for step in self._run(number))]
        return [self._probe.read(moment.snapshot, [path])[path] for moment in moments]

    def _ignores_actions(self, path: Path) -> bool:
        pairs = zip(self._history(path), self._history(path, 1), strict=False)
        return not any(first.differs(second).any() for first, second in pairs)

    def _seeds(self, paths: Iterable[Path]) -> list[Secret]:
        """The states of generators that are plain numbers, as JAX's keys are."""
        tables = self._probe.read(self._moments[0].snapshot, (path for path in paths if type(path[0]) is int))
        seeds = []
        for path, table in tables.items():
            if table.values.dtype.kind not in "iu" or not 0 < table.codes.size <= 4:
                continue
            if not (self._has_large_integers or table.values.dtype == np.uint32 or table.codes.max() > LARGE):
                continue
            history = [each.codes.astype(float).max(initial=0) for each in self._history(path)]
            jumps = np.diff(history)
            if (
                max(history) > LARGE
                and jumps.all()
                and jumps.min(initial=0) < 0 < jumps.max(initial=0)
                and self._ignores_actions(path)
            ):
                pool = np.array([1, int(max(history))], dtype=table.values.dtype)
                seeds.append(
                    Secret(
                        [path],
                        self._probe.name(path),
                        Law.SEED,
                        Table(pool, pool),
                        np.zeros(table.codes.shape, np.bool_),
                    )
                )
        return seeds

    def _sort_draws(self) -> None:
        probe, starts, findings = self._probe, self._starts, self.findings
        experiments = [Experiment(probe, starts, number) for number in range(N_TAPES)]
        first, seeds = experiments[0], {secret.paths[0] for secret in findings.secrets}

        def is_hidden(path: Path) -> bool:
            is_unseen = not any(each.revealed[path].any() for each in experiments)
            return is_unseen or any(each.hidden[path].any() or path in each.untraced for each in experiments)

        hidden = [path for path in starts.drawn if is_hidden(path) and path not in seeds]
        if not (hidden or first.blurred(())):
            return
        moving = {path for path in starts.drawn if _is_rewritten(self._history(path))}
        glimpsed = first.blurred(moving).union(*(each.glimpsed for each in experiments))
        for path in hidden:
            # Which entries show must not depend on the episode, as it does for a local view of a map.
            if len({tuple(np.flatnonzero(each.revealed[path])) for each in experiments}) > 1:
                glimpsed.add(path)
        findings.pins = self._pins(first, moving)
        assigned = probe.stepper.recipe.reach.assigned
        for paths in self._equal_groups(
            [path for path in starts.drawn if path in glimpsed or path in hidden]
        ):
            path = paths[0]
            # Such as food, which moves only when it is eaten.
            may_move = len(path) == 2 and path[1] in assigned and first.tables[path].codes.size <= FEW_ENTRIES
            if path in glimpsed and (path in moving or may_move):
                continue  # State that moves, and that the observation describes in part.
            law, walk, sites = find_law(first, path, set(findings.pins))
            if path in moving and law is not Law.SHUFFLED and (law := self._law_of_moving(path)) is None:
                continue
            editable = [each for each in paths if type(each[0]) is int]
            secret = Secret(
                editable,
                probe.name(path),
                law or Law.WHOLE,
                starts.pool(path),
                first.revealed[path],
                sites,
                walk,
            )
            secret.end_taken = int(
                np.sign(sum(end_taken(*pair) or 0 for pair in itertools.pairwise(self._history(path))))
            )
            if not editable or any(probe.can_edit(each) for each in paths if each not in editable):
                self._problems[path] = f"{DRAWN}, and lies outside the env's attributes"
            elif secret.law not in TRACKED:
                findings.secrets.append(secret)
            elif self._is_shown_as_set(path, experiments) or (
                (path in glimpsed or law is None or path in first.untraced) and self._is_in_view(secret)
            ):
                continue
            elif path in first.untraced:
                secret.law, secret.walk, secret.revealed = Law.WHOLE, None, np.zeros_like(secret.revealed)
                findings.secrets.append(secret)
            elif path in glimpsed or law is None:
                self._problems[path] = "is drawn by reset(), and what is shown tells only something about it"
            else:
                findings.secrets.append(secret)
        self._check_shuffles(first)

    def _equal_groups(self, paths: list[Path]) -> list[list[Path]]:
        """`paths`, with those together that were equal in every start."""
        groups: dict[Any, list[Path]] = {}
        for path in paths:
            tables = self._starts.drawn[path]
            content = hash(tuple((table.codes.shape, table.codes.tobytes()) for table in tables))
            groups.setdefault((content, _is_rewritten(self._history(path))), []).append(path)
        return list(groups.values())

    def _pins(self, experiment: Experiment, moving: set[Path]) -> dict[Site, Path]:
        probe, snapshot, tape = self._probe, experiment.start.snapshot, experiment.tape
        shown = {site for site, _, _ in experiment.shown_blocks} - {
            site for site, _, _ in experiment.hidden_blocks
        }
        shown = {site for site in shown if tape.kinds[site] != SHUFFLE}
        paths = [path for path in probe.paths(snapshot, unread=True) if path not in moving] if shown else []
        pins = dict.fromkeys(shown, paths)
        # One match of a small whole number could be luck, and a field that steps change loses the draw.
        for number in range(2 * N_TAPES if pins else 0):
            if (start := probe.reset(other := type(tape)(number))) is not None:
                tables = probe.read(start.snapshot, {path for found in pins.values() for path in found})
                pins = {
                    site: [
                        path
                        for path in found
                        if _is_equal(tables[path].values.ravel().tolist(), other.draws.get(site))
                    ]
                    for site, found in pins.items()
                }
        steady = {
            site: [path for path in found if not _is_rewritten(self._history(path))]
            for site, found in pins.items()
        }
        return {site: found[0] for site, found in steady.items() if found}

    def _law_of_moving(self, path: Path) -> Law | None:
        """For a hidden field that steps rewrite: None if it is physical state, which a planner may know."""
        history, run = self._history(path), self._run(0)
        if (
            len({table.codes.shape for table in history}) > 1
            or not self._probe.can_edit(path)
            or len(run) < 2
        ):
            return None
        ticks = (
            np.diff([table.codes for table in history], axis=0)
            if history[0].values.dtype.kind in "iu"
            else np.zeros(1)
        )
        if ticks.size == len(run) and ticks.min() == ticks.max() > 0:
            return Law.PHASE if self._ignores_actions(path) else None
        # A draw that waits for its turn is made with no regard to the one before it, and read later on.
        secret = Secret([path], "", Law.AHEAD, self._starts.pool(path), np.zeros(0, np.bool_))
        is_read = is_shown = False
        for step, (before, after) in zip(run[:3], itertools.pairwise(history), strict=False):
            for entries in secret.alternatives(before):
                if (other := self._probe.step(step.before, step.action, step.noise, {path: entries})) is None:
                    return None
                changed = after.differs(self._probe.read(other.snapshot, [path])[path])
                if changed[-1].any() and changed[0].any():
                    return None
            is_read = is_read or not step.after.is_like(
                self._probe.step(step.before, step.action, step.noise, {path: Unreadable()})
            )
        shown = [step.after.shown for step in run]
        if history[0].is_numeric and len({len(each) for each in shown}) == 1:
            values = np.array([table.codes.ravel() for table in history[1:]], dtype=float)
            is_shown = bool(
                np.isclose(np.array(shown)[:, None], values[:, :, None], 1e-6, 0)
                .all(axis=0)
                .any(axis=1)
                .all()
            )
        is_drawn = sum(first.differs(second).any() for first, second in itertools.pairwise(history[1:])) > 0
        return Law.AHEAD if is_read and is_drawn and not is_shown and self._ignores_actions(path) else None

    def _is_shown_as_set(self, path: Path, experiments: list[Experiment]) -> bool:
        """Whether a field holds a few items of a shuffle, all shown, in an order that is hidden but idle."""
        tape, table = experiments[0].tape, self._history(path)[0]
        counts = [len(draws) for site, draws in tape.draws.items() if tape.kinds[site] == SHUFFLE]
        if 2 * len(table.codes) > max(counts, default=0) or any(
            path in each.replaced for each in experiments
        ):
            return False
        turned = {path: np.roll(table.values, 1, axis=0)}
        return all(
            step.after.is_like(self._probe.step(step.before, step.action, step.noise, turned))
            for step in self._run(0)
        )

    def _is_in_view(self, secret: Secret) -> bool:
        """Whether the first step shows all of a field, as an observation that always describes it does."""
        knowledge = Knowledge(
            secret, self._probe.read(self._moments[0].snapshot, secret.paths)[secret.paths[0]]
        )
        knowledge.known[:] = False
        if knowledge.known.size > 256 or not self._run(0) or self._run(0)[0].after.ended:
            return False
        learn(self._probe, [knowledge], self._run(0)[0])
        return bool(knowledge.known.all())

    def _check_shuffles(self, experiment: Experiment) -> None:
        """A shuffle can be repeated among the fields that hold its items, if they hold them all, and once."""
        shuffled = [secret for secret in self.findings.secrets if secret.law is Law.SHUFFLED]
        for site in {site for secret in shuffled for site in secret.sites}:
            group = [secret for secret in shuffled if site in secret.sites]
            paths = [secret.paths[0] for secret in group]
            is_spread = len(group) > 1 and any(keeps_its_items(experiment, [path]) for path in paths)
            if (
                is_spread
                or len({secret.revealed.shape[1:] for secret in group}) > 1
                or not keeps_its_items(experiment, paths)
            ):
                for secret in group:
                    secret.law = Law.WHOLE

    def _resampled(self, paths: list[Path]) -> list[Path]:
        """Those of `paths` that the user's function rewrites."""
        if self._resample is None or not paths:
            return []
        probe, (resample, position), changed = self._probe, self._resample, set[Path]()
        for number, start in zip(range(N_RESAMPLES), itertools.cycle(self._moments)):
            before, roots = probe.read(start.snapshot, paths), probe.roots(start.snapshot)
            resample(roots[position], np.random.default_rng(number))
            after, own = probe.read(None, paths), attributes_of(probe.replica.base)
            for path in paths:
                # What lies outside is put back afterwards, but an attribute may hide that of the class.
                is_kept = type(path[0]) is int or not probe.can_edit(path)
                changed |= (
                    {path}
                    if (before[path].differs(after[path]).any() if is_kept else path[1] in own)
                    else set()
                )
        return [path for path in paths if path in changed]

    def _rehearse(self) -> None:
        """Follow a private episode as the real one will be, so that a refusal comes before play begins."""
        probe, findings = self._probe, self.findings
        tracked = [secret for secret in findings.secrets if secret.law in TRACKED]
        if not tracked:
            return
        paths = [secret.paths[0] for secret in tracked]
        tables = probe.read(self._moments[0].snapshot, paths)
        episode = [Knowledge(secret, tables[secret.paths[0]]) for secret in tracked]
        for step in self._run(0):
            for each in episode:
                if findings.is_spent and len(old := np.flatnonzero(each.known | each.used)):
                    findings.is_spent = all(
                        map(
                            step.after.is_like,
                            each.trials(probe, step, old, each.secret.alternatives(each.table)),
                        )
                    )
            learn(probe, episode, step)
            follow(episode, tables := probe.read(step.after.snapshot, paths), lambda: tables)
            self._problems |= {
                each.secret.paths[0]: f"{DRAWN}, and {each.problem}" for each in episode if each.problem
            }
            episode = [each for each in episode if each.problem is None]


def follow(episode: list[Knowledge], tables: Tables, foreseen: Callable[[], Tables] | None) -> None:
    """Move each of `episode` on to its entries in `tables`. `foreseen` gives those of a known step."""
    for each in episode:
        path = each.secret.paths[0]
        each.move_to(
            tables[path],
            None
            if foreseen is None or each.secret.law not in TRACKED
            else each.table.differs(foreseen()[path]),
        )


def _is_rewritten(history: list[Table]) -> bool:
    """Whether steps rewrite a field, and do not merely take its entries, or tick a few of them off."""
    if all(end_taken(*pair) is not None for pair in itertools.pairwise(history)):
        return False
    changed = np.any([history[0].differs(table) for table in history], axis=0)
    return bool(changed.size <= 2 * N_STEPS or changed.mean() >= 0.5)


def _is_equal(entries: list[Any], draws: list[Any] | None) -> bool:
    try:
        return entries == draws
    except ValueError:  # A vector among the entries, compared with a number.
        return False
