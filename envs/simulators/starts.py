"""The states in which an env's episodes begin, from resets of a private copy in the child process."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.wrappers import Stack
from stepswarm.envs.simulators.base import SimulatorError
from stepswarm.envs.simulators.copy.stepper import Stepper, until_fresh
from stepswarm.envs.simulators.hidden.copy_probe import CopyProbe
from stepswarm.planner.simulation.simulator import Starts
from stepswarm.planner.support.arrays import Flags, States


class Reset(NamedTuple):
    """One simulated reset. `state` is what a simulator has read of it."""

    state: Any
    observation: Any
    mask: Flags | None


def simulate_resets(main: Stepper, seeds: list[int], read: Callable[[Stack, Any], Any]) -> list[Reset]:
    """One for each seed, with `read(stack, observation)` as its state; or none, if a reset fails."""
    probe = CopyProbe(main, None)

    def attempt() -> list[Reset]:
        resets = []
        probe.refresh()
        with probe.working():
            # A state cannot hold what a reset sets outside the env.
            if not probe.calibrate() or probe.now.snapshot.outside:
                return []
            for seed in seeds:
                if (moment := probe.reset(seed)) is None:
                    return []
                with probe.particle(moment, {}, np.random.default_rng(seed)) as stack:
                    resets.append(Reset(read(stack, moment.observation), moment.observation, moment.mask))
        return resets

    with suppress(SimulatorError):
        return until_fresh(attempt) if main.engine.resets else []
    return []


def starts_of(states: States, resets: list[Reset]) -> Starts:
    masks = [reset.mask for reset in resets if reset.mask is not None]
    has_masks = len(masks) == len(resets)
    return Starts(states, [reset.observation for reset in resets], np.array(masks) if has_masks else None)
