"""The belief about an env's hidden state.

The rule: an action depends only on the env's code and constants, and on the history of observations, rewards
and `info`. So two runs with the same seed and history act alike, whatever is hidden in them.

- A field that the history determines, to the observation's rounding, is read from the env.
- Any other field that a draw has touched is held in a particle filter. The particles come from our own
  resets, take each real action in our own simulation, and are conditioned on what the env then showed. The
  real value is only ever compared with particles that all agree, to see whether it need be held any longer.
- A recorded series is continued from its past.

A planner samples at the root. Each walker starts from a full particle: the env, with one of the filter's
particles and one future of each series put in.
"""

import pickle
from contextlib import suppress

import numpy as np

from stepswarm.envs.simulators.base import Options
from stepswarm.envs.simulators.hidden.fields import Path
from stepswarm.envs.simulators.hidden.particle_filter import ParticleFilter
from stepswarm.envs.simulators.hidden.particles import Column, Particles
from stepswarm.envs.simulators.hidden.probe import Moment, Probe, Shown, Values
from stepswarm.envs.simulators.hidden.random_trace import SALT, RandomTrace
from stepswarm.envs.simulators.hidden.records import Records
from stepswarm.envs.simulators.hidden.renewal import Event
from stepswarm.envs.simulators.hidden.report import Findings, Report
from stepswarm.envs.simulators.hidden.survey import Survey, noise_of
from stepswarm.envs.simulators.hidden.tracker import Tracker
from stepswarm.planner.decision import Marginal

LEAST_WATCHING_BUDGET = 8  # With fewer steps to spare, a copy's random steps cannot be examined.
N_SCENARIOS = 32  # Futures of each series, among the particles and in its marginal.
MOST_LATENTS = 64  # Hidden numbers that a policy's memory may learn to estimate.
MOST_REPORTED = 2**14  # Entries of a marginal.
HELD = "not shown, so held as a belief"
CONTINUED = "a recorded series, so continued from its past"
GENERATOR = "a generator's state, so drawn anew"
RESAMPLED = "resample draws it anew for the walkers"
FILTERING, SCENARIOS, PARTICLES = range(3)  # Random streams.


