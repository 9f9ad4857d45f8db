"""Programs that imitate one number of a network's action."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stepswarm.agents.rules.formulas import Formulas, count_operations, with_intercept
from stepswarm.envs.programs import Program
from stepswarm.envs.programs.data import read_data
from stepswarm.envs.programs.listing import INTERCEPT, Builder, Listing, Operand
from stepswarm.envs.programs.search.synthesis import Synthesis
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.toolkit import Feedback

OPERATIONS = ("arithmetic", "min", "max", "abs", "square")  # Those that read plainly, and extrapolate mildly.


@dataclass(frozen=True)
class ImitationTuning:
    # With so many values, a discrete number that has no mask is first tried as a quantity.
    quantity_values: int = 8
    # It stays one if a formula explains this share of its variance, since many scores are hard to read.
    quantity_fit: float = 0.5
    # If fewer actions than this share lie within their bounds, those at a bound are fitted too.
    least_inside: float = 0.1


TUNING = ImitationTuning()


@dataclass(frozen=True)
class Imitation:
    """Searches on `states` (samples, features), each for so many `seconds`."""

    states: Floats
    max_operations: int
    seconds: float
    seed: int

    def of_number(self, teacher: Feedback, column: int, labels: Floats, has_masks: bool) -> list[Program]:
        """For the `labels` (samples,) in that `column` of the actions. The closest program comes last."""
        codec = teacher.codec
        controller = teacher.controller
        low = codec.low[column]
        high = codec.high[column]
        is_few = high - low + 1 < TUNING.quantity_values
        is_quantity = np.isnan(controller.levels[controller.edges[column]]) and not is_few
        if is_quantity or codec.ordered[column] or np.ptp(labels) == 0:
            return self._quantities(labels, low, high)
        if has_masks or is_few:
            return self._front(self.states, labels.astype(int), "classification")
        programs = self._quantities(labels, low, high)
        errors = Formulas(programs[-1:]).outputs(self.states)[:, 0].clip(low, high) - labels
        if np.mean(errors**2) <= (1 - TUNING.quantity_fit) * labels.var():
            return programs
        return programs + self._front(self.states, labels.astype(int), "classification")

    def _quantities(self, labels: Floats, low: float, high: float) -> list[Program]:
        # An action at its bound only says that the formula lies beyond it.
        is_inside = (labels > low) & (labels < high)
        states = self.states
        if is_inside.mean() > TUNING.least_inside and np.ptp(labels[is_inside]) > 0:
            states = states[is_inside]
            labels = labels[is_inside]
        found = self._front(states, labels, "regression")
        sums = [
            dataclasses.replace(found[0], _listing=listing, _weights=weights)
            for listing, weights in equal_weight_sums(states, labels, self.max_operations - 1)
        ]
        return sums + found

    def _front(self, states: Floats, labels: Floats, task: str) -> list[Program]:
        """The programs that are short enough, from the shortest up."""
        search = Synthesis(
            read_data(states, labels, task),
            operations=OPERATIONS,
            max_size=self.max_operations + 1,
            seed=self.seed,
            loss="absolute" if task == "regression" else "auto",
        )
        programs = [with_intercept(each.program) for each in search.run(self.seconds).front]
        return [each for each in programs if count_operations(each) <= self.max_operations]


def equal_weight_sums(states: Floats, labels: Floats, most: int) -> Iterator[tuple[Listing, Floats]]:
    """Sums and differences of 2 to `most` features, by forward selection, with the (2, 1) weights of each.

    Such a sum, as a stock position is, takes half the operations of a linear model. The search counts both
    as equally long, and so would drop it.
    """
    n_features = states.shape[1]
    centred = states - states.mean(axis=0)
    signed = np.hstack([centred, -centred])
    is_free = np.tile(np.ptp(states, axis=0) > 0, 2)
    builder = Builder(n_features)
    total = np.zeros(len(states))
    register: Operand | None = None
    for _ in range(min(most, int(is_free.sum()) // 2)):
        trials = total[:, None] + signed
        fits = abs((labels - labels.mean()) @ trials) / (np.linalg.norm(trials, axis=0) + 1e-300)
        is_negative, feature = divmod(int(np.where(is_free, fits, -1).argmax()), n_features)
        is_free[[feature, n_features + feature]] = False
        total += (-1 if is_negative else 1) * centred[:, feature]
        if register is None:
            register = feature
            continue
        register = builder.write("subtract" if is_negative else "add", register, feature)
        listing = builder.finish([register, INTERCEPT])
        terms = np.column_stack(np.broadcast_arrays(*listing.run(states.T)))
        yield listing, np.linalg.lstsq(terms, labels[:, None])[0]
