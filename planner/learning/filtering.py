"""Fitting the filter of `memory.py` to simulated histories, whose latents are known.

Least squares on a latent estimates its posterior mean. So each step's latents are regressed on the memory
before it and on what the step showed. Those memories must come from a filter too:

1. Forward training. A filter that is fitted to the first steps gives the memories for the next few.
2. Rounds. A filter is fitted to all steps and run from the root, and the memories move towards its own.

A moment is kept only if it predicts held-out histories clearly better than the present features do. The first
histories are of random actions, and later ones of the leading policy.
"""

from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.learning.memory import (
    KIND,
    LATENT,
    MEAN,
    PROBABILITY,
    VARIANCE,
    Filter,
    exact_memory,
    groups_of,
    statistics,
)
from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.learning.ridge import fit_ridge
from stepswarm.planner.rollouts.rollout import Rollouts, StateBatch
from stepswarm.planner.rollouts.siblings import rollout_siblings
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.support.arrays import Flags, Floats, Singles

BATCH_STEPS = 2**15  # The most that one batch of histories holds.
AMPLE_STEPS = 50_000  # A filter that was fitted to more is final, since a fit takes time.
GROWTH = 1.5  # The factor by which the steps must grow from one fit to the next.
FEWEST_HISTORIES = 64  # In a random batch. With fewer, the held-out ones could show nothing.
LONGEST_HISTORY = 32  # In a random batch. Longer ones would be too few to show a latent that stays fixed.
LONGEST_HOLD = 8  # Of a random action, so that histories both repeat actions and mix them.
HELD_OUT = 4  # One history in so many.
ROUNDS = 10  # With fewer, a linear filter is still far from Kalman's.
DEPTH_GROWTH = 1.4  # In forward training, so that all its fits cost about as much as three rounds.
DAMPING = 0.3  # The share of the way that memories move in a round. Whole moves oscillate.
MOST_GROUPS = 16  # Up to so many actions each get output weights of their own.
MOST_LEVELS = 12  # A latent with up to so many values gets a probability for each.
MOST_CANDIDATES = 64  # Moments that are tried. The means come first.
MOST_MOMENTS = 12  # Means and probabilities that are kept, since each slows every simulated step.
LEAST_GAIN = 0.05  # The share of a mean's or a probability's squared error that memory must remove.
LEAST_LATE_GAIN = 0.25  # The same, after a large batch, since networks that have learnt much must restart.
LEAST_STEP_GAIN = 0.01  # The same, for what a single step shows.
LEAST_VARIANCE_GAIN = 0.01  # The same for a variance, whose targets are mostly noise.
SIGNIFICANCE = 3  # Standard errors, for such a gain.


class Histories(NamedTuple):
    """What some walkers saw from one root, and what was true.

    Attributes:
        particles: (latents, particles) at the root.
        features: (features, steps + 1, walkers) as offsets, with the root's first.
        actions, rewards: (width, steps, walkers) and (steps, walkers)
        latents: (latents, steps, walkers) after each step.
        moved: (steps, walkers) whether the step was taken.
        time: The root's, in the episode.
    """

    particles: Floats
    features: Singles
    actions: Floats
    rewards: Floats
    latents: Floats
    moved: Flags
    time: float


