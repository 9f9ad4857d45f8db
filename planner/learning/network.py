"""A small neural network: a linear term, plus two layers of rectified units. Adam fits it by least squares.

It answers with a moving average of its weights, which under noisy targets is far more precise than the last.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.learning.products import LANES, correlate, multiply
from stepswarm.planner.support.arrays import Floats, Integers, Singles, Stored
from stepswarm.planner.support.compiler import addressable, call_as, in_place, inlined
from stepswarm.planner.support.errors import UserValueError

BATCH = 144  # Samples at once. A multiple of `LANES` that is no power of two keeps them in the first cache.
FARTHEST = 20  # Standard deviations. An input that lies further out counts as lying there.
LARGEST_GROWTH = 100  # Of the output weights, at a change of unit. Far larger ones would overflow a fit.
WEIGHTS, AVERAGE, MOMENTUM, SQUARES = range(4)  # Rows of `Network.numbers`.


class Forward(NamedTuple):
    """All that `predict` needs of a `Network`.

    Attributes:
        first, second, last: (members, outputs, inputs) each layer's weights.
        rows, block: Scratch, for as many samples as one member takes at once.
    """

    first: Singles
    second: Singles
    last: Singles
    scaling: Singles
    unit: float
    rows: Singles
    block: Singles


class Network:
    """Its outputs start at 0, and it ignores its inputs until they have been standardized.

    Attributes:
        shape: The numbers of inputs with the constant one, of units in a layer, and of outputs.
        numbers: (4, weights) the weights, their average, and Adam's two moments.
        scaling: (2, inputs) what is taken off each input, and what it is then multiplied by.
        unit: What the outputs are multiplied by.
    """

    def __init__(self, n_inputs: int, n_units: int, n_outputs: int, rng: np.random.Generator) -> None:
        self.shape = (n_inputs + 1, n_units, n_outputs)
        self.n_updates = 0
        size = n_units * (n_inputs + n_units + 2) + n_outputs * (n_units + n_inputs + 1)
        self.numbers = np.zeros((4, size), np.float32)
        self.scaling = np.zeros((2, n_inputs), np.float32)
        self.unit = 1.0
        for layer in _layers(self.numbers[WEIGHTS], self.shape)[:2]:
            layer[:] = rng.normal(0, layer.shape[1] ** -0.5, layer.shape)
        self.numbers[AVERAGE] = self.numbers[WEIGHTS]

    @property
    def n_inputs(self) -> int:
        return self.shape[0] - 1

    def __call__(self, inputs: Singles, members: Singles | None = None) -> Singles:
        """(outputs, samples) for `inputs` (inputs, samples). `forward` explains `members`."""
        assert len(inputs) == self.n_inputs
        count = inputs.shape[1]
        outputs = np.empty((self.shape[2], count), np.float32)
        call_as(
            predict, None, self.forward(count, members), np.ascontiguousarray(inputs, np.float32), outputs
        )
        return outputs

    def forward(self, count: int, members: Singles | None = None) -> Forward:
        """For `count` samples. With `members` (members, weights), each of those takes `LANES` in turn."""
        n_inputs, n_units, n_outputs = self.shape
        size = LANES
        if members is None:
            members = self.numbers[AVERAGE : AVERAGE + 1]
            n_blocks = max(1, math.ceil(count / BATCH))
            size *= max(1, math.ceil(count / n_blocks / LANES))
        first, second, last = map(np.ascontiguousarray, _layers(members, self.shape))
        rows = np.ones((2 * n_units + n_inputs, size), np.float32)
        block = np.empty((n_outputs, size), np.float32)
        return Forward(first, second, last, self.scaling, float(self.unit), rows, block)

    @property
    def weights(self) -> Singles:
        """(weights,) those that it answers with."""
        return np.asarray(self.numbers[AVERAGE])

    @weights.setter
    def weights(self, weights: Floats | Singles) -> None:
        self.numbers[[WEIGHTS, AVERAGE]] = weights

    def linear_places(self) -> Integers:
        """Those among the weights of the linear term, with its constants."""
        last = _layers(np.arange(len(self.weights), dtype=np.float32), self.shape)[2]
        return last[:, self.shape[1] :].astype(np.int64).ravel()

    def initial_scales(self) -> Floats:
        """(weights,) the sizes at which each layer's outputs are about as large as its inputs."""
        return np.concatenate([np.full(layer.size, layer.shape[1] ** -0.5) for layer in self.layers()])

    def fit(self, inputs: Singles, targets: Singles, order: Integers, rate: float, averaging: float) -> None:
        """Descend on the rows of `inputs` (samples, inputs) and `targets` (samples, outputs) in `order`."""
        assert (inputs.shape[1], targets.shape[1]) == (self.scaling.shape[1], self.shape[2])
        data = (inputs, targets, order, self.scaling, float(self.unit))
        n_inputs, n_units, n_outputs = self.shape
        gradient = np.empty(self.numbers.shape[1], np.float32)
        layers = _layers(self.numbers[WEIGHTS], self.shape), _layers(gradient, self.shape)
        scratch = (
            np.ones((2 * n_units + n_inputs, BATCH), np.float32),
            np.empty((n_outputs, BATCH), np.float32),
            np.empty((2, n_units, BATCH), np.float32),
            np.empty((n_units, max(n_units, n_outputs)), np.float32),
            gradient,
        )
        self.n_updates = _fit(self.numbers, layers, self.n_updates, data, (rate, averaging), scratch)

    def layers(self) -> list[Floats]:
        """The three matrices that it answers with. `_forward` gives their layout."""
        return [layer.astype(np.float64) for layer in _layers(self.numbers[AVERAGE], self.shape)]

    def stored(self) -> Stored:
        facts = np.array([*self.shape, self.n_updates, self.unit], np.float64)
        return {"numbers": self.numbers.copy(), "scaling": self.scaling.copy(), "facts": facts}

    def restore(self, stored: Stored) -> None:
        """Become the `stored` network. Raises `ValueError` unless it has the same inputs and outputs."""
        *shape, n_updates, unit = stored["facts"].tolist()
        is_sound = n_updates >= 0 and unit > 0
        if not (is_sound and tuple(shape) == self.shape):
            raise UserValueError(
                f"a network does not have {self.n_inputs} inputs and {self.shape[2]} outputs"
            )
        self.numbers[:] = stored["numbers"]
        self.scaling[:] = stored["scaling"]
        self.n_updates = int(n_updates)
        self.unit = unit

    def shrink(self, factor: float) -> None:
        """Scale down all but the linear term."""
        _layers(self.numbers[WEIGHTS], self.shape)[2][:, : self.shape[1]] *= factor

    def standardize(self, inputs: Singles, unit: float) -> None:
        """Work in the units of `inputs` (samples, inputs) and in `unit`.

        No answer changes, unless the old unit dwarfs the new. Answers in it were then only noise.
        """
        old_centre, old_gain = self.scaling
        centre = inputs.mean(axis=0, dtype=np.float64)
        spread = inputs.std(axis=0, dtype=np.float64)
        varies = spread > 1e-5 * abs(centre) + 1e-30
        gain = np.where(varies, 1 / np.where(varies, spread, 1), old_gain)
        # An input that was ignored keeps its random first weights only while nothing has been learnt.
        ratio = np.where(
            old_gain > 0, old_gain / np.where(gain > 0, gain, 1), ~varies | (self.n_updates == 0)
        )
        for row in (WEIGHTS, AVERAGE):
            first, _, last = _layers(self.numbers[row], self.shape)
            for layer in (first, last[:, self.shape[1] :]):
                layer[:, -1] += layer[:, :-1] @ ((centre - old_centre) * old_gain)
                layer[:, :-1] *= ratio
            last *= min(self.unit / unit, LARGEST_GROWTH)
        self.scaling[:] = (centre, gain)
        self.unit = unit


