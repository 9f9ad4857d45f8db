"""Which of an env's fields the observation determines, from episodes of the probe."""

import contextlib
import functools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from stepswarm.envs.simulators.hidden import contents, fields
from stepswarm.envs.simulators.hidden.contents import Table
from stepswarm.envs.simulators.hidden.experiment import (
    Experiment,
    Transition,
    collisions,
    displayed,
    variations,
    varies,
)
from stepswarm.envs.simulators.hidden.fields import Path
from stepswarm.envs.simulators.hidden.probe import Moment, Probe, Step, Values, stack
from stepswarm.envs.simulators.hidden.random_trace import RandomTrace
from stepswarm.planner.support.errors import UserValueError

N_STARTS = 40  # Resets, among which two fields are unlikely to rise and fall together by accident.
FEWEST_STARTS = 8  # If nothing has been drawn by then.
N_EXPERIMENTS = 3  # On resets, since what shows may depend on the episode.
N_RUNS, RUN_STEPS = 2, 16  # The private episodes in which steps are examined.
FIRST_STEPS = 6  # That tell which fields move.
AMPLE_BUDGET = 2048  # Steps for a rehearsal.
N_REPEATS = 4  # Of each such step, on other draws.
EXTREME_EVERY = 8  # Steps between those that are also repeated on extreme draws, which are slow to make.
MOST_REVIEWED = 128  # Particles in one step, among which two that show the same are looked for.
MOST_NOISE = 0.25  # Of the draws that change what is shown: the share that may leave the hidden fields alone.
N_RESAMPLES = 8  # Calls of the user's `resample`, to see what it rewrites.


