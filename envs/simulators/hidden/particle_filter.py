"""The particles of one env, from an episode's start through each real step.

Conditioning may splice particles, to keep their variety. Where hidden things wander and are seen exactly,
that gives states which cannot occur or contradict the observation, and steps restore the variety anyway.
There particles are kept whole: those that agree go on, and `renewal.py` finds more.
"""

from collections.abc import Callable, Sequence
from itertools import compress, cycle, islice
from typing import Any

import numpy as np

from stepswarm.envs.simulators.hidden import renewal
from stepswarm.envs.simulators.hidden.conditioning import AMPLE_COPIES, count_values, is_real
from stepswarm.envs.simulators.hidden.fields import Path
from stepswarm.envs.simulators.hidden.particles import Column, Particles
from stepswarm.envs.simulators.hidden.probe import (
    ESSENTIAL,
    OBSERVATION,
    REWARD,
    Moment,
    Probe,
    Shown,
    Values,
    stack,
)
from stepswarm.envs.simulators.hidden.random_trace import RandomTrace
from stepswarm.envs.simulators.hidden.renewal import Event, Found, count_wrong
from stepswarm.envs.simulators.hidden.survey import Survey, noise_of
from stepswarm.planner.support.arrays import Floats

MOST_PARTICLES = 1024  # A posterior probability is then within about 3%.
FEWEST_PARTICLES = 256  # With fewer, a dependence between entries cannot be told from noise.
MOST_WORK = 2**19  # Entries in all particles, where an object counts as `OBJECT_WORK`.
OBJECT_WORK = 32
FIELD_WORK = 64  # For each field, besides its entries.
MOST_SHOWN = 2**22  # Numbers that all particles show together.
N_PAIRS = 8  # Of particles that share their noise, to tell which fields depend on the hidden ones.
MOST_PASSES = 4  # Over one step, while each leaves less than `NARROWING` of the spread.
NARROWING = 0.1
MOST_SEARCHED = 4096  # Resets and steps, in a search for new particles.
FEWEST_AGREEING = 8  # Whole particles. With fewer, more are searched for.
LONGEST_LEAD_IN = 64  # Random steps that stand for those of an episode which is joined under way.


