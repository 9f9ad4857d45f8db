"""Traces that were given up as too long, so that a second agent on the same env does not repeat one.

A trace is a function of the action space, of the form of what it reads, and of the few parameters whose
values it consults. If all those are the same, it would fail again.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.wrappers import Stack
from stepswarm.envs.simulators.compiled.symbolic.graph import ancestors, evaluate
from stepswarm.envs.simulators.compiled.symbolic.layouts import Mismatch
from stepswarm.envs.simulators.compiled.tracing.classes import with_class_checks
from stepswarm.envs.simulators.compiled.tracing.inputs import Reader
from stepswarm.envs.simulators.compiled.tracing.objects import ObjectModel
from stepswarm.planner.support.arrays import Floats, Integers


class Premises(NamedTuple):
    """What one pass of tracing went by: its reads, and the `values` at some `positions` of its memory."""

    reader: Reader
    positions: Integers
    values: Floats

    @classmethod
    def of(cls, m: ObjectModel) -> "Premises":
        loads = [node for node in ancestors(m.consulted) if node.operation == "load"]
        positions = np.array([evaluate(load.arguments[0], m.memory) for load in loads]).astype(np.int64)
        return cls(m.inputs.reader(), positions, np.take(m.memory, positions, mode="clip"))

    def hold_for(self, stack: Stack) -> bool:
        try:
            memory, _ = self.reader.read(stack)
        except (Mismatch, LookupError, OverflowError, TypeError):
            return False
        return np.array_equal(np.take(memory, self.positions, mode="clip"), self.values, equal_nan=True)


class Failure(NamedTuple):
    space: Any
    passes: list[Premises]
    site: str


_RECENT = deque[Failure](maxlen=8)


def remember(space: Any, passes: list[Premises], site: str) -> None:
    checked = [each._replace(reader=with_class_checks(each.reader)) for each in passes]
    _RECENT.appendleft(Failure(space, checked, site))


def recall(stack: Stack, space: Any) -> Failure | None:
    """The failure that tracing this env would end in, if it is known."""
    for failure in list(_RECENT):
        if failure.space == space and all(each.hold_for(stack) for each in failure.passes):
            return failure
    return None
