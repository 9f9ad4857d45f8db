"""An evolution strategy on the constants of formulas, judged on whole episodes.

Its coordinates are whitened: a unit along any of them changes the outputs by the same amount on the states
that were visited. So no scale of a constant has to be known.
"""

from dataclasses import dataclass

import numpy as np

from stepswarm.agents.rules.formulas import Formulas
from stepswarm.planner.forecast.episodes import Allowance, EpisodeSampler
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.toolkit import Context, Feedback, Intention, StateBatch


@dataclass(frozen=True)
class ConstantTuning:
    # Updates in one run.
    generations: int = 40
    # The most mirrored pairs in each.
    pairs: int = 24
    # The most episodes of each member, on common random numbers.
    episodes: int = 64
    # The first and last standard deviation of a variation, as a share of that of the outputs.
    spreads: tuple[float, float] = (0.25, 0.04)
    # A step, as a multiple of the mean of the variations, weighted by their ranks.
    rate: float = 3.0
    # A direction that changes the outputs less than this share of the most is left alone.
    least_effect: float = 1e-3
    # The change in the logarithm of a Lagrange multiplier, for a relative excess of 1.
    multiplier_rate: float = 0.5


TUNING = ConstantTuning()


def tune(
    sampler: EpisodeSampler, formulas: Formulas, states: Floats, allowance: Allowance, steps: int
) -> Formulas:
    """Within `steps`. `states` (samples, features) are some that the policy visits."""
    rng = np.random.default_rng(sampler.seed)
    basis = _whitening(formulas, states)
    each = steps // TUNING.generations
    n_pairs = min(TUNING.pairs, each // (2 * sampler.length))
    if basis.size == 0 or n_pairs < 2:
        return formulas
    feedback = Feedback(formulas, None, sampler.simulator.codec)
    numbers = formulas.numbers
    is_limited = np.isfinite(allowance.amounts)
    amounts = np.maximum(allowance.amounts[is_limited], 1e-9)
    levels = np.zeros(len(amounts))
    for spread in np.geomspace(*TUNING.spreads, TUNING.generations):
        moves = spread * basis @ rng.standard_normal((basis.shape[1], n_pairs))
        members = numbers[:, None] + np.hstack([moves, -moves])

        def act(context: Context, batch: StateBatch, draws: Floats, members: Floats = members) -> Floats:
            own = members.repeat(len(draws) // members.shape[1], axis=1)
            return feedback.actions(formulas.outputs_by(own, batch.inputs), batch.masks)

        sampler.seed += 1
        intention = Intention.of_feedback(feedback)._replace(policy=act)
        found = sampler.sample(intention, each, TUNING.episodes, 2 * n_pairs)
        scores = found.scores.mean(axis=1)
        used = found.needs.mean(axis=1)[:, is_limited] / amounts
        scores = scores / (scores.std() or 1) - used / (used.std(axis=0) + 1e-300) @ np.exp(levels)
        levels += TUNING.multiplier_rate * np.clip(used.mean(axis=0) - 1, -1, 1)
        gaps = scores[:n_pairs] - scores[n_pairs:]
        ranks = np.sign(gaps) * (1 + abs(gaps).argsort().argsort()) / n_pairs
        numbers = numbers + TUNING.rate * moves @ ranks / n_pairs
    return formulas.with_numbers(numbers)


def _whitening(formulas: Formulas, states: Floats) -> Floats:
    """(numbers, directions) each of which moves the outputs by their own standard deviation, in all."""
    numbers = formulas.numbers
    outputs = formulas.outputs(states)
    sizes = np.where(outputs.std(axis=0) > 0, outputs.std(axis=0), 1)
    differences = 1e-5 * np.maximum(abs(numbers), 1e-3)
    changes = [
        formulas.outputs_by((numbers + move)[:, None], states) - outputs for move in np.diag(differences)
    ]
    # An exponent of a negative base has no neighbours, and is left alone.
    jacobian = np.array([(each / sizes).ravel() * (abs(each / sizes).max() < 0.1) for each in changes]).T
    norms = np.linalg.norm(jacobian, axis=0)
    norms[norms == 0] = np.inf
    _, effects, directions = np.linalg.svd(jacobian / norms, full_matrices=False)
    kept = effects > TUNING.least_effect * effects.max()
    basis = (differences / norms)[:, None] * directions[kept].T / effects[kept]
    return np.asarray(basis * np.sqrt(outputs.size / max(1, kept.sum())))