class Belief:
    """Follows the real env of `probe` through its episodes."""

    def __init__(self, probe: Probe, options: Options) -> None:
        self._probe = probe
        self._options = options
        self._is_surveyed = False
        self._notes: dict[str, str] = {}
        self._time = 0
        self._may_hide = False

    @property
    def is_active(self) -> bool:
        """Whether each real step has to be followed."""
        return self._may_hide or bool(self._notes)

    @property
    def paths(self) -> list[Path]:
        """The fields in which two particles may differ, unless `resample` rewrites others."""
        return [*self._filter.particles.paths, *self._records.paths] if self._is_surveyed else []

    @property
    def latent_paths(self) -> list[Path]:
        """The fields that are, or may become, hidden."""
        if not self._is_surveyed:
            return []
        survey = self._survey
        hidden = (survey.hidden_at_reset | survey.hidden_by_steps) - survey.exempt | survey.resampled
        return [path for path in survey.paths if path in hidden and path not in self._records.paths]

    @property
    def is_uncertain(self) -> bool:
        """Whether walkers need particles. They do wherever steps may hide something, even before any has."""
        if self.paths or self._options.resample is not None:
            return True
        return self._is_surveyed and bool(self._survey.hidden_by_steps)

    def rng(self, stream: int = PARTICLES) -> np.random.Generator:
        """For draws at this step. It depends on nothing that is hidden."""
        return np.random.default_rng([SALT, self._time, stream])

    def follow(self, report: Report, budget: int) -> None:
        """Bring the belief up to the real env's present state, in about `budget` steps if that is enough."""
        probe = self._probe
        is_watched = probe.is_random and budget >= LEAST_WATCHING_BUDGET
        self._may_hide = is_watched if report.steps_hide is None else report.steps_hide
        if self._is_surveyed and report.elapsed and not self.is_active:
            self._tracker.forget()
            return
        probe.refresh()
        probe.now = probe.now._replace(observation=report.observation, mask=report.mask(probe))
        if self._options.sees == "state" or not probe.can_vary:
            self._time += len(report.actions)
            self._notes = {"whatever resample rewrites": RESAMPLED}
            return
        with probe.working():
            if not self._is_surveyed:
                self._start(None if report.steps_hide else 2 * budget)
            self._filter.budget = budget // 2
            seen = probe.with_granted(probe.now.snapshot, report.shown | probe.now.shown)
            move = self._tracker.move(report, self.is_active)
            if move is not None and move.before is None:
                self._begin(report, seen)
            elif move is not None and move.before is not None:
                self._update(move.before, Event(move.action, move.shown | seen))
            self._take_notes()

    def _start(self, budget: int | None) -> None:
        """Survey the env. Unless something points to hidden state, that keeps within `budget`."""
        self._survey = survey = Survey(self._probe, self._options.known)
        if survey.hidden_at_reset or budget is None:
            survey.rehearse(with_draws=self._may_hide)
        elif self._may_hide:
            survey.rehearse(with_draws=True, budget=budget)
        survey.check_names()
        self._tracker = Tracker(self._probe, survey, self._options.is_twin)
        self._filter = ParticleFilter(self._probe, survey)
        self._records = Records(self._probe, survey)
        self._is_surveyed = True

    def _begin(self, report: Report, seen: Shown) -> None:
        self._time = 0
        self._records.begin(report.steps_left)
        scenarios = self._records.scenarios(self._probe.now, N_SCENARIOS, self.rng(SCENARIOS))
        if self._records.paths:
            self._survey.examine_copies(scenarios)
        self._filter.begin(seen, report.elapsed or 0, scenarios, self.rng(FILTERING))
        if self._options.is_twin:
            self._filter.history = None

    def _update(self, before: Moment, event: Event) -> None:
        survey = self._survey
        particle_filter = self._filter
        self._time += 1
        if particle_filter.history is not None:
            particle_filter.history.append(event)
        self._records.follow(before, event.action)
        scenarios = self._records.scenarios(before, N_SCENARIOS, self.rng(SCENARIOS))

        def repeat(trace: RandomTrace, seed: int) -> Moment | None:
            # Every other repeat has the real series, which tells whether a step copies from its future.
            scenario = scenarios[seed % len(scenarios)] if seed % 2 else {}
            return self._probe.step(before, event.action, noise_of(seed), scenario, trace)

        is_certain = not (particle_filter.particles.paths or survey.hidden_by_steps)
        if is_certain and (self._may_hide or self._records.paths):
            survey.examine(repeat, self._time, exempt=self._records.paths)
        if particle_filter.particles.paths or survey.hidden_by_steps:
            particle_filter.update(before, event, scenarios, self.rng(FILTERING))

    def _take_notes(self) -> None:
        name = self._probe.name
        self._notes |= {name(path): HELD for path in self.latent_paths}
        self._notes |= {name(path): GENERATOR for path in self._records.paths}
        self._notes |= {name(path): CONTINUED for path in self._records.progress}
        if self._options.resample is not None:
            names = sorted(map(name, self._survey.resampled)) or ["whatever resample rewrites"]
            self._notes |= dict.fromkeys(names, RESAMPLED)

    def particles(self, count: int) -> list[Values]:
        """Full particles, to put into `count` copies of the env. Equal ones may be the same object."""
        if not self.paths:
            return [{}] * count
        filtered = self._filter.particles
        rng = self.rng()
        scenarios = self._records.scenarios(self._probe.now, count, rng)
        if not filtered.paths:
            return [scenarios[number % len(scenarios)] for number in range(count)]
        made: dict[tuple[int, int], Values] = {}
        particles = []
        for number, pick in enumerate(filtered.sample(count, rng)):
            key = id(filtered.values[pick]), number % len(scenarios)
            particles.append(made.setdefault(key, {**filtered[pick], **scenarios[key[1]]}))
        return particles

    def findings(self) -> Findings:
        read = tuple(self._probe.read_constructors)
        if not (self._notes and self._is_surveyed):
            return Findings(self._notes, self.is_active, read_constructors=read)
        is_complete = self._options.resample is None and not self._survey.has_engine
        return Findings(self._notes, True, is_complete, self._marginals(), self._saved(), read)

    def _marginals(self) -> dict[str, Marginal]:
        probe = self._probe
        particles = self._filter.particles
        columns = dict(zip(particles.paths, particles.columns, strict=True))
        if self._records.size <= MOST_REPORTED:
            scenarios = self._records.scenarios(probe.now, N_SCENARIOS, self.rng(SCENARIOS))
            columns |= {
                path: Column(probe, [each[path] for each in scenarios]) for path in self._records.progress
            }
        for path in self.latent_paths:
            if path not in columns and path not in self._survey.resampled:
                # For now, the history determines it.
                columns[path] = Column(probe, probe.values(probe.now.snapshot, [path]))
        small = {path: column for path, column in columns.items() if column.rows.shape[1] <= MOST_REPORTED}
        return {
            probe.name(path): marginal for path, column in small.items() if (marginal := column.marginal())
        }

    def _saved(self) -> bytes | None:
        with suppress(Exception):  # The env's own objects may refuse in any way.
            return pickle.dumps((self._filter.particles.saved(), self._records.progress, self._time))
        return None

    def restore(self, report: Report, saved: bytes) -> None:
        """Go on from what was `saved` after `report`, in whose state the env now is."""
        self._tracker.forget()
        # The particles are about to be replaced, so none need be found that fit what was shown.
        self.follow(report._replace(elapsed=report.elapsed and None, shown={}), 0)
        self._tracker.move(report, needs_steps=False)
        with suppress(Exception):
            particles, self._records.progress, self._time = pickle.loads(saved)
            self._filter.particles = Particles.restored(self._probe, particles)
            self._filter.history = None
