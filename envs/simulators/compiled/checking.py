"""Holding a compiled step to a copy of the env, which is given the same random draws."""

import copy
from collections import deque
from typing import Any

import numpy as np

from stepswarm.envs.inspection.conventions import COST, read_mask, read_number
from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.inspection.wrappers import Stack
from stepswarm.envs.simulators.base import SimulatorError
from stepswarm.envs.simulators.compiled.step import CompiledStep, StepFailed
from stepswarm.envs.simulators.compiled.symbolic import layouts
from stepswarm.envs.simulators.compiled.tracing.inputs import GENERATORS
from stepswarm.envs.simulators.copy import dice
from stepswarm.envs.simulators.copy.replica import Replica
from stepswarm.envs.simulators.copy.stepper import Stepper, until_fresh
from stepswarm.planner import Root
from stepswarm.planner.sampling.samplers import SpaceSampler, draw_sequences
from stepswarm.planner.support.arrays import Floats

# Sums may be reordered, and a float32 may then round the other way.
TOLERANCE, SINGLE_TOLERANCE = 1e-9, 1e-5
LONGEST_ROLLOUT, SCREENED_SHARE = 64, 16  # So many compiled steps are taken for each that is compared.


class Differs(Exception):
    """The compiled step is not the env's."""


def _replaying(real: Any, ours: Any) -> Any:
    """A subclass of the generator `real`, whose draws are made by `ours` from the numbers in `queue`."""

    def method(name: str) -> Any:
        def draw(self: Any, *arguments: Any, **keywords: Any) -> Any:
            if self.queue is None:
                return getattr(real, name)(self, *arguments, **keywords)
            # The real method judges the arguments, and the shape of the result.
            self.queue, queue = None, self.queue
            try:
                expected = getattr(real, name)(
                    self, *(copy.copy(arguments[0]),) if name == "shuffle" else arguments, **keywords
                )
            finally:
                del self.queue
            source = ours()
            source.next_uniform = lambda stream: queue.popleft()
            found = getattr(source, name)(*arguments, **keywords)
            if isinstance(expected, np.ndarray) and (expected.shape, expected.dtype) != (
                found.shape,
                found.dtype,
            ):
                raise Differs(f"{name} would draw {expected.dtype} of shape {expected.shape}")
            return found

        return draw

    names = [name for name in dir(ours) if not name.startswith("_") and hasattr(real, name)]
    return type(real.__name__, (real,), {"queue": None} | {name: method(name) for name in names})


