"""The simulator that steps a private copy of an env. It runs in the child process, for `general.py`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.inspection.reach import attributes_of
from stepswarm.envs.inspection.wrappers import Stack, read_stack
from stepswarm.envs.simulators.base import (
    ROUNDING,
    Env,
    EnvSimulator,
    Info,
    Options,
    SimulatorError,
    StaleRoot,
)
from stepswarm.envs.simulators.copy.copy_options import Place
from stepswarm.envs.simulators.copy.costs import COUNTED_STEPS, budget_for
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.env_copy import EnvCopy, Snapshot
from stepswarm.envs.simulators.copy.features import stack_features
from stepswarm.envs.simulators.copy.keys import Keys
from stepswarm.envs.simulators.copy.stepper import Job, Move, Stepper, Transition, until_fresh
from stepswarm.envs.simulators.copy.verification import STEPS_PER_TRANSITION, verify
from stepswarm.envs.simulators.copy.workers import Payoff, Workers
from stepswarm.envs.simulators.copy_particles import RootParticles
from stepswarm.envs.simulators.hidden import contents, fields
from stepswarm.envs.simulators.hidden.belief import MOST_LATENTS, Belief
from stepswarm.envs.simulators.hidden.copy_probe import CopyProbe
from stepswarm.envs.simulators.hidden.probe import LARGE
from stepswarm.envs.simulators.hidden.report import Findings, Report
from stepswarm.envs.simulators.starts import Reset, simulate_resets
from stepswarm.planner import Outcome, Root
from stepswarm.planner.support.arrays import Floats, Integers, States

CHECKED_STEPS = 24
WEIGHED_EVERY = 64


class CopySimulator(EnvSimulator):
    """Steps a private copy of the env, wrappers included. A state is a `Snapshot`.

    Args:
        first_key: Keys count from here, so that none is mistaken for one of an earlier child's.

    Attributes:
        report: On the real env, if the belief has yet to take it in.
    """

    def __init__(self, env: Env, engine: Engine, first_key: int = 1) -> None:
        super().__init__(env)
        self.name = engine.name
        self.exact = engine.exact
        self.default_budget = engine.default_budget
        self.random = False
        self.stepper = Stepper(env, engine, self.codec)
        self._keys = Keys(self.stepper, first_key)
        self.probe = CopyProbe(self.stepper, None)
        self.belief = Belief(self.probe, self.options)
        self.report: Report | None = None
        self.findings = Findings()
        self._latent_sizes: dict[fields.Path, int] | None = None
        self._keyed = engine.repeats and bool(self.codec.whole.all())
        self._has_particles = False
        self._particles: RootParticles | None = None
        self._concealed: dict[str, str] = {}
        self._observed: Place | None = None
        self._last_reading = 0
        self._n_workers = 1
        self._payoff: Payoff | None = None
        self._workers: Workers | None = None

    def configure(self, options: Options) -> None:
        super().configure(options)
        if options.observes:
            self.stepper.engine.whole = self.stepper.engine.shows_observation = True
        self.stepper.cost_names = options.costs
        self.belief = Belief(self.probe, options)
        is_granted = options.sees == "state" or not set(options.known).isdisjoint(self.stepper.engine.hidden)
        self.stepper.copy_options.conceals = not is_granted

    @property
    def hidden(self) -> dict[str, str]:
        owner = type(self.env.unwrapped).__name__
        return {f"{owner}.{name}": note for name, note in self._concealed.items()} | self.findings.notes

    def verify(self, budget: int, observation: Any = None, info: Info | None = None) -> int:
        stepper = self.stepper
        keys = self._keys
        before = self._steps
        stack = read_stack(self.env, whole=stepper.engine.whole)
        stack.require_reset(stepper.engine.is_reset(self.env.unwrapped))
        if stack.steps_left == 0:
            return 0
        if keys.clocks and self._verified:
            # A new episode may have another time limit, and so may one that outlives its limit.
            live = [dict(attributes_of(layer)) for layer in stack.simulated]
            self._verified = keys.clocks[0].read(live) >= self._last_reading and keys.steps_left(live) != 0
        if not self._verified:
            self._check(budget, observation, info)
        elif keys.clocks:
            with stepper.sandbox(0.0):
                keys.audit(budget)
        self._follow(budget)
        self._verified = True
        self.random = bool(stepper.proxies.used) or self._has_particles
        return self._steps - before

    def verify_again(self, budget: int, observation: Any, info: Info | None) -> int:
        """Repeat the check of the copy, from the env's present state. Returns the steps simulated."""
        before = self._steps
        self._replay(budget, observation, info)
        return self._steps - before

    def _replay(self, budget: int, observation: Any, info: Info | None) -> list[Transition]:
        stop_at = self._steps + budget

        def attempt() -> list[Transition]:
            n_steps = min(CHECKED_STEPS, max(0, stop_at - self._steps) // STEPS_PER_TRANSITION)
            n_steps = min(n_steps, self.options.horizon or n_steps)
            return verify(self.stepper, observation, info, n_steps, self.options.tolerance)

        return until_fresh(attempt)

    def _check(self, budget: int, observation: Any, info: Info | None) -> None:
        stepper = self.stepper
        stop_at = self._steps + budget
        transitions = self._replay(budget, observation, info)
        for transition in transitions[-1:]:
            self.state_bytes = transition.after.env_copy.weigh(transition.after)
        self._observed = _find_observation(transitions)
        if type(stepper.engine) is Engine and transitions and stop_at - self._steps >= COUNTED_STEPS:
            with stepper.sandbox(0.0):
                self.default_budget = budget_for(stepper, transitions)
        states = (values for transition in transitions for values in transition.after.attributes)
        numbers = (
            value for values in states for value in values.values() if isinstance(value, (int, np.integer))
        )
        self.probe.has_large_integers = bool(max(numbers, default=0) > LARGE)
        followed = self.probe.steps
        self._follow(budget)
        if self._keyed:
            with stepper.sandbox(0.0):
                self._keys.find_clocks(transitions, stop_at - self._steps + self.probe.steps - followed)

    def _follow(self, budget: int) -> None:
        report = self.report
        engine = self.stepper.engine
        has_belief = (self.options.sees != "state" and engine.resets) or self.options.resample is not None
        if report is not None and has_belief:
            self.report = None
            until_fresh(lambda: self.belief.follow(report, budget))
            self.findings = self.belief.findings()
            # Walkers that pooled their states would act on what is hidden, as on an engine's features.
            self._keyed &= not (self.findings.notes and engine.shows_observation)

    @property
    def _steps(self) -> int:
        return self.stepper.steps + self.probe.steps

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack = read_stack(self.env, whole=self.stepper.engine.whole)
        stepper = self.stepper
        keys = self._keys
        if not self._verified:
            self.verify(self.default_budget // 4, observation, info)
        self._follow(self.default_budget // 4)
        root = until_fresh(stepper.replicate).root
        if stepper.has_new_surroundings():
            keys.forget()
        self._concealed = root.env_copy.concealed
        self._has_particles = self.belief.is_uncertain
        self.random = bool(stepper.proxies.used) or self._has_particles
        is_whole = len(read_stack(self.env, whole=True).simulated) == len(stack.simulated)
        viewed = root
        self._particles = None
        if self._has_particles:
            root.particles = self._particles = RootParticles(stepper, root, self.belief, self.probe)
            if observation is None or not (is_whole and stepper.engine.shows_observation):
                (viewed,) = self._in_particles([root], [0.5])
        root.view = self._view(viewed, observation if is_whole else None)
        mask = (
            stepper.root_mask(root.env_copy, observation, info)
            if stepper.masked
            or info is not None
            or root.env_copy.mask_source
            or isinstance(observation, dict)
            else None
        )
        if stepper.masked and mask is None:
            if info is None:
                raise SimulatorError(
                    "the env reports action masks: call act(obs, info), so that they are obeyed"
                )
            mask = np.ones(self.codec.n_choices, dtype=np.bool_)
        stepper.masked = mask is not None

        limits = (stack.steps_left, keys.steps_left(root.attributes))
        steps_left = min((limit for limit in limits if limit is not None), default=None)
        elapsed = stack.elapsed
        if keys.clocks:
            self._last_reading = keys.clocks[0].read(root.attributes)
            elapsed = self._last_reading if elapsed is None else elapsed
        if self._keyed and self._has_particles:
            root.key = keys.unique()
        key = keys.of(root) if self._keyed else None
        return Root(np.array([root]), steps_left, elapsed, mask, key, observation)

    def resets(self, seeds: list[int]) -> list[Reset]:
        """Simulated ones, each with a snapshot of a copy of its own."""
        stepper = self.stepper
        if stepper.engine.for_resets() is not stepper.engine:
            return []
        until_fresh(stepper.replicate)  # A new child has yet to find what the env's code reaches.

        def read(stack: Stack, observation: Any) -> Snapshot:
            with stepper.sandbox(0.0, learn=False):
                root = EnvCopy(stack, stepper.copy_options).root
                root.view = self._view(root, observation if stack.simulated == stack.layers else None)
            return root

        return simulate_resets(stepper, seeds, read)

    def _view(self, root: Snapshot, observation: Any) -> Any:
        """What a step to `root` would have shown, as far as that can be told."""
        engine = self.stepper.engine
        env_copy = root.env_copy
        if not engine.shows_observation:
            env_copy.load(root)
            return engine.features(env_copy.base, None)
        if observation is None and self._observed is not None:
            return root.attributes[self._observed[0]].get(self._observed[1])
        return observation

    def _in_particles(self, states: Iterable[Snapshot], noise: Iterable[float]) -> list[Snapshot]:
        """`states`, with the particle that its noise picks in place of each root."""
        with self.stepper.sandbox(0.0, learn=False):
            pairs = zip(states, noise, strict=True)
            return [state if state.particles is None else state.particles(draw) for state, draw in pairs]

    def latents(self, states: States, noise: Floats) -> Floats | None:
        if not self._has_particles:
            return None
        paths = self.belief.latent_paths
        rows = []
        for snapshot in self._in_particles(states, noise):
            roots = self.probe.main_roots(snapshot.attributes)
            numbers = {
                path: contents.flatten(fields.get(roots, path)) for path in self._latent_sizes or paths
            }
            if self._latent_sizes is None:
                smallest = sorted(paths, key=lambda path: len(numbers[path]))
                self._latent_sizes = {path: len(numbers[path]) for path in smallest if type(path[0]) is int}
            parts = [np.resize(numbers[path], size) for path, size in self._latent_sizes.items()]
            rows.append(np.concatenate([np.zeros(1), *parts])[:MOST_LATENTS])
        return np.array(rows).clip(-1e30, 1e30)

    def observe(self, states: States) -> list[Any]:
        return [snapshot.view for snapshot in states]

    def shown(self, states: States) -> Any:
        return states[0].view if self.stepper.engine.shows_observation else None

    def difference(self, expected: States, found: States) -> str | None:
        (first,) = expected
        (second,) = found
        margin = max(ROUNDING, self.options.tolerance)
        difference: str | None = first.env_copy.difference(first, second, margin)
        if difference is None and not self.stepper.engine.shows_observation:
            return first_difference(first.view, second.view, "the state's features", margin)
        return difference

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        self.check_batch(states, (), actions, lengths, noise)
        stepper = self.stepper
        n_steps, count = noise.shape
        steps_before = stepper.steps
        was_masked = stepper.masked
        decoded = self.codec.decode_all(actions.swapaxes(0, 1).reshape(count * n_steps, -1))
        draws = noise.T.tolist()
        moving = np.flatnonzero(lengths > 0).tolist()
        jobs = [
            (states[walker], decoded[walker * n_steps : walker * n_steps + length], draws[walker][:length])
            for walker, length in zip(moving, lengths[moving].tolist(), strict=True)
        ]
        try:
            if any(state.particles is not None for state, _, _ in jobs):
                starts = self._in_particles((job[0] for job in jobs), (job[2][0] for job in jobs))
                jobs = [(start, *job[1:]) for start, job in zip(starts, jobs, strict=True)]
            results = self._run(jobs)
            if stepper.masked != was_masked:
                raise StaleRoot("the env has begun to report action masks")
        except StaleRoot as stale:
            stale.steps = stepper.steps - steps_before
            raise
        finally:
            self.random = bool(stepper.proxies.used) or self._has_particles

        keyed = self._keyed and n_steps == 1
        states, rewards, features = states.copy(), [[0.0] * n_steps] * count, [each.view for each in states]
        steps = [0] * count
        ended = [False] * count
        keys = [0] * count
        room = self.most_states // 2
        masks = np.ones((count, self.codec.n_choices), dtype=np.bool_) if stepper.masked else None
        has_costs = any(move.costs is not None for move, _ in results)
        costs = np.zeros((count, len(stepper.cost_names))) if has_costs else None
        for walker, job, (move, snapshot) in zip(moving, jobs, results, strict=True):
            steps[walker] = taken = len(move.rewards)
            states[walker] = snapshot
            features[walker] = move.features
            snapshot.view = move.features
            rewards[walker] = move.rewards + [0.0] * (n_steps - taken)
            # The root's `steps_left` already stands for a clock that runs out, so that is not an ending.
            ended[walker] = move.terminated or (
                move.truncated and self._keys.steps_left(snapshot.attributes) != 0
            )
            if costs is not None:
                costs[walker] = move.costs or 0.0
            if masks is not None and move.mask is not None:
                masks[walker] = move.mask
            if keyed and not ended[walker]:
                keys[walker] = self._keys.of(snapshot)
            if keyed and self._keys.is_auditing:
                # The env may have changed the action that it was given.
                action = self.codec.decode(actions[0, walker])
                self._keys.notice(Transition(job[0], action, job[2][0], move, snapshot), room)
        # Weighing costs as much as a few steps.
        if results and steps_before // WEIGHED_EVERY != stepper.steps // WEIGHED_EVERY:
            snapshot = results[-1][1]
            self.state_bytes = max(self.state_bytes, snapshot.env_copy.weigh(snapshot))
        arrays = np.array(rewards).T.copy(), np.array(steps), np.array(ended), stack_features(features)
        return Outcome(states, *arrays, np.array(keys) if keyed else None, masks, costs)

    def advised(self, action: Any) -> None:
        self.stepper.engine.advised(action)

    def use_workers(self, count: int) -> None:
        self._n_workers = count
        self._payoff = None

    def offer_workers(self, count: int) -> None:
        """Use `count` cores if that saves time."""
        self._n_workers = count
        self._payoff = self._payoff or Payoff()

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()
            self._workers = None

    def _run(self, jobs: list[Job]) -> list[tuple[Move, Snapshot]]:
        if self._n_workers == 1 or len(jobs) <= 1:
            return self.stepper.run(jobs)
        if self._payoff is not None and not self._payoff.is_worth_sharing(jobs):
            return self._payoff.run(self.stepper, jobs)
        env_copies = list(dict.fromkeys(snapshot.env_copy for snapshot, _, _ in jobs))
        if self._workers is None or not self._workers.adopt(env_copies):
            self.close()
            # With the particles that are already made, later batches need no new fork.
            known = list(dict.fromkeys([*env_copies, *(self._particles.copies() if self._particles else ())]))
            self._workers = Workers(self.stepper, known, self._n_workers)
        return self._workers.run(jobs)


def _find_observation(transitions: list[Transition]) -> Place | None:
    """The one attribute that equalled the observation after each of `transitions`, if there is just one."""
    places = [
        (index, name)
        for step in transitions[:1]
        for index, values in enumerate(step.after.attributes)
        for name in values
    ]
    for step in transitions:
        shown = step.move.features
        places = [
            (index, name)
            for index, name in places
            if isinstance(shown, (int, np.integer, np.ndarray))
            and first_difference(shown, step.after.attributes[index].get(name), "", ROUNDING) is None
        ]
    return places[0] if len(places) == 1 else None
