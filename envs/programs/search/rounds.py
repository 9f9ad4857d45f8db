"""One round of synthesis: a `Swarm` whose walkers are programs, in one view of the data."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from stepswarm.envs.programs.fitting.views import View, look
from stepswarm.envs.programs.listing import Listing
from stepswarm.envs.programs.machine import CONSTANT, SCALED
from stepswarm.envs.programs.operations import GROUPS, Operation
from stepswarm.envs.programs.search.edits import INSERT, LATEST, NO_EDIT, REWIRE, SWAP_OPERATION
from stepswarm.envs.programs.search.simulator import SynthesisSimulator
from stepswarm.planner import Outcome, Settings
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.toolkit import NO_LIMIT, Context, Guide, Search, Walkers

WALKER_ROWS = 128 * 40  # Walkers times rows, so that every round takes about as long.
STRIDE = 24  # Instructions tried between two rounds of cloning.
MOST_EPOCHS = 40
PATIENCE = 6  # Epochs without progress.
SOLVED = 1e-20
SCRIPT_LENGTH = 2**15
# A round draws its limit on terms. With many, a series can mimic a law so well that it hides it.
TERM_LIMITS = (1, 2, 2, 3, 4, 8, 8)
DEARER = (1, 2, 4, 8, 16)  # A round hands on its best program at each of these multiples of its price.
EDIT_SHARES = {NO_EDIT: 0.6, INSERT: 0.25, REWIRE: 0.1, SWAP_OPERATION: 0.05}
PLAIN_CONSTANTS = (1.0, 1.0, 1.0, 2.0, 2.0, 0.5, 3.0, math.pi, 2 * math.pi)
PLAIN_EXPONENTS = (-2.0, -0.5, 1.5, 3.0, 3.0, 4.0)
# How often each operation is drawn, where the rest have 1. Arithmetic has many more operands to try.
SHARES = dict.fromkeys(GROUPS["arithmetic"], 4.0) | dict.fromkeys(
    ("tan", "arcsin", "arctan", "tanh", "log", "power"), 0.4
)


def draw_script(operations: Sequence[Operation], count: int, rng: np.random.Generator) -> Floats:
    """(count, WIDTH) random actions, in short chains where each tends to read the result before it."""
    shares = np.array([SHARES.get(operation.name, 1.0) for operation in operations])
    chosen = rng.choice(len(operations), count, p=shares / shares.sum())
    binary = np.array([operation.arity == 2 for operation in operations])[chosen]
    is_power = np.array([operation.name == "power" for operation in operations])[chosen]

    def sometimes(chance: float | Floats) -> Flags:
        return rng.random(count) < chance

    wipes = sometimes(0.2)
    first, second = rng.integers(2**20, size=(2, count))
    first[~wipes & sometimes(0.65)] = LATEST
    fixed = binary & sometimes(np.where(is_power, 0.8, 0.15))
    plain = is_power | sometimes(0.6)
    constants = np.where(plain, rng.choice(PLAIN_CONSTANTS, count), rng.lognormal(size=count))
    constants[is_power] = rng.choice(PLAIN_EXPONENTS, is_power.sum())
    second[fixed] = np.where(plain | sometimes(0.5), CONSTANT, SCALED)[fixed]
    swapped = binary & sometimes(0.5) & ~(is_power & fixed)
    operands = np.where(swapped, (second, first), (first, second))
    edits = rng.choice(list(EDIT_SHARES), count, p=list(EDIT_SHARES.values()))
    wipes |= (edits != NO_EDIT) & sometimes(0.6)
    # Changes to a constant come in every size, from a fifth of a percent up.
    factors = 1 + np.where(sometimes(0.5), -0.9, 2.0) * 0.002 ** rng.random(count)
    return np.column_stack([chosen, *operands, constants, wipes, edits, *rng.random((2, count)), factors])


class SynthesisGuide(Guide):
    """Each epoch, gives every walker a stretch of one long random script.

    Attributes:
        best: By size, the state of the lowest loss that any walker has had.
    """

    def __init__(self, context: Context, script: Floats, n_walkers: int) -> None:
        super().__init__(context, ((1, 1.0, 1.0),), n_walkers, MOST_EPOCHS, NO_LIMIT)
        self._script = script
        self.best: dict[float, np.void] = {}

    def draw(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        starts = self.context.rng.integers(len(self._script) - STRIDE, size=self.n_walkers)
        return self._script.take(starts + np.arange(STRIDE)[:, None], axis=0), np.full(self.n_walkers, STRIDE)

    def rate(self, walkers: Walkers, outcome: Outcome) -> tuple[Floats, Floats]:
        sizes = walkers.states["sizes"]
        losses = walkers.states["losses"]
        order = np.argsort(losses)
        for walker in order[np.unique(sizes[order], return_index=True)[1]]:
            if sizes[walker] not in self.best or losses[walker] < self.best[sizes[walker]]["losses"]:
                self.best[sizes[walker]] = walkers.states[walker].copy()
        return super().rate(walkers, outcome)


class Rounds:
    """Runs swarms with one repertoire."""

    def __init__(self, operations: Sequence[Operation], settings: Settings, rng: np.random.Generator) -> None:
        self._operations = operations
        self._settings = settings
        self._rng = rng

    def compile(self) -> None:
        """Run a tiny round, so that compiling or loading the kernels takes no time from a search."""
        points = np.linspace(1, 2, 8)[None]
        twin = Rounds(self._operations, self._settings, np.random.default_rng(0))
        twin.run(look("sum", points, np.cos(9 * points)), np.arange(1), 1.0, None, lambda: True)

    def run(
        self, view: View, columns: Integers, price: float, seed: Listing | None, is_over: Callable[[], bool]
    ) -> list[Listing]:
        """The best programs over `columns` at `price`, and at dearer ones, for a start from `seed`."""
        simulator = SynthesisSimulator(
            view, columns, self._operations, price, int(self._rng.choice(TERM_LIMITS))
        )
        root = simulator.start(seed)
        if root.state["losses"][0] < SOLVED:
            return [simulator.listing(root.state[0])]
        context = Context(simulator, self._settings, int(self._rng.integers(2**62)))
        context.set_budget(NO_LIMIT)
        n_walkers = max(24, WALKER_ROWS // max(40, len(view.weights)))
        guide = SynthesisGuide(context, draw_script(self._operations, SCRIPT_LENGTH, self._rng), n_walkers)
        search = Search(root, guide)
        record = 0.0
        progressed = 0
        while search.step() and search.epoch < progressed + PATIENCE and not is_over():
            if min(state["losses"] for state in guide.best.values()) < SOLVED:
                break
            if (score := search.walkers.records.scores.max()) > record + price / 4:
                record = score
                progressed = search.epoch
        sizes = np.array(list(guide.best))
        losses = np.log([state["losses"] for state in guide.best.values()])
        chosen = dict.fromkeys(sizes[(losses + factor * price * sizes).argmin()] for factor in DEARER)
        return [simulator.listing(guide.best[size]) for size in chosen]
