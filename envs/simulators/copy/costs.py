"""The default budget of a copy. A step's cost is counted and not timed, so that a seed fixes the actions."""

import math
import sys
from typing import Any

from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.stepper import Stepper, Transition

CALLS_A_DECISION = 2**22  # Calls of functions, in Python or C. They take about two seconds.
LEAST_BUDGET = 256  # With fewer steps, a search sees too little to be worth its time.
COUNTED_STEPS = 3


def budget_for(stepper: Stepper, transitions: list[Transition]) -> int:
    """A power of two, from the calls that replaying some of `transitions` makes. Needs `sandbox`."""
    n_calls = 0

    def count(frame: Any, event: str, argument: Any) -> None:
        nonlocal n_calls
        n_calls += event in ("call", "c_call")

    counted = transitions[-COUNTED_STEPS:]
    previous = sys.getprofile()
    sys.setprofile(count)
    try:
        for transition in counted:
            stepper.replay(transition.before, [transition.action], [transition.noise])
    finally:
        sys.setprofile(previous)
    affordable = 2 ** round(math.log2(CALLS_A_DECISION * len(counted) / n_calls))
    return int(min(max(affordable, LEAST_BUDGET), Engine.default_budget))