class Checker:
    """Compares a compiled step with the env that `main` copies.

    Attributes:
        steps: All that it has simulated, of both kinds.
    """

    def __init__(self, main: Stepper) -> None:
        kinds = tuple(map(_replaying, dice.Dice.classes, GENERATORS.values()))
        self._dice = type("ReplayingDice", (dice.Dice,), {"classes": kinds})()
        self._stepper = Stepper(main.env, main.engine, main.codec, self._dice)
        # Nothing is taken for a constant, so that one copy can be restored for each rollout.
        self._stepper.recipe.constants.locks, self._stepper.recipe.changing = False, None
        self._rng, self._compiled_steps = np.random.default_rng(0), 0

    @property
    def steps(self) -> int:
        return self._stepper.steps + self._compiled_steps

    def check(self, live: CompiledStep, root: Root, wanted: int, budget: int) -> int:
        """Compare up to `wanted` steps from the env's state, within `budget`, and return how many.

        Raises `Differs` or `StepFailed`.
        """
        step, n_left = live.twin(), (n_steps := min(wanted, budget // 4))
        replica = until_fresh(self._stepper.replicate)
        for actions, noise in self._rollouts(live, root, n_steps, budget - 2 * n_steps):
            if n_left > 0:
                n_left -= self._replay(step, replica, actions[:n_left], noise[:n_left])
        return n_steps - n_left

    def _rollouts(
        self, step: CompiledStep, root: Root, n_steps: int, budget: int
    ) -> list[tuple[Floats, Floats]]:
        """The actions and noise of random rollouts, the most telling first: endings, and extreme rewards."""
        length = min(LONGEST_ROLLOUT, n_steps, root.steps_left or LONGEST_ROLLOUT)
        count, codec, rng = min(SCREENED_SHARE * n_steps, budget) // length, self._stepper.codec, self._rng
        actions, noise = (
            draw_sequences(SpaceSampler(codec), length, count, max(1, length // 4), rng),
            rng.random((length, count)),
        )
        states, ended, rewards = (
            root.state.repeat(count, 0),
            np.zeros(count, np.bool_),
            np.zeros((length, count)),
        )
        masks, lengths = (
            None if root.mask is None else np.tile(root.mask, (count, 1)),
            np.zeros(count, np.int64),
        )
        stride = length if masks is None and codec.constraints is None else 1
        for time in range(0, length, stride):
            if masks is not None:
                actions[time] = codec.obey(masks, actions[time], rng)
            if codec.constraints is not None:
                seen = step.observe(states[~ended]) if time else [root.observation]
                actions[time, ~ended] = codec.constraints(actions[time, ~ended], seen) if seen else 0
            span = slice(time, time + stride)
            outcome = step.advance(states, actions[span], stride * ~ended, noise[span])
            states, masks, rewards[span], ended = (
                outcome.states,
                outcome.masks,
                outcome.rewards,
                ended | outcome.ended,
            )
            lengths += outcome.steps
        self._compiled_steps += int(lengths.sum())
        if failure := step.failure():
            raise StepFailed(failure)
        order = np.flatnonzero(ended)[np.argsort(lengths[ended])][:: max(1, ended.sum() // 2)][:2].tolist()
        order += [int(rewards.max(axis=0).argmax()), int(rewards.min(axis=0).argmin()), *range(count)]
        return [(actions[: lengths[at], at], noise[: lengths[at], at]) for at in dict.fromkeys(order)]

    def _replay(self, step: CompiledStep, replica: Replica, actions: Floats, noise: Floats) -> int:
        """Each step starts from the copy's state, so that rounding does not add up."""
        stepper = self._stepper
        replica.load(replica.root)
        stacks, n_taken = [Stack(replica.layers, replica.layers, [])], 0
        try:
            state = step.read(stacks)
            with stepper.sandbox(0.0, learn=False):
                for row, draw in zip(actions, noise, strict=True):
                    state[:, len(step.program.rows) :] = 0  # The copy's world is the only one.
                    left, digest = step.steps_left(state), step.parameters
                    outcome, drawn = step.step_logged(state, row, draw)
                    self._compiled_steps, n_taken = self._compiled_steps + 1, n_taken + 1
                    queue = deque(drawn)
                    for kind in self._dice.classes:
                        kind.queue = queue
                    try:
                        result = stepper.step(replica, step.codec.decode(row))
                    finally:
                        for kind in self._dice.classes:
                            kind.queue = None
                    state = step.read(stacks)
                    if queue or step.parameters != digest:
                        raise Differs(
                            "it draws other numbers" if queue else "a step changes what seemed constant"
                        )
                    if _compare(step, outcome, left == 1, state, result, replica.mask_source):
                        break
        except layouts.Mismatch:
            raise Differs("a step gives the env's state another form") from None
        except SimulatorError as error:
            raise Differs(str(error)) from error
        return n_taken


def _compare(
    step: CompiledStep, outcome: Any, times_out: bool, state: Floats, result: Any, source: Any
) -> bool:
    """Raise `Differs` unless `outcome` agrees with the env's `state` and `result`. Returns its ending."""
    observation, reward, terminated, truncated, info = result
    mask = None if terminated or truncated else read_mask(step.codec, observation, info, source)
    has_ended = terminated or truncated or (mask is not None and not step.codec.has_action(mask[None])[0])
    n_read, shown = step.program.n_read, list[Any]()
    layouts.read(step.program.layout, observation, shown, [])
    pairs = {
        "the reward": (reward, outcome.rewards.item()),
        "the cost": (
            read_number((info or {}).get(COST, 0)),
            0.0 if outcome.costs is None else outcome.costs.item(),
        ),
        "whether the episode ends": (has_ended, bool(outcome.ended[0]) or times_out),
        "the state": (state[0, :n_read], outcome.states[0, :n_read]),
        "the observation": (np.array(shown, dtype=np.float64), outcome.features[0]),
        "the action mask": (mask, None if has_ended or outcome.masks is None else outcome.masks[0]),
    }
    if mask is None or has_ended:
        pairs["the action mask"] = True, has_ended or outcome.masks is None or bool(outcome.masks.all())
    for name, (expected, found) in pairs.items():
        is_same = (expected == found).all() if isinstance(expected, np.ndarray) else expected == found
        if not is_same and (
            difference := first_difference(
                expected, found, name, SINGLE_TOLERANCE if step.program.has_singles else TOLERANCE
            )
        ):
            raise Differs(difference)
    return bool(has_ended)
