"""Checking a copy before it is trusted. Only copies are ever stepped."""

import copy
from typing import Any

import numpy as np

from stepswarm.envs.simulators.base import Info, SimulatorError
from stepswarm.envs.simulators.general.engine import HookedEngine
from stepswarm.envs.simulators.general.features import stack_features
from stepswarm.envs.simulators.general.outside import Outside, first_difference
from stepswarm.envs.simulators.general.replica import DESCRIPTIONS, REMEDY, Replica
from stepswarm.envs.simulators.general.stepper import Move, Stepper, Transition
from stepswarm.envs.simulators.wrappers import read_stack
from stepswarm.planner.samplers import SpaceSampler

STEPS_PER_TRANSITION = 4  # One to learn, one straight on, one restored, and one to disturb the copy.


def verify(stepper: Stepper, info: Info | None, n_steps: int) -> list[Transition]:
    """Take up to `n_steps` random steps straight on, then again with a save and restore around each.

    Raises `SimulatorError` at the first difference.
    """
    stack = read_stack(stepper.env)
    outside = Outside(stack.simulated)
    n_steps = min(n_steps, n_steps if stack.steps_left is None else stack.steps_left)
    replica = stepper.replicate()
    _compare_with_real(stack.simulated, replica)
    # The first run finds out which generators are drawn from, and which attributes are changed in place.
    with stepper.dice.batch(0.0):
        _walk(stepper, replica, info, n_steps)
    stepper.changing.update(replica.changed_constants())

    with stepper.dice.batch(0.0):
        replica = stepper.replicate()
        straight = _walk(stepper, replica, info, n_steps)
        stepper.changing.update(replica.changed_constants())
        replica = stepper.replicate()
        transitions, snapshot = [], replica.root
        for number, (action, noise, expected) in enumerate(straight, start=1):
            stepper.play(replica.root, [straight[0][0]], [straight[0][1]])
            move = stepper.play(snapshot, [action], [noise])
            if (difference := _compare(expected, move, stepper.engine.exact)) is not None:
                raise SimulatorError(_explain(stepper, number, difference, outside.undo()))
            transitions.append(Transition(snapshot, action, noise, move, snapshot := replica.save()))
            if move.terminated or move.truncated:
                break
    return transitions


def _walk(
    stepper: Stepper, replica: Replica, info: Info | None, n_steps: int
) -> list[tuple[Any, float, Move]]:
    codec, rng = stepper.codec, np.random.default_rng(0)
    mask = stepper.root_mask(replica, info)
    steps: list[tuple[Any, float, Move]] = []
    for row in SpaceSampler(codec)(n_steps, 1, rng)[0]:
        action = codec.decode(row if mask is None else codec.obey(mask[None], row[None], rng)[0])
        noise = rng.random()
        arguments = [copy.deepcopy(action)], [noise]
        move = stepper.go_on(replica, *arguments) if steps else stepper.play(replica.root, *arguments)
        # An env may hand out the same array at every step.
        steps.append((action, noise, move._replace(features=stack_features([move.features]).copy())))
        mask = move.mask
        if move.terminated or move.truncated:
            break
    return steps


def _compare_with_real(layers: list[Any], replica: Replica) -> None:
    """Catch an object whose own way of being copied leaves something out."""
    if isinstance(replica.engine, HookedEngine):
        layers = layers[:-1]
    skipped = DESCRIPTIONS | {
        "env",
        "render_mode",
        "_np_random",
        "_np_random_seed",
        *replica.engine.attributes,
        *replica.engine.hidden,
    }
    seen = {id(layer) for layer in layers}
    for real, copied in zip(layers, replica.layers, strict=False):
        for name in [name for name in vars(real) if name not in skipped]:
            path = f"{type(real).__name__}.{name}"
            if (
                difference := first_difference(vars(real)[name], vars(copied).get(name), path, seen)
            ) is not None:
                raise SimulatorError(f"a copy of the env drops state: {difference}. {REMEDY}")


def _compare(expected: Move, found: Move, exact: bool) -> str | None:
    if not exact:
        # An approximate engine drifts. Its own tests bound by how much.
        return None
    fields = {
        "the observation": (expected.features[0], stack_features([found.features])[0]),
        "the reward": (expected.rewards[0], found.rewards[0]),
        "terminated": (expected.terminated, found.terminated),
        "truncated": (expected.truncated, found.truncated),
    }
    differences = (first_difference(left, right, name) for name, (left, right) in fields.items())
    return next((difference for difference in differences if difference is not None), None)


def _explain(stepper: Stepper, step: int, difference: str, shared: list[str]) -> str:
    problem = f"a restored copy of the env does not replay: at step {step}, {difference}."
    if shared:
        return (
            f"{problem} Its steps change {', '.join(shared)}, which a copy shares with the real env "
            "(the change has been undone). Keep all state in the env's own attributes."
        )
    if isinstance(stepper.engine, HookedEngine):
        return f"{problem} get_state() and set_state(state) must cover everything that a step changes."
    return (
        f"{problem} Keep all state in attributes of the env or its wrappers, not in closures or other "
        f"processes, and draw random numbers from self.np_random. Or: {REMEDY[0].lower()}{REMEDY[1:]}"
    )
