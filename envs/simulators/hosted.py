"""What `general.py` calls in the child process. States stay here, and are known by number."""

import dataclasses
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.simulators.base import Info, Options, StaleRoot
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy_simulator import CopySimulator
from stepswarm.envs.simulators.hidden.report import Findings, Report
from stepswarm.envs.simulators.isolation.host import Host
from stepswarm.envs.simulators.starts import Reset
from stepswarm.planner import Root
from stepswarm.planner.support.arrays import Floats, Integers, States

KEYS_A_GENERATION = 2**40
ALLOCATIONS_A_COLLECTION = 20_000  # Within a batch. Its snapshots are no garbage, so a collection is wasted.


class Setup(NamedTuple):
    """All that the child's simulator is told, with each call that reads the env.

    Attributes:
        generation: How many children the simulator had before.
        n_workers: The cores to use. With `is_optional`, they are used only if that saves time.
        constraints: Those on its actions, or None.
        advised: The actions that the agent has returned since the last such call.
        released: The numbers of the states that are no longer needed.
        report: For the belief; or None, if it has had one on this state.
    """

    engine_class: type[Engine]
    options: Options
    generation: int
    n_workers: int
    is_optional: bool
    constraints: Any
    advised: list[Any]
    released: list[int]
    report: Report | None = None


class Facts(NamedTuple):
    """What the child's simulator has found out so far. It gives `findings` only in answer to a report."""

    random: bool
    state_bytes: int
    default_budget: int
    hidden: dict[str, str]
    findings: Findings | None


def simulator_in(host: Host, setup: Setup) -> CopySimulator:
    """The child's simulator, brought up to date."""
    if "simulator" not in host.objects:
        made = CopySimulator(host.env, setup.engine_class(host.env), 1 + KEYS_A_GENERATION * setup.generation)
        made.configure(setup.options)
        host.objects |= {"simulator": made, "states": {}}
    simulator: CopySimulator = host.objects["simulator"]
    simulator.codec.constraints = setup.constraints
    # A later copy of the same function may hold a belief that the user has updated.
    simulator.probe.resample = setup.options.resample
    simulator.report = setup.report
    (simulator.offer_workers if setup.is_optional else simulator.use_workers)(setup.n_workers)
    for action in setup.advised:
        simulator.advised(action)
    _release(host, setup.released)
    return simulator


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    thresholds = gc.get_threshold()
    try:
        gc.set_threshold(ALLOCATIONS_A_COLLECTION)
        yield
    finally:
        gc.set_threshold(*thresholds)


def _release(host: Host, numbers: list[int]) -> None:
    states = host.objects["states"]
    for number in numbers:
        states.pop(number, None)


def states_in(host: Host, numbers: list[int]) -> States:
    try:
        return np.fromiter(map(host.objects["states"].__getitem__, numbers), object, len(numbers))
    except KeyError:
        raise StaleRoot("the child process that held these states has ended") from None


def _facts(simulator: CopySimulator, setup: Setup) -> Facts:
    findings = None if setup.report is None else simulator.findings
    return Facts(
        simulator.random, simulator.state_bytes, simulator.default_budget, simulator.hidden, findings
    )


def verify(host: Host, setup: Setup, budget: int, observation: Any, info: Info | None) -> tuple[Facts, int]:
    simulator = simulator_in(host, setup)
    with _collecting_seldom():
        steps = simulator.verify(budget, observation, info)
    return _facts(simulator, setup), steps


def verify_again(
    host: Host, setup: Setup, budget: int, observation: Any, info: Info | None
) -> tuple[Facts, int]:
    simulator = simulator_in(host, setup)
    steps = simulator.verify_again(budget, observation, info)
    return _facts(simulator, setup), steps


def recall(host: Host, report: Report, saved: bytes) -> None:
    """Take up the belief where an earlier child left it, at the state that the mirror is in."""
    simulator: CopySimulator = host.objects["simulator"]
    simulator.belief.restore(report, saved)


def capture(host: Host, setup: Setup, number: int, observation: Any, info: Info | None) -> tuple[Facts, Root]:
    """The root's state is kept as `number`. What it shows is returned in its place."""
    simulator = simulator_in(host, setup)
    root = simulator.capture(observation, info)
    host.objects["states"][number] = snapshot = root.state[0]
    # None stands for the observation itself, which the parent has.
    view = np.fromiter([None if snapshot.view is observation else snapshot.view], object, 1)
    return _facts(simulator, setup), dataclasses.replace(root, state=view, observation=None)


def resets(host: Host, setup: Setup, first: int, seeds: list[int]) -> list[Reset]:
    """Their states are kept, numbered from `first`. What each shows is returned in its place."""
    found = simulator_in(host, setup).resets(seeds)
    host.objects["states"].update(enumerate((reset.state for reset in found), first))
    return [reset._replace(state=reset.state.view) for reset in found]


def advance(
    host: Host,
    numbers: list[int],
    first: int,
    released: list[int],
    gives_views: bool,
    actions: Floats,
    lengths: Integers,
    noise: Floats,
) -> tuple[Any, ...]:
    """The states of the walkers that move are kept, numbered from `first`.

    Returns the facts that a step can change, the views of those states or None, and the rest of the outcome.
    """
    states = states_in(host, numbers)
    _release(host, released)
    simulator: CopySimulator = host.objects["simulator"]
    with _collecting_seldom():
        outcome = simulator.advance(states, actions, lengths, noise)
    reached = outcome.states[lengths > 0]
    host.objects["states"].update(enumerate(reached.tolist(), first))
    views = simulator.observe(reached) if gives_views else None
    return simulator.random, simulator.state_bytes, views, *outcome[1:]


def observe(host: Host, numbers: list[int]) -> list[Any]:
    return [snapshot.view for snapshot in states_in(host, numbers)]


def latents(host: Host, numbers: list[int], noise: Floats) -> Floats | None:
    simulator: CopySimulator = host.objects["simulator"]
    return simulator.latents(states_in(host, numbers), noise)


def difference(host: Host, numbers: list[int]) -> str | None:
    states = states_in(host, numbers)
    simulator: CopySimulator = host.objects["simulator"]
    return simulator.difference(states[:1], states[1:])


def close(host: Host) -> None:
    if "simulator" in host.objects:
        host.objects["simulator"].close()
