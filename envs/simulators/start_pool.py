"""A root with a sample of the env's own starts, for training and measuring a policy."""

import dataclasses
from contextlib import closing

import numpy as np

from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.inspection.wrappers import Stack, sampling_space
from stepswarm.envs.simulators.base import EnvSimulator
from stepswarm.envs.simulators.choice import copy_class
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.stepper import Stepper
from stepswarm.envs.simulators.general import GeneralSimulator
from stepswarm.envs.simulators.isolation.host import Host
from stepswarm.envs.simulators.isolation.remote import Remote
from stepswarm.envs.simulators.starts import Reset, simulate_resets, starts_of
from stepswarm.planner import Root
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.simulation.simulator import Starts

QUICK_STARTS, SLOW_STARTS = 1024, 64  # Where steps are quick, and elsewhere.
FIRST_STARTS = 32  # If these all show the same, the env is taken to have one start.


def simulate_starts(simulator: EnvSimulator, root: Root, seed: int) -> Starts | None:
    """Those of the episodes that `root` is from; or None, if it is the only one or none can be simulated.

    Where something is hidden, a root already stands for all the states that show the same.
    """
    if simulator.hidden or simulator.options.is_twin or simulator.options.resample is not None:
        return None
    count = min(QUICK_STARTS if simulator.is_quick else SLOW_STARTS, simulator.most_states)
    seeds = np.random.default_rng(seed).integers(2**30, size=count).tolist()
    starts = _simulate(simulator, seeds[:FIRST_STARTS])
    if starts is None or (starts.masks is None and root.mask is not None):
        return None
    first, *others = starts.observations
    if not root.elapsed and not any(first_difference(first, each, "") for each in others):
        return None
    if (starts := _simulate(simulator, seeds)) is None:
        return None
    is_counted = root.steps_left is not None and not root.is_cut
    steps_left = (root.steps_left or 0) + (root.elapsed or 0) if is_counted else root.steps_left
    return starts._replace(masks=None if root.mask is None else starts.masks, steps_left=steps_left)


def first_of(starts: Starts, root: Root) -> Root:
    """The first of `starts`, as a root that lists them all. `root` is any of the same env."""
    return dataclasses.replace(
        root,
        state=starts.states[:1],
        steps_left=starts.steps_left,
        elapsed=root.elapsed and 0,
        mask=None if starts.masks is None else starts.masks[0],
        key=None,
        observation=starts.observations[0],
        starts=starts,
    )


def _simulate(simulator: EnvSimulator, seeds: list[int]) -> Starts | None:
    if isinstance(simulator, GeneralSimulator):
        return simulator.starts(seeds)
    if not simulator.reads_copies:
        return None
    engine = copy_class(simulator.env).engine_class(simulator.env)
    with closing(Remote(simulator.env, engine, is_isolated=simulator.options.is_isolated)) as remote:
        resets: list[Reset] = remote.call(_capture_resets, type(simulator), type(engine), seeds)
    return starts_of(np.concatenate([reset.state for reset in resets]), resets) if resets else None


def _capture_resets(
    host: Host, kind: type[EnvSimulator], engine_class: type[Engine], seeds: list[int]
) -> list[Reset]:
    """For a simulator that `reads_copies`."""
    readers: dict[int, EnvSimulator] = {}

    def capture(stack: Stack, observation: object) -> Root:
        env = stack.simulated[-1]
        if id(env) not in readers:
            readers[id(env)] = kind(env)
        return readers[id(env)].capture(observation)

    main = Stepper(host.env, engine_class(host.env), ActionCodec(sampling_space(host.env)))
    resets = simulate_resets(main, seeds, capture)
    return [Reset(root.state, observation, root.mask) for root, observation, _ in resets]
