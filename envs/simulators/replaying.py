"""The check that suits any simulator: a saved state must lead to the same place twice."""

import numpy as np

from stepswarm.planner import Outcome, Root, Simulator
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.support.arrays import Floats

CHECKED_STEPS = 8
COMPARED = {"rewards": "the reward", "ended": "the ending", "features": "the state's features"}


def replay_twice(simulator: Simulator, root: Root, budget: int, tolerance: float) -> tuple[int, str | None]:
    """Take a few random steps from `root`, then take them again.

    Returns the steps simulated, at most `budget`, and the first difference in words, or None.
    """
    codec = simulator.codec
    rng = np.random.default_rng(0)
    one = np.ones(1, dtype=np.int64)
    n_steps = min(CHECKED_STEPS, budget // 2, CHECKED_STEPS if root.steps_left is None else root.steps_left)
    states = root.state
    masks = None if root.mask is None else root.mask[None]
    taken: list[tuple[Floats, Floats, Outcome]] = []
    for row in SpaceSampler(codec)(n_steps, 1, rng)[0]:
        seen = None if codec.constraints is None else (simulator.observations(states) or [None])[0]
        actions = codec.legalize(row, None if masks is None else masks[0], seen, rng)[None, None]
        noise = rng.random((1, 1))
        outcome = simulator.advance(states, actions, one, noise)
        taken.append((actions, noise, outcome._replace(features=outcome.features.copy())))
        states = outcome.states
        masks = outcome.masks
        if outcome.ended[0]:
            break

    states = root.state
    for step, (actions, noise, expected) in enumerate(taken, start=1):
        found = simulator.advance(states, actions, one, noise)
        states = found.states
        for field, name in COMPARED.items():
            first = getattr(expected, field).squeeze()
            second = getattr(found, field).squeeze()
            if not np.allclose(first, second, tolerance, tolerance, equal_nan=True):
                return len(taken) + step, f"at step {step}, {name} came out as {first}, then as {second}"
    return 2 * len(taken), None