class Survey:
    """Examines the env of `probe`. `known` names the fields that the user grants.

    Attributes:
        starts: Those of private episodes; or the real state, if the env cannot be reset.
        paths: All fields that a step may read.
        granted, resampled: Those that `known` names, and those that the user's `resample` rewrites.
        drawn: Those that differ between resets, each of a newly constructed env.
        n_draws: How many numbers a reset draws.
        hidden_at_reset, hidden_by_steps: Those that a draw of either kind has been seen to leave hidden.
        displayed: Those that the observation or the info repeats after each step.
        determined: Others that a step's draws change, and that what it shows determines.
    """

    def __init__(self, probe: Probe, known: Collection[str]) -> None:
        self._probe = probe
        self.can_reset = probe.calibrate()
        if self.can_reset:
            probe.examine_constructors()
        traces = [RandomTrace(number) for number in range(N_STARTS if self.can_reset else 0)]
        self.starts = self._reset(traces[:FEWEST_STARTS]) or [probe.now]
        self.paths = fields.common_paths(probe.paths(start.snapshot) for start in self.starts)
        if self.varying(self.starts) or any(trace.draws for trace in traces):
            self.starts += self._reset(traces[FEWEST_STARTS:])
        self.n_draws = max((sum(map(len, trace.draws.values())) for trace in traces), default=0)
        self.drawn = self.varying(self.starts)
        self._known = known
        self.granted = self.named(self.paths)
        self.resampled = self._find_resampled()
        self.hidden_at_reset: set[Path] = set()
        self.hidden_by_steps: set[Path] = set()
        self.displayed: set[Path] = set()
        self.determined: set[Path] = set()
        self._n_varied = Counter[Path]()
        self._wandering: dict[frozenset[Path], set[Path]] = {}
        probe.granted = sorted(self.drawn & self.granted, key=repr)
        self._examine_resets()

    def _reset(self, traces: list[RandomTrace]) -> list[Moment]:
        return list(filter(None, (self._probe.reset(trace.number, trace=trace) for trace in traces)))

    def _tables(self, moments: Sequence[Moment], paths: Iterable[Path]) -> dict[Path, list[Table]]:
        paths = list(paths)
        tables = [self._probe.read(moment.snapshot, paths) for moment in moments]
        return {path: [each[path] for each in tables] for path in paths}

    def varying(self, moments: Sequence[Moment]) -> set[Path]:
        """The fields that differ between `moments`."""
        paths = self._probe.differing(moments, self.paths)
        return {path for path, tables in self._tables(moments, paths).items() if varies(tables)}

    def note_paths(self, moments: Iterable[Moment]) -> None:
        """Add the fields that steps have made, and join those whose parts differ between `moments`."""
        found = fields.common_paths(self._probe.paths(moment.snapshot) for moment in moments)
        if not set(found) <= set(self.paths):
            merged = dict.fromkeys(self.paths + found)
            self.paths = fields.common_paths([merged])
            self.granted = self.named(self.paths)

    def named(self, paths: Iterable[Path]) -> set[Path]:
        """Those of `paths` that the user has granted."""
        return {path for path in paths if any(self._is_named(path, name) for name in self._known)}

    def _is_named(self, path: Path, name: str) -> bool:
        return name in path[1:] or f".{name}." in f".{self._probe.name(path)}.".replace("[", ".[")

    def check_names(self) -> None:
        for name in self._known:
            if not (self._probe.mentions(name) or any(self._is_named(path, name) for path in self.paths)):
                raise UserValueError(f"known: the env has no attribute {name!r}")

    @property
    def exempt(self) -> set[Path]:
        """The fields that are never a part of our belief.

        Beside a physics engine, those that steps move are read with the engine's own state.
        """
        return self.granted | self.resampled | (self._moving | self._scene if self.has_engine else set())

    @property
    def has_engine(self) -> bool:
        """Whether some of the moving state is beyond our reach: in a physics engine, or in a scene."""
        return self._probe.has_engine or bool(self._scene and self._scene & self._moving)

    @functools.cached_property
    def _scene(self) -> set[Path]:
        """The fields that hold linked objects, no two alike, such as vehicles on a road.

        Those cannot be read as numbers, and no particle would ever match what they show.
        """
        scene = set()
        for path, tables in self._tables(self.starts, self.drawn).items():
            if not tables[0].is_numeric and any(map(fields.is_linked, tables[0].values.flat[:1])):
                codes = np.concatenate([table.codes.ravel() for table in tables])
                if 2 * len(np.unique(codes)) > len(codes):
                    scene.add(path)
        return scene

    def _find_resampled(self) -> set[Path]:
        probe = self._probe
        changed = set[Path]()
        for number in range(N_RESAMPLES * (probe.resample is not None)):
            start = probe.now if number == 0 else self.starts[number % len(self.starts)]
            # It may be written for states that only play reaches.
            with contextlib.suppress(*[Exception] * (number > 0)):
                rewritten = probe.rewritten(start, np.random.default_rng(number))
                paths = [*self.paths, *probe.paths(rewritten.snapshot)]
                changed.update(probe.differing([start, rewritten], paths))
        # An attribute that it sets hides one of the class.
        names = {path[1] for path in changed}
        return changed | {path for path in self.paths if type(path[0]) is not int and path[1] in names}

    @functools.cached_property
    def _first_steps(self) -> list[Step]:
        return self._probe.roll_out(self.starts[0], FIRST_STEPS, 0)

    @functools.cached_property
    def _moving(self) -> set[Path]:
        """The fields that the first steps of an episode change."""
        return set(
            self._probe.differing([self.starts[0], *(step.after for step in self._first_steps)], self.paths)
        )

    def _examine_resets(self) -> None:
        probe = self._probe
        shown = stack([start.shown for start in self.starts])
        paths = self.drawn - displayed(shown, self._tables(self.starts, self.drawn))
        for number in range(N_EXPERIMENTS):
            if paths and (unsettled := paths - self.exempt - self.hidden_at_reset):
                found = Experiment(
                    probe, lambda trace, seed: probe.reset(seed, trace=trace), RandomTrace(number), unsettled
                )
                self.hidden_at_reset |= found.hidden - {
                    path for path in found.reordered if self._is_order_idle(path)
                }

    def _is_order_idle(self, path: Path) -> bool:
        """Whether a field holds a few items of a shuffle, in an order that steps ignore."""
        (value,) = self._probe.values(self.starts[0].snapshot, [path])
        entries = self._probe.table(value).values
        turned = {path: contents.rebuild(value, np.roll(entries, 1, axis=0))}
        is_few = 2 * len(entries) <= self.n_draws
        return is_few and not any(self._probe.is_affected([step], turned) for step in self._first_steps)

    def rehearse(self, with_draws: bool, budget: int = AMPLE_BUDGET) -> None:
        """Find what steps display; and `with_draws`, what their draws leave hidden, in about `budget`."""
        probe = self._probe
        stop_at = self._probe.steps + budget
        lengths = [min(RUN_STEPS, budget // 8)] * N_RUNS + [1] * (budget // 8)
        pairs = enumerate(zip(self.starts, lengths, strict=False))
        runs = [probe.roll_out(start, length, number, number) for number, (start, length) in pairs]
        moments = [step.after for run in runs for step in run]
        if not moments:
            return
        self.note_paths(moments[:: 1 + len(moments) // N_REPEATS])
        shown = stack([moment.shown for moment in moments])
        self.displayed = displayed(shown, self._tables(moments, probe.differing(moments, self.paths)))
        for run in runs[: N_RUNS * with_draws]:
            for time, step in enumerate(run):
                if probe.steps + 2 * N_REPEATS > stop_at:
                    return

                def repeat(trace: RandomTrace, seed: int, step: Step = step) -> Moment | None:
                    return probe.step(step.before, step.action, noise_of(seed), trace=trace)

                self.examine(repeat, time)

    def examine(self, transition: Transition, time: int, exempt: Collection[Path] = ()) -> None:
        """Sort the fields that a step's draws change into hidden and determined ones."""
        traces = [RandomTrace(N_REPEATS * time + number) for number in range(N_REPEATS)]
        traces += [RandomTrace(time, extreme=sign) for sign in (-1, 1) if time % EXTREME_EVERY == 0]
        repeats = [
            (trace, moment)
            for trace in traces
            if (moment := transition(trace, trace.number)) and not moment.ended
        ]
        moments = [moment for _, moment in repeats]
        if not moments:
            return
        self.note_paths(moments[-2:])
        varying = self.varying(moments) - self.exempt - self.hidden_by_steps - set(exempt)
        self.hidden_by_steps |= self._contradicted(moments, varying)
        self._n_varied.update(varying - self.displayed - self.hidden_by_steps)
        # What shows may depend on the state, so a field is examined again, ever more seldom.
        due = {path for path in varying if self._n_varied[path].bit_count() == 1} - self.displayed
        for trace, moment in repeats[1:]:
            if paths := due.intersection(self._probe.differing([moments[0], moment], due)):
                self.hidden_by_steps |= Experiment(self._probe, transition, trace.changed(), paths).hidden
                self.determined |= paths
                due -= paths
        self.displayed -= self.hidden_by_steps
        self.determined -= self.hidden_by_steps

    def examine_copies(self, scenarios: list[Values]) -> None:
        """Count as hidden what `reset` copies from a recorded series, whose futures are `scenarios`."""
        if not self.displayed:
            self.rehearse(with_draws=False)
        starts = [
            start
            for each in [{}, *scenarios[:N_REPEATS]]
            if self.can_reset and (start := self._probe.reset(0, each))
        ]
        if starts:
            self.hidden_at_reset |= self.varying(starts) - self.displayed - scenarios[0].keys()

    def review_starts(self, moments: Sequence[Moment]) -> set[Path]:
        """Add what many resets, to `moments`, prove hidden, though no one draw did. Returns all that is."""
        self.hidden_at_reset |= self._contradicted(moments, self.drawn - self.hidden_at_reset - self.exempt)
        return self.hidden_at_reset

    def review(
        self, moments: Sequence[Moment], varying: set[Path], pairs: list[tuple[Moment, Moment]]
    ) -> None:
        """No longer take a field for shown if particles' steps, to `moments`, prove otherwise.

        Those of each of `pairs` had the same noise, so what differs between them depends on hidden fields.
        """
        for pair in pairs if self.determined else ():
            self.determined -= set(self._probe.differing(pair, self.determined))
        if suspects := varying & (self.displayed | self.determined):
            contradicted = self._contradicted(moments[:MOST_REVIEWED], suspects)
            self.displayed -= contradicted
            self.determined -= contradicted

    def _contradicted(self, moments: Sequence[Moment], paths: Iterable[Path]) -> set[Path]:
        """Those of `paths` that differ between two of `moments` which show the same."""
        shown = stack([moment.shown for moment in moments])
        return {path for path, tables in self._tables(moments, paths).items() if collisions(shown, tables)}

    @property
    def wandering(self) -> set[Path]:
        """The hidden fields that most steps move at random among discrete values, if readings are exact."""
        key = frozenset(self.hidden_by_steps - self.exempt)
        if key not in self._wandering:
            tables = self._tables([step.after for step in self._first_steps], key) if key else {}
            self._wandering[key] = self._find_wandering(
                [path for path in tables if all((each.codes % 1 == 0).all() for each in tables[path])]
            )
        return self._wandering[key]

    def _find_wandering(self, paths: list[Path]) -> set[Path]:
        probe = self._probe
        n_moves = Counter[Path]()
        is_noise = []
        for number, step in enumerate(self._first_steps if paths else ()):
            repeat = functools.partial(probe.step, step.before, step.action, step.noise, None)
            trace = RandomTrace(number)
            if (base := repeat(trace)) is None:
                continue
            moments = list(filter(None, map(repeat, variations(trace, 1))))
            moved = [probe.differing([base, moment], paths) for moment in moments]
            n_moves.update({path for each in moved for path in each})
            for moment, each in zip(moments, moved, strict=True):
                if not base._replace(reward=moment.reward).is_like(moment):
                    is_noise.append(not each)
        if sum(is_noise) > MOST_NOISE * len(is_noise):
            return set()
        return {path for path in paths if 2 * n_moves[path] > len(self._first_steps)}

    def is_start(self, moment: Moment) -> bool:
        """Whether steps change some fields that every reset sets alike, and `moment` has those as reset."""
        return bool(self._moving - self.drawn) and not self.has_moved(self.starts[0], moment)

    def has_moved(self, start: Moment, moment: Moment) -> bool:
        """Whether `moment` differs from `start` in a field that steps change, and every reset sets alike."""
        return bool(self._probe.differing([start, moment], self._moving - self.drawn))


def noise_of(seed: int) -> float:
    """A number in [0, 1) for each seed, by the golden ratio."""
    return float((seed + 1) * 0.6180339887498949 % 1)