class ParticleFilter:
    """Each update takes `scenarios`: values for the recorded series, which the particles share in turn.

    Attributes:
        history: The episode's events, while it can be replayed from a reset; or None.
        budget: The steps that an update may take, though it takes no fewer than `FEWEST_PARTICLES`.
    """

    def __init__(self, probe: Probe, survey: Survey) -> None:
        self._probe = probe
        self._survey = survey
        self.particles = Particles(probe, [], [])
        self.history: list[Event] | None = None
        self.budget = 0
        self._n_failed_searches = 0
        self._learnt: dict[Path, Any] = {}  # The draws of constructors that some episode has determined.

    def _count(self, paths: set[Path]) -> int:
        """How many particles to have, if they hold the fields at `paths`."""
        tables = self._probe.read(self._survey.starts[0].snapshot, paths).values()
        work = sum(
            FIELD_WORK + table.codes.size * (1 if table.is_numeric else OBJECT_WORK) for table in tables
        )
        return int(np.clip(min(self.budget, MOST_WORK // max(1, work)), FEWEST_PARTICLES, MOST_PARTICLES))

    def begin(self, seen: Shown, elapsed: int, scenarios: list[Values], rng: np.random.Generator) -> None:
        """Start from resets. If the episode is `elapsed` steps under way, random steps stand for those."""
        probe = self._probe
        survey = self._survey
        earlier = self.particles
        self.particles = Particles(probe, [], [])
        # A replayed reset would read the real future of a series.
        self.history = None if elapsed or scenarios[0] else [Event(None, seen)]
        self._n_failed_searches = 0
        lead_in = min(elapsed, LONGEST_LEAD_IN)
        # What a reset leaves as it is, such as a shoe of cards, is as unknown as it was.
        paths = survey.hidden_at_reset | (set(earlier.paths) - survey.drawn)
        if not survey.can_reset or not (paths or (lead_in and survey.hidden_by_steps)):
            return

        real = probe.values(probe.now.snapshot, self._learnt)
        pairs = zip(self._learnt.items(), real, strict=True)
        learnt = {path: value for (path, value), now in pairs if probe.mark(value) == probe.mark(now)}

        def start(number: int, seed: int) -> Moment | None:
            carried = earlier[number % len(earlier)] if earlier.paths else {}
            moment = probe.reset(seed, {**learnt, **carried, **scenarios[number % len(scenarios)]})
            steps = [] if moment is None else probe.roll_out(moment, lead_in, 0, seed)
            return next((step.after for step in reversed(steps) if not step.after.ended), moment)

        seeds = rng.integers(2**20, 2**30, self._count(paths) // (1 + lead_in // 8)).tolist()
        moments = [moment for pair in enumerate(seeds) if (moment := start(*pair))]
        if moments and not lead_in:
            paths |= survey.review_starts(moments)
            # An episode with no clock may be under way too, and then no reset explains it.
            if survey.has_moved(moments[0], probe.now):
                self.history = None
            elif self.history and self._are_kept_whole(moments, paths):
                moments = self._nearest(
                    moments, seen, lambda exact: self._search_resets([Event(None, exact)], rng)
                )
        elif moments:
            paths = (paths | survey.varying(moments) - survey.drawn - survey.determined) - survey.displayed
        self._absorb(moments, paths - scenarios[0].keys(), {} if lead_in else seen, list, rng)

    def update(self, before: Moment, event: Event, scenarios: list[Values], rng: np.random.Generator) -> None:
        """Have each particle take the real step from `before`, and condition them on what that showed."""
        for _ in range(MOST_PASSES):
            earlier = self.particles
            is_static = self._update_once(before, event, scenarios, rng)
            # Exact evidence on constants may be used again, to refine the regression as in Newton's method.
            is_exact = is_static and not (self._probe.is_random or scenarios[0])
            if not (is_exact and self.particles.spread < NARROWING * earlier.spread):
                return

    def _update_once(
        self, before: Moment, event: Event, scenarios: list[Values], rng: np.random.Generator
    ) -> bool:
        """Returns whether any particles are left, and the step has left their fields as they were."""
        probe = self._probe
        survey = self._survey
        particles = self.particles
        count = self._count({*particles.paths, *survey.hidden_by_steps})
        starts: list[Values] = [{}] * count
        if particles.paths:
            starts = [particles[each] for each in rng.permutation(particles.sample(count, rng))]
        outcomes = self._advance(before, event.action, starts, scenarios, rng)
        if not (moments := list(filter(None, outcomes))):
            return False
        survey.note_paths(moments[:2])
        varying = set(probe.differing(moments, survey.paths))
        pairs = zip(outcomes[0 : 2 * N_PAIRS : 2], outcomes[1 : 2 * N_PAIRS : 2], strict=True)
        survey.review(moments, varying, [(first, second) for first, second in pairs if first and second])
        held = {path for path in survey.paths if any(each[: len(path)] == path for each in particles.paths)}
        paths = ((varying - survey.determined) | held) - survey.displayed - scenarios[0].keys()

        def renew() -> list[Moment]:
            return list(
                filter(None, self._advance(before, event.action, self._renewed(starts, rng), scenarios, rng))
            )

        def search(exact: Shown) -> Found:
            return self._search_steps(before, Event(event.action, exact), starts, scenarios, rng)

        if self._are_kept_whole(moments, paths):
            self._absorb(self._nearest(moments, event.shown, search), paths, event.shown, list, rng)
        else:
            self._absorb(moments, paths, event.shown, renew, rng)
        if outcomes[0] is None or not particles.paths or self.particles.paths != particles.paths:
            return False
        after = probe.values(outcomes[0].snapshot, particles.paths)
        return list(map(probe.mark, after)) == list(map(probe.mark, starts[0].values()))

    def _advance(
        self,
        before: Moment,
        action: Any,
        starts: Sequence[Values],
        scenarios: list[Values],
        rng: np.random.Generator,
    ) -> list[Moment | None]:
        """The step of each of `starts`. The first `N_PAIRS` pairs share their noise."""
        noise = rng.random(len(starts))
        noise[1 : 2 * N_PAIRS : 2] = noise[0 : 2 * N_PAIRS : 2]
        outcomes: list[Moment | None] = []
        done: dict[tuple[int, ...], Moment | None] = {}
        for number, start in enumerate(starts):
            # Equal particles take one step between them, for as long as a trace shows that it draws nothing.
            is_random = self._probe.is_random or bool(self._survey.hidden_by_steps or scenarios[0])
            key = tuple(map(id, start.values()))
            if is_random or key not in done:
                edits = {**start, **scenarios[number % len(scenarios)]}
                done[key] = self._probe.step(
                    before, action, noise[number], edits, None if is_random else RandomTrace(number)
                )
            outcomes.append(done[key])
        return outcomes

    def _renewed(self, starts: list[Values], rng: np.random.Generator) -> list[Values]:
        """`starts`, half of them with what `reset` draws drawn again, where it still has its first shape."""
        probe = self._probe
        renewed = list(starts)
        paths = [path for path in starts[0] if path in self._survey.hidden_at_reset]
        for number in range(len(starts) // 2 if paths else 0):
            if moment := probe.reset(int(rng.integers(2**20, 2**30))):
                pairs = zip(paths, probe.values(moment.snapshot, paths), strict=True)
                fresh = {
                    path: value for path, value in pairs if Column(probe, [starts[number][path], value]).shape
                }
                renewed[number] = {**starts[number], **fresh}
        return renewed

    def _absorb(
        self,
        moments: list[Moment],
        paths: set[Path],
        seen: Shown,
        renew: Callable[[], list[Moment]],
        rng: np.random.Generator,
    ) -> None:
        """Make the particles from `moments`, given what was `seen`. `renew()` gives more, if none agrees."""
        hidden = [path for path in self._survey.paths if path in paths and path not in self._survey.exempt]
        if not (hidden and moments):
            self.particles = Particles(self._probe, [], [])
            return
        particles, unexplained = self._conditioned(moments, hidden, seen, rng)
        if len(unexplained):
            history = self.history
            found, agree = Found([], False)
            can_replay = self._survey.can_reset and not self._probe.is_random
            if history and can_replay and (unexplained == np.rint(unexplained)).all():
                found, agree = self._search(lambda: self._search_resets(history, rng))
            moments = found * (len(moments) // len(found) or 1) if agree else moments + renew()
            particles, _ = self._conditioned(moments, hidden, seen, rng)
        settled = particles.settled(self._probe.now.snapshot)
        self._learnt |= {path: particles[0][path] for path in settled if self._probe.is_constructed(path)}
        self.particles = particles.without(settled)

    def _are_kept_whole(self, moments: list[Moment], paths: set[Path]) -> bool:
        """Whether some fields wander, and `moments` amply cover the values of the other `paths`."""
        probe = self._probe
        if not (wandering := self._survey.wandering):
            return False
        others = list(paths - wandering - self._survey.exempt)
        distinct = {tuple(map(probe.mark, probe.values(moment.snapshot, others))) for moment in moments}
        return AMPLE_COPIES * len(distinct) <= len(moments)

    def _nearest(self, moments: list[Moment], seen: Shown, search: Callable[[Shown], Found]) -> list[Moment]:
        """About as many as `moments`, which show what was `seen`, or else come nearest to it."""
        exact = _recurring(seen, moments)
        pool = moments
        n_wrong = [count_wrong(moment, exact) for moment in moments]
        if n_wrong.count(0) < FEWEST_AGREEING:
            found = self._search(lambda: search(exact)).moments
            pool = moments + found
            n_wrong += [count_wrong(moment, exact) for moment in found]
        kept = list(compress(pool, np.equal(n_wrong, min(n_wrong))))
        return kept * max(1, len(moments) // len(kept))

    def _search(self, search: Callable[[], Found]) -> Found:
        """After failures, a search is tried ever more seldom."""
        self._n_failed_searches += 1
        found = search() if self._n_failed_searches.bit_count() == 1 else Found([], False)
        self._n_failed_searches *= not found.agree
        return found

    def _search_resets(self, history: Sequence[Event], rng: np.random.Generator) -> Found:
        """For states that agree with the whole `history`, whose steps must draw nothing."""

        def reset(_: Values, trace: RandomTrace) -> Moment | None:
            return self._probe.reset(trace.number, trace=trace)

        return renewal.search(self._probe, reset, [{}], history, MOST_SEARCHED, rng)

    def _search_steps(
        self,
        before: Moment,
        event: Event,
        starts: list[Values],
        scenarios: list[Values],
        rng: np.random.Generator,
    ) -> Found:
        """For states that agree with one step. If none of `starts` leads to one, near misses wander on."""
        probe = self._probe
        paths = [path for path in self._survey.paths if path in self._survey.wandering or path in starts[0]]

        def step(start: Values, trace: RandomTrace) -> Moment | None:
            scenario = scenarios[trace.number % len(scenarios)]
            return probe.step(before, event.action, noise_of(trace.number), {**start, **scenario}, trace)

        def hidden_in(moment: Moment) -> Values:
            return dict(zip(paths, probe.values(moment.snapshot, paths), strict=True))

        for _ in range(MOST_PASSES):
            found = renewal.search(probe, step, starts, [event], MOST_SEARCHED // MOST_PASSES, rng)
            if found.agree or not found.moments:
                break
            misses = list(islice(cycle(map(hidden_in, found.moments)), renewal.ENOUGH))
            outcomes = filter(None, self._advance(before, event.action, misses, scenarios, rng))
            starts = misses + list(map(hidden_in, outcomes))
        return found

    def _conditioned(
        self, moments: list[Moment], paths: list[Path], seen: Shown, rng: np.random.Generator
    ) -> tuple[Particles, Floats]:
        """Also returns the numbers of the observation, the mask and the reward that no particle explains."""
        # The real episode has gone on.
        moments = [moment for moment in moments if not moment.ended] or moments
        moments = moments[-max(2, MOST_SHOWN // (1 + sum(map(len, seen.values())))) :]
        essential, rest = _evidence([moment.with_reward for moment in moments], seen)
        table = np.concatenate([essential, rest], axis=1)
        values = {id(moment): self._probe.values(moment.snapshot, paths) for moment in moments}
        rows = [values[id(moment)] for moment in moments]
        prior = Particles(self._probe, paths, rows, self.particles)
        particles, is_explained = prior.conditioned(table[:-1], table[-1], rng)
        return particles, essential[-1][~is_explained[: essential.shape[1]]]


def _recurring(seen: Shown, moments: list[Moment]) -> Shown:
    """The essential part of `seen`, with NaN for each number that has a new value in most of `moments`."""
    exact = {}
    for name in seen.keys() & ESSENTIAL:
        table = stack([*(moment.with_reward for moment in moments), seen], [name])
        exact[name] = np.where(2 * count_values(table) > len(table), np.nan, seen[name])
    return exact


def _evidence(shown: list[Shown], seen: Shown) -> tuple[Floats, Floats]:
    """The essential numbers and the others, each (particles + 1, numbers). The last row was `seen`."""
    names = [
        name for name, part in seen.items() if any(len(each.get(name, ())) == len(part) for each in shown)
    ]
    # An exported policy is given no rewards, so real-valued ones count only where no reading is real-valued.
    if {OBSERVATION, REWARD} <= set(names) and all(
        any(map(is_real, stack(shown, [name]).T)) for name in (REWARD, OBSERVATION)
    ):
        names.remove(REWARD)
    essential = stack([*shown, seen], [name for name in names if name in ESSENTIAL])
    rest = stack([*shown, seen], [name for name in names if name not in ESSENTIAL])
    # An entry of `info` that is far from every particle's, such as a time stamp, is not about the state.
    low = rest[:-1].min(axis=0)
    high = rest[:-1].max(axis=0)
    return essential, rest[:, abs(rest[-1] - (low + high) / 2) <= 2 * (high - low)]