def _layers(weights: Singles, shape: tuple[int, int, int]) -> tuple[Singles, Singles, Singles]:
    """Views of `weights` (..., weights) as three matrices."""
    n_inputs, n_units, n_outputs = shape
    second = n_units * n_inputs
    last = n_units * (n_inputs + n_units + 1)
    members = weights.shape[:-1]
    return (
        weights[..., :second].reshape(*members, n_units, n_inputs),
        weights[..., second:last].reshape(*members, n_units, n_units + 1),
        weights[..., last:].reshape(*members, n_outputs, n_units + n_inputs),
    )


@in_place
def _forward(layers: Any, scaling: Singles, rows: Singles, outputs: Singles) -> None:
    """`rows` holds the second layer's units, the inputs, 1, and the first layer's. Each layer reads a run."""
    n_units = len(layers[0])
    farthest = np.float32(FARTHEST)
    for place in range(scaling.shape[1]):
        row = rows[n_units + place]
        centre = scaling[0, place]
        gain = scaling[1, place]
        for sample in range(len(row)):
            row[sample] = max(-farthest, min(farthest, (row[sample] - centre) * gain))
    multiply(layers[0], rows[n_units:-n_units], rows[-n_units:])
    _rectify(rows[-n_units:])
    multiply(layers[1], rows[-n_units - 1 :], rows[:n_units])
    _rectify(rows[:n_units])
    multiply(layers[2], rows[:-n_units], outputs)


