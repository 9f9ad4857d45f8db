"""The simulator on which synthesis runs its swarms."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from stepswarm.envs.programs.fitting.constants import solve
from stepswarm.envs.programs.fitting.views import View
from stepswarm.envs.programs.listing import INTERCEPT, Listing
from stepswarm.envs.programs.machine import CONSTANT, Machine, Registers, pack, unpack
from stepswarm.envs.programs.operations import Operation
from stepswarm.envs.programs.search.edits import NONE, SCRATCH, WIDTH, resolve
from stepswarm.envs.programs.search.selection import Goal, Selection, blank_selection, consider, remove_dead
from stepswarm.planner import Outcome, Root, Simulator
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States

MOST_KEPT = 18
CAPACITY = MOST_KEPT + SCRATCH
FEATURE_ROWS = 12


class SynthesisSimulator(Simulator):
    """A step tries one instruction, and its reward is the fall in the walker's cost (see `selection`).

    An action is the machine's, or an edit (see `edits`). An invalid result is never written, but ends
    nothing: the walker's program was sound before it, and still is.
    """

    name = "synthesis"
    random = False

    def __init__(
        self, view: View, columns: Integers, operations: Sequence[Operation], price: float, most_terms: int
    ) -> None:
        """`columns` (count,) are those of the view that programs may read."""
        super().__init__(spaces.Box(-np.inf, np.inf, (WIDTH,), np.float64))
        self._n_columns = len(view.columns)
        self._columns = columns.tolist()
        self._view = view = view._replace(columns=view.columns[columns])
        self._machine = Machine(view.columns, operations, CAPACITY, drop_duplicates=True)
        usable = np.flatnonzero(np.isfinite(view.transform(view.columns)).all(axis=1)).tolist()
        self._free_terms = (INTERCEPT, *usable)
        start = solve(view.design(Listing(len(columns), (), self._free_terms)), view.targets)
        assert start is not None
        self._goal = Goal(
            np.ascontiguousarray(start.basis), start.residuals, view.weights, price, MOST_KEPT, most_terms
        )

    def start(self, seed: Listing | None) -> Root:
        """The empty program, or the part of `seed` that pays in this view."""
        machine = self._machine._replace(drop_duplicates=False)
        moving = np.ones(1, dtype=np.bool_)
        registers = machine.blank()
        selection = blank_selection(self._goal, CAPACITY)
        places = dict(zip(self._columns, range(len(self._columns)), strict=True))
        for register, (operation, operands) in enumerate(seed.instructions if seed else (), self._n_columns):
            read = [places[each] if isinstance(each, int) else CONSTANT for each in operands]
            constant = sum(each for each in operands if isinstance(each, float))
            action = np.array([[machine.operations.index(operation), read[0], read[-1], constant]])
            if not self._try(machine, registers, selection, action, moving, prune=False).all():
                break
            places[register] = len(places)
        remove_dead(len(self._columns), registers, selection, 0)
        return Root(pack(registers, selection))

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        registers = unpack(Registers, states)
        selection = unpack(Selection, states)
        costs = np.empty((len(actions) + 1, len(states)))
        pending = np.full((len(states), 3), NONE)
        arities = self._machine.arities
        costs[0] = self._costs(selection)
        for step, action in enumerate(actions):
            resolved = resolve(action, arities, len(self._columns), registers, selection.n_kept, pending)
            self._try(self._machine, registers, selection, resolved, step < lengths, prune=True)
            costs[step + 1] = self._costs(selection)
        # Two programs are far apart if their errors have different shapes, whatever their sizes.
        features = selection.residuals[:, 0, :FEATURE_ROWS] / np.sqrt(selection.losses)[:, None]
        ended = np.zeros(len(states), dtype=np.bool_)
        return Outcome(pack(registers, selection), costs[:-1] - costs[1:], lengths, ended, features)

    def listing(self, state: np.void) -> Listing:
        """A walker's program, over all the view's columns."""
        count = state["n_kept"]
        n_read = len(self._columns)
        instructions = self._machine.read(state["code"][:count], state["constants"][:count])
        terms = (*self._free_terms, *(state["terms"][: state["n_terms"]] + n_read).tolist())
        return Listing(n_read, instructions, terms).moved(self._columns, self._n_columns)

    def _try(
        self, machine: Machine, registers: Registers, selection: Selection, actions: Floats, moving: Flags,
        *, prune: bool,
    ) -> Flags:  # fmt: skip
        results = machine.execute(registers, actions, moving)
        features = self._view.transform(results.values)
        n_read = len(self._columns)
        consider(self._goal, n_read, registers, selection, results.walkers, results.written, features, prune)
        return results.written

    def _costs(self, selection: Selection) -> Floats:
        return np.log(selection.losses) + self._goal.price * selection.sizes