class FilterTrainer:
    """Collects the histories of one episode, and gives `observer` a better filter as they grow."""

    def __init__(self, observer: HistoryObserver) -> None:
        self._observer = observer
        self._batches: list[Histories] = []

    def refresh(self) -> bool:
        """Fit a filter, if one is due. Returns whether the memory has other entries than before."""
        observer = self._observer
        if not self._is_wanted() or (particles := observer.particles()) is None:
            return False
        self._batches = [each for each in self._batches if len(each.particles) == len(particles)]
        if not self._batches:
            self._explore()
        old = self._present()
        n_steps = sum(int(batch.moved.sum()) for batch in self._batches)
        if n_steps == 0 or (old is not None and n_steps < GROWTH * old.n_steps) or observer.context.overdue:
            return False
        new = Fit(observer, self._batches).best_filter(old)
        had_memory = observer.filter is not None and observer.filter.size > 0
        observer.use(new)
        return (had_memory or new.size > 0) and (old is None or new.moments is not old.moments)

    def record(self, rollouts: Rollouts) -> None:
        """Keep the histories of walkers that started at the root and acted only on what they saw."""
        observer = self._observer
        if not self._is_wanted() or (particles := observer.particles()) is None:
            return
        rollouts = rollouts.of(np.arange(len(rollouts.steps))[: BATCH_STEPS // len(rollouts.rewards)])
        states = rollouts.track.flattened().states
        latents = observer.latents(states, np.full(len(states), 0.5))
        if latents is None:
            return
        start = StateBatch.at(observer.root, len(rollouts.steps), observer)
        inputs = np.concatenate([start.inputs[None], rollouts.track.inputs])
        features = np.ascontiguousarray(inputs.transpose(2, 0, 1)[: len(observer.origin)])
        actions = rollouts.actions.transpose(2, 0, 1)
        time = float(observer.root_inputs[0, -1])
        latents = latents.reshape(len(latents), *rollouts.moved.shape)
        self._batches.append(
            Histories(particles, features, actions, rollouts.rewards, latents, rollouts.moved, time)
        )

    def _present(self) -> Filter | None:
        """The observer's filter, unless it is of other latents than the root has."""
        own = self._observer.filter
        particles = self._observer.particles()
        return own if own is not None and particles is not None and own.n_latents == len(particles) else None

    def _is_wanted(self) -> bool:
        own = self._present()
        return own is None or own.n_steps < AMPLE_STEPS

    def _explore(self) -> None:
        """Record random actions, with up to half of the budget."""
        observer = self._observer
        context = observer.context
        budget = min(context.remaining // 2, BATCH_STEPS, context.simulator.most_states)
        depth = min(observer.root.steps_left or NO_LIMIT, LONGEST_HISTORY, budget // FEWEST_HISTORIES)
        if depth < 2:
            return
        count = budget // depth
        rows = np.zeros((count, context.codec.width))
        holds = np.zeros(count, np.int64)

        def policy(context: Context, batch: StateBatch, draws: Floats) -> Floats:
            fresh_rows, fresh_holds = context.sampler(count, LONGEST_HOLD, context.rng)
            rows[holds == 0] = fresh_rows[holds == 0]
            holds[:] = np.where(holds == 0, fresh_holds, holds) - 1
            return rows.copy()

        start = StateBatch.at(observer.root, count, observer)
        self.record(rollout_siblings(context, start, 1, policy, depth, None, observer, tracks=True))


class Fit:
    """The regressions on some batches of histories. A sample is a step that was taken."""

    def __init__(self, observer: HistoryObserver, batches: list[Histories]) -> None:
        self._batches = batches
        self._origin = observer.origin
        moved = _join([each.moved for each in batches])
        self._moved = moved
        self._features = _join([each.features for each in batches])
        self._actions = _join([each.actions for each in batches])
        self._rewards = _join([each.rewards for each in batches])
        self._latents = _join([each.latents for each in batches])[:, moved]
        steps, self._walkers = np.nonzero(moved)
        self._counts = [each.moved.shape[1] for each in batches]
        self._times = steps + np.repeat([each.time for each in batches], self._counts)[self._walkers]
        self._is_held = self._walkers % HELD_OUT == 0
        self._shown = self._features[:, 1:][:, moved]
        codec = observer.context.codec
        self._n_groups = int(codec.n_actions) if codec.n_actions <= MOST_GROUPS else 1
        self._strides = np.zeros(codec.width + 1)
        if self._n_groups > 1:
            self._strides[:-1] = np.cumprod([1, *(codec.high - codec.low + 1)[:-1]])
            self._strides[-1] = -self._strides[:-1] @ codec.low
        self._groups = groups_of(self._strides, self._actions[:, moved])

    def best_filter(self, old: Filter | None) -> Filter:
        """It keeps the moments of `old` unless it finds far more, since the networks are fitted to those."""
        candidates = self._candidates()
        if not self._needs_rewards(candidates):
            self._rewards = np.zeros_like(self._rewards)
        candidates, memories = self._screened(candidates)
        gains = self._gains(statistics(candidates, self._latents), memories)
        is_late = old is not None and 2 * old.n_steps > BATCH_STEPS
        count = min(MOST_MOMENTS, int((gains > (LEAST_LATE_GAIN if is_late else LEAST_GAIN)).sum()))
        if old is not None and 0 < old.size >= count / 2:
            return self._refit(old)
        kept = np.sort(np.argsort(-gains)[:count])
        found = self._with_variances(candidates[kept], memories[kept])
        return found._replace(first=self._first(found.moments))

    def _screened(self, moments: Floats) -> tuple[Floats, Singles]:
        """`moments` with their memories, less those that would only add noise to the others' inputs.

        Those are the ones that the features show, and the ones that nothing predicts.
        """
        moments = moments[self._memoryless(statistics(moments, self._latents)).any(axis=1)]
        targets = statistics(moments, self._latents)
        _, memories = self._train(moments, targets)
        constant = (targets - targets.mean(axis=1, keepdims=True))[:, self._is_held] ** 2
        is_predicted = self._gain(constant, self._held_errors(targets, memories)) > 0
        if is_predicted.all():
            return moments, memories
        return moments[is_predicted], self._train(moments[is_predicted], targets[is_predicted])[1]

    def _held_errors(self, targets: Floats, memories: Singles) -> Floats:
        """(memory, held-out samples) squared."""
        return (self._after(memories) - targets)[:, self._is_held] ** 2

    def _memoryless(self, targets: Floats) -> Floats:
        """(outputs, held-out samples) the squared errors of a regression on the features and the time."""
        return self._errors(np.vstack([self._times, self._shown]), targets, by_action=False)

    def _with_variances(self, means: Floats, memories: Singles) -> Filter:
        """A filter of `means`, which `memories` estimate, and of those of their variances that help."""
        discrete = means[means[:, KIND] == PROBABILITY, LATENT]
        variances = means[~np.isin(means[:, LATENT], discrete)]
        variances[:, KIND] = VARIANCE
        moments = np.concatenate([means, variances])
        targets = self._targets(moments, memories)
        found, memories = self._train(moments, targets)
        # The filter has no clock, so it needs even a variance that depends on the time alone.
        timeless = self._errors(self._shown, targets, by_action=False)
        gains = self._gain(timeless, self._held_errors(targets, memories))
        is_kept = (moments[:, KIND] != VARIANCE) | (gains > LEAST_VARIANCE_GAIN)
        return found if is_kept.all() else self._train(moments[is_kept], targets[is_kept])[0]

    def _refit(self, old: Filter) -> Filter:
        """A new filter of the same moments, unless `old` does better."""
        old_memories = self._starts(old.moments)
        self._run(old, old_memories, range(len(self._moved)))
        targets = self._targets(old.moments, old_memories)
        new, memories = self._train(old.moments, targets)
        best = new if self._loss(targets, memories) < self._loss(targets, old_memories) else old
        return best._replace(first=old.first, n_steps=new.n_steps)

    def _targets(self, moments: Floats, memories: Singles) -> Floats:
        """(memory, samples). That of a variance is the squared error of its mean in `memories`."""
        targets = statistics(moments, self._latents)
        for row in np.flatnonzero(moments[:, KIND] == VARIANCE):
            mean = np.argmax(moments[:, LATENT] == moments[row, LATENT])
            targets[row] = (targets[row] - self._after(memories)[mean]) ** 2
        return targets

    def _loss(self, targets: Floats, memories: Singles) -> float:
        """On the held-out samples. Logarithms make it the same in any units."""
        return float(np.log(self._held_errors(targets, memories).sum(axis=1) + 1e-30).sum())

    def _candidates(self) -> Floats:
        """(moments, 3) the means of the latents that vary, and the probabilities of those with few values."""
        means = []
        probabilities = []
        most_levels = min(MOST_LEVELS, self._moved.shape[1] // HELD_OUT)
        for latent, values in enumerate(self._latents):
            levels = np.unique(values)
            if len(levels) == 2:
                means.append((latent, PROBABILITY, levels[1]))
            elif len(levels) > 2:
                means.append((latent, MEAN, values.mean()))
            if 2 < len(levels) <= most_levels:
                probabilities += [(latent, PROBABILITY, level) for level in levels]
        return np.array([*means, *probabilities][:MOST_CANDIDATES], np.float64).reshape(-1, 3)

    def _needs_rewards(self, moments: Floats) -> bool:
        """Only where the features say nothing, since an exported policy would then have to be given them."""
        targets = statistics(moments, self._latents)
        known = np.vstack([self._times, self._actions[:, self._moved]])
        blind = self._errors(known, targets, by_action=True)
        with_features = self._errors(np.vstack([known, self._shown]), targets, by_action=True)
        if (self._gain(blind, with_features) > LEAST_STEP_GAIN).any():
            return False
        with_rewards = self._errors(np.vstack([known, self._rewards[self._moved]]), targets, by_action=True)
        return bool((self._gain(blind, with_rewards) > LEAST_STEP_GAIN).any())

    def _starts(self, moments: Floats) -> Singles:
        """(memory, steps + 1, walkers) the memory at each walker's root, at every step."""
        roots = np.column_stack([exact_memory(moments, each.particles) for each in self._batches])
        roots = roots.repeat(self._counts, axis=1)
        return roots[:, None].repeat(len(self._moved) + 1, axis=1).astype(np.float32)

    def _after(self, memories: Singles) -> Singles:
        """(memory, samples) of `memories` (memory, steps + 1, walkers)."""
        return memories[:, 1:][:, self._moved]

    def _run(self, found: Filter, memories: Singles, steps: range) -> None:
        """Fill in `memories` (memory, steps + 1, walkers) after each of `steps`."""
        for step in steps:
            before = np.concatenate([self._features[:, step], memories[:, step]])
            after = self._features[:, step + 1]
            memories[:, step + 1] = found(before, after, self._actions[:, step], self._rewards[step])

    def _regress(self, moments: Floats, targets: Floats, memories: Singles, depth: int) -> Filter:
        """On the first `depth` steps of each history, from `memories` before each step."""
        moved = self._moved[:depth]
        samples = slice(int(moved.sum()))
        before = memories[:, :depth][:, moved]
        parts = [
            self._features[:, :depth][:, moved],
            before,
            self._shown[:, samples],
            self._actions[:, :depth][:, moved],
            self._rewards[:depth][moved],
        ]
        inputs = np.vstack(parts, dtype=np.float32)
        changes = (targets[:, samples] - before).astype(np.float32)
        change = fit_ridge(inputs, changes, self._groups[samples], self._n_groups, self._is_held[samples])
        first = np.zeros((len(moments), len(self._origin) + 1))
        limits = _limits(moments, targets)
        return Filter(
            moments, self._origin, first, self._strides, limits, change, len(self._latents), len(self._times)
        )

    def _train(self, moments: Floats, targets: Floats) -> tuple[Filter, Singles]:
        """A filter for `targets` (memory, samples), and its memories (memory, steps + 1, walkers)."""
        memories = self._starts(moments)
        n_steps = len(self._moved)
        if len(moments) == 0:
            return self._regress(moments, targets, memories, 1), memories
        depth = 0
        while depth < n_steps:
            found = self._regress(moments, targets, memories, depth + 1)
            reach = min(n_steps, int(DEPTH_GROWTH * depth) + 1)
            self._run(found, memories, range(depth, reach))
            depth = reach
        rounds = []
        for _ in range(ROUNDS):
            found = self._regress(moments, targets, memories, n_steps)
            own = memories.copy()
            self._run(found, own, range(n_steps))
            rounds.append((self._loss(targets, own), found, own))
            memories += DAMPING * (own - memories)
        return min(rounds, key=lambda each: each[0])[1:]

    def _gains(self, targets: Floats, memories: Singles) -> Floats:
        """(memory,) the share of its squared error that `memories` remove, against the features and time."""
        return self._gain(self._memoryless(targets), self._held_errors(targets, memories))

    def _errors(self, inputs: Floats, targets: Floats, *, by_action: bool) -> Floats:
        """(outputs, held-out samples) the squared errors of a regression."""
        groups = self._groups * by_action
        singles = inputs.astype(np.float32)
        centred = (targets - targets.mean(axis=1, keepdims=True)).astype(np.float32)
        ridge = fit_ridge(singles, centred, groups, self._n_groups if by_action else 1, self._is_held)
        predicted = ridge(singles[:, self._is_held], groups[self._is_held])
        errors = np.square(predicted - centred[:, self._is_held], dtype=np.float64)
        # A latent that the inputs show is left with rounding alone, which is not worth removing.
        return np.where(errors.mean(axis=1, keepdims=True) > 1e-10 * targets.var(axis=1)[:, None], errors, 0)

    def _gain(self, errors: Floats, better: Floats) -> Floats:
        """(outputs,) the share of `errors` that is gone in `better`; or 0, where that may be chance."""
        histories = self._walkers[self._is_held] // HELD_OUT
        gains = np.zeros(len(errors))
        for row, gaps in enumerate(errors - better):
            totals = np.bincount(histories, gaps)
            if totals.sum() > SIGNIFICANCE * np.sqrt(len(totals)) * totals.std():
                gains[row] = totals.sum() / errors[row].sum()
        return gains

    def _first(self, moments: Floats) -> Floats:
        """(memory, features + 1) the first root's memory, moved along its regression on the features.

        Another episode may begin with other features. They count as far as this root was uncertain.
        """
        batch = self._batches[0]
        targets = statistics(moments, self._latents)
        design = np.vstack([self._shown, np.ones(len(self._times))]).T
        solution = np.linalg.lstsq(design, targets.T, 1e-6)[0]
        unexplained = (targets.T - design @ solution).var(axis=0)
        shares = statistics(moments, batch.particles).var(axis=1) / (unexplained + 1e-30)
        slopes = (solution[:-1] * shares.clip(0, 1) * (moments[:, KIND] != VARIANCE)).T
        constants = exact_memory(moments, batch.particles) - slopes @ batch.features[:, 0, 0]
        return np.column_stack([slopes, constants])


def _limits(moments: Floats, targets: Floats) -> Singles:
    """(2, memory) the range of `targets`. That of a mean is wider, since a latent may drift further."""
    lowest = targets.min(axis=1)
    highest = targets.max(axis=1)
    margin = (highest - lowest) * (moments[:, KIND] == MEAN)
    return np.array([lowest - margin, highest + margin], np.float32)


def _join(arrays: list[Any]) -> Any:
    """Arrays (..., steps, walkers) side by side, with zeros after the shorter ones."""
    longest = max(each.shape[-2] for each in arrays)
    leading = [(0, 0)] * (arrays[0].ndim - 2)
    padded = [np.pad(each, [*leading, (0, longest - each.shape[-2]), (0, 0)]) for each in arrays]
    return np.concatenate(padded, axis=-1)