@inlined
def _rectify(units: Singles) -> None:
    flat = units.flat
    for index in range(units.size):
        flat[index] = max(flat[index], np.float32(0))


@addressable
def predict(forward: Forward, inputs: Singles, outputs: Singles) -> None:
    """Fill `outputs` (outputs, samples) for `inputs` (inputs, samples)."""
    rows = forward.rows
    n_units = forward.first.shape[1]
    for start in range(0, inputs.shape[1], rows.shape[1]):
        member = start // rows.shape[1] % len(forward.first)
        layers = forward.first[member], forward.second[member], forward.last[member]
        for row in range(len(inputs)):
            _copy(inputs[row, start:], np.float32(1), rows[n_units + row])
        _forward(layers, forward.scaling, rows, forward.block)
        for row in range(len(outputs)):
            _copy(forward.block[row], np.float32(forward.unit), outputs[row, start:])


@inlined
def _copy(source: Singles, factor: np.float32, target: Singles) -> None:
    for index in range(min(len(source), len(target))):
        target[index] = factor * source[index]


@in_place
def _fit(numbers: Singles, views: Any, n_updates: int, data: Any, rates: Any, scratch: Any) -> int:
    """`views` holds the layers of the weights, and those of the gradient."""
    layers, parts = views
    inputs, targets, order, scaling, unit = data
    rows, errors, slopes, turned, gradient = scratch
    n_units = len(layers[0])
    shrink = np.float32(1 / unit)
    for start in range(0, len(order) - BATCH + 1, BATCH):
        for place in range(BATCH):
            sample = inputs[order[start + place]]
            for row in range(len(sample)):
                rows[n_units + row, place] = sample[row]
        _forward(layers, scaling, rows, errors)
        for place in range(BATCH):
            sample = targets[order[start + place]]
            for row in range(len(sample)):
                errors[row, place] -= shrink * sample[row]
        correlate(errors, rows[:-n_units], parts[2])
        _backward(layers[2], 0, errors, rows[:n_units], slopes[0], turned)
        correlate(slopes[0], rows[-n_units - 1 :], parts[1])
        _backward(layers[1], 1, slopes[0], rows[-n_units:], slopes[1], turned)
        correlate(slopes[1], rows[n_units:-n_units], parts[0])
        n_updates += 1
        _descend(
            numbers, gradient, rates[0] * math.sqrt(1 - 0.99**n_updates) / (1 - 0.9**n_updates), rates[1]
        )
    return n_updates


@in_place
def _backward(
    layer: Singles, first: int, errors: Singles, units: Singles, slopes: Singles, turned: Singles
) -> None:
    """Pass `errors` back to the `slopes` of `units`, whose weights start at the column `first` of `layer`."""
    for unit in range(len(units)):
        for row in range(len(layer)):
            turned[unit, row] = layer[row, first + unit]
    multiply(turned, errors, slopes)
    signs = units.flat
    flat = slopes.flat
    for index in range(slopes.size):
        slope = flat[index]
        flat[index] = slope if signs[index] > 0 else np.float32(0)


@inlined
def _descend(numbers: Singles, gradient: Singles, rate: float, averaging: float) -> None:
    weights = numbers[WEIGHTS]
    average = numbers[AVERAGE]
    momentum = numbers[MOMENTUM]
    squares = numbers[SQUARES]
    tiny = np.float32(1e-12)  # Moments that faded to subnormal numbers would be slow.
    for index in range(len(gradient)):
        momentum[index] += np.float32(0.1) * (gradient[index] + tiny - momentum[index])
        squares[index] += np.float32(0.01) * (gradient[index] * gradient[index] + tiny - squares[index])
    for index in range(len(gradient)):
        weights[index] -= np.float32(rate) * momentum[index] / np.sqrt(squares[index])
        average[index] += np.float32(averaging) * (weights[index] - average[index])
