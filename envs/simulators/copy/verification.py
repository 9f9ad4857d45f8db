"""Checking a copy before it is trusted. Only copies are ever stepped."""

import copy
from typing import Any

import numpy as np

from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.inspection.reach import attributes_of
from stepswarm.envs.inspection.wrappers import Stack, read_stack
from stepswarm.envs.simulators.base import Info, SimulatorError
from stepswarm.envs.simulators.copy.copy_options import DESCRIPTIONS, MIRRORED, REMEDY
from stepswarm.envs.simulators.copy.env_copy import EnvCopy, Snapshot
from stepswarm.envs.simulators.copy.features import stack_features
from stepswarm.envs.simulators.copy.stepper import CLOSURE, Move, Stepper, Transition, blame
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Flags

STEPS_PER_TRANSITION = 4  # One to learn, one straight on, one restored, and one to disturb the copy.
MOST_BYTES = 2**28  # Of the states that the check keeps.
NOT_COPIED = DESCRIPTIONS | {"env", "render_mode", "_np_random", "_np_random_seed"}
HOOKS_REMEDY = "get_state() and set_state(state) must cover everything that a step changes."


def verify(
    stepper: Stepper, observation: Any, info: Info | None, n_steps: int, tolerance: float
) -> list[Transition]:
    """Take up to `n_steps` random steps straight on, then again with a save and restore around each.

    Raises `SimulatorError` at the first difference.
    """
    steps_left = read_stack(stepper.env).steps_left
    n_steps = min(n_steps, n_steps if steps_left is None else steps_left)
    env_copy = stepper.replicate()
    _compare_with_real(read_stack(stepper.env, whole=stepper.engine.whole).simulated, env_copy, tolerance)
    mask = stepper.root_mask(env_copy, observation, info)
    # The first run finds out which generators are drawn from, and which attributes are changed in place.
    with stepper.sandbox(0.0):
        _walk(stepper, env_copy, mask, observation, n_steps)

    transitions: list[Transition] = []
    env_copy = stepper.replicate()
    problem = None
    size = 0
    with stepper.sandbox(0.0) as written:
        straight = _walk(stepper, env_copy, mask, observation, n_steps)
        if straight and env_copy.engine.exact:
            # What a copy drops may be at its default until some steps have been taken.
            _compare_with_real(
                env_copy.layers,
                EnvCopy(Stack(env_copy.layers, env_copy.layers, []), stepper.copy_options),
                tolerance,
            )
        env_copy = stepper.replicate()
        snapshot = env_copy.root
        for number, (action, noise, expected) in enumerate(straight, start=1):
            stepper.replay(env_copy.root, [straight[0][0]], [straight[0][1]])
            move = stepper.replay(snapshot, [action], [noise])
            difference = _compare(expected, move, tolerance) if stepper.engine.exact else None
            before = snapshot
            snapshot = env_copy.save()
            if env_copy.hooked is not None:
                with stepper.proxies.overwritten():
                    difference = difference or _compare_hooks(before, tolerance)
            if difference is not None:
                problem = f"a restored copy of the env does not replay: at step {number}, {difference}."
                break
            snapshot.view = move.features
            transitions.append(Transition(before, action, noise, move, snapshot))
            if move.terminated or move.truncated or (size := size + env_copy.weigh(snapshot)) > MOST_BYTES:
                break
    written |= {CLOSURE} if env_copy.changed_closures() else set()
    if problem is not None:
        raise SimulatorError(f"{problem} {_remedy(env_copy, written)}")
    stepper.writes.outside |= written
    return transitions


def random_action(codec: ActionCodec, mask: Flags | None, observation: Any, rng: np.random.Generator) -> Any:
    """One that `mask` allows, and that is feasible at `observation`."""
    return codec.decode(codec.legalize(SpaceSampler(codec)(1, 1, rng)[0][0], mask, observation, rng))


def _walk(
    stepper: Stepper, env_copy: EnvCopy, mask: Flags | None, observation: Any, n_steps: int
) -> list[tuple[Any, float, Move]]:
    rng = np.random.default_rng(0)
    steps: list[tuple[Any, float, Move]] = []
    for _ in range(n_steps):
        action = random_action(stepper.codec, mask, observation, rng)
        noise = rng.random()
        arguments = [copy.deepcopy(action)], [noise]
        move = stepper.go_on(env_copy, *arguments) if steps else stepper.play(env_copy.root, *arguments)
        # A later step may change it back.
        stepper.writes.places.update(env_copy.changed_constants())
        # An env may hand out the same array at every step.
        steps.append((action, noise, move._replace(features=stack_features([move.features]).copy())))
        mask = move.mask
        observation = move.features
        if move.terminated or move.truncated:
            break
    return steps


def _compare_with_real(layers: list[Any], env_copy: EnvCopy, tolerance: float) -> None:
    """Catch an object whose own way of being copied leaves something out."""
    skipped = NOT_COPIED | {*env_copy.engine.attributes, *env_copy.engine.hidden}
    seen = {id(layer) for layer in layers}
    originals = MIRRORED[id(layers[-1])].originals if id(layers[-1]) in MIRRORED else {}
    for real, copied in zip(layers, env_copy.layers, strict=True):
        for name, value in originals.get(id(real), attributes_of(real)).items():
            path = f"{type(real).__name__}.{name}"
            own = attributes_of(copied).get(name)
            if name not in skipped and (difference := first_difference(value, own, path, tolerance, seen)):
                raise SimulatorError(f"a copy of the env drops state: {difference}. {REMEDY}")


def _compare_hooks(snapshot: Snapshot, tolerance: float) -> str | None:
    """Whether `get_state` gives back what `set_state` was given, in a copy that has since moved on."""
    env_copy = snapshot.env_copy
    # The present values belong to a snapshot, and the hook may write into them.
    env_copy.load(env_copy.save())
    env_copy.hooked.set_state(env_copy.engine_state(snapshot))
    return first_difference(
        env_copy.engine_state(snapshot), env_copy.hooked.get_state(), "get_state()", max(tolerance, 1e-9)
    )


def _compare(expected: Move, found: Move, tolerance: float) -> str | None:
    fields = {
        "the observation": (expected.features[0], stack_features([found.features])[0]),
        "the reward": (expected.rewards[0], found.rewards[0]),
        "terminated": (expected.terminated, found.terminated),
        "truncated": (expected.truncated, found.truncated),
    }
    differences = (first_difference(left, right, name, tolerance) for name, (left, right) in fields.items())
    return next((difference for difference in differences if difference is not None), None)


def _remedy(env_copy: EnvCopy, written: set[str]) -> str:
    if written:
        return blame(written)
    nearly = "If the env can be restored only nearly, give a tolerance."
    if env_copy.hooked is not None:
        return f"{type(env_copy.hooked).__name__}'s {HOOKS_REMEDY} {nearly}"
    return (
        "Keep all state in attributes of the env or its wrappers, not in closures or other processes, and "
        f"draw random numbers from self.np_random. Or: {REMEDY[0].lower()}{REMEDY[1:]} {nearly}"
    )
