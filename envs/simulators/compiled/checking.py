"""Holding a compiled step to a copy of the env, which is given the same random draws."""

from typing import Any

import numpy as np

from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.inspection.wrappers import Stack
from stepswarm.envs.simulators.base import SimulatorError, StaleRoot
from stepswarm.envs.simulators.compiled import copies
from stepswarm.envs.simulators.compiled.copies import Differs, Stepped
from stepswarm.envs.simulators.compiled.step import CompiledStep, StepFailed
from stepswarm.envs.simulators.compiled.symbolic import layouts
from stepswarm.envs.simulators.general import GeneralSimulator
from stepswarm.envs.simulators.isolation.child import ChildLost
from stepswarm.planner import Root
from stepswarm.planner.sampling.samplers import SpaceSampler, draw_sequences
from stepswarm.planner.support.arrays import Floats

# Sums may be reordered, and a float32 may then round the other way.
TOLERANCE = 1e-9
SINGLE_TOLERANCE = 1e-5
LONGEST_ROLLOUT, SCREENED_SHARE = 64, 16  # So many compiled steps are taken for each that is compared.


class Checker:
    """Compares a compiled step with a copy of the env, in a simulator's child process.

    Attributes:
        steps: All that it has simulated, of both kinds.
    """

    def __init__(self) -> None:
        self.steps = 0
        self._rng = np.random.default_rng(0)

    def check(
        self,
        simulator: GeneralSimulator,
        stack: Stack,
        live: CompiledStep,
        root: Root,
        wanted: int,
        budget: int,
    ) -> int:
        """Compare up to `wanted` steps from the state of `stack`, within `budget`, and return how many.

        Raises `Differs` or `StepFailed`.
        """
        n_steps = n_left = min(wanted, budget // 4)
        step = live.twin()
        reader = copies.reader_of_copies(live.program.reader, tables=False)[0]
        step.read(stack)
        rollouts = self._rollouts(simulator, live, root, n_steps, budget - 2 * n_steps)
        begin = copies.begin_check, simulator.setup(), reader, live.program.layout
        simulator.remote.call(*begin)
        try:
            while rollouts and n_left > 0:
                actions, noise = rollouts[0]
                before = self.steps
                try:
                    self._replay(simulator, step, actions[:n_left], noise[:n_left])
                    del rollouts[0]
                except StaleRoot:
                    simulator.remote.call(*begin)
                n_left -= (self.steps - before) // 2
        except layouts.Mismatch:
            raise Differs("a step gives the env's state another form") from None
        except ChildLost:
            raise
        except SimulatorError as error:
            raise Differs(str(error)) from error
        return n_steps - n_left

    def _rollouts(
        self, simulator: GeneralSimulator, step: CompiledStep, root: Root, n_steps: int, budget: int
    ) -> list[tuple[Floats, Floats]]:
        """The actions and noise of random rollouts, the most telling first: endings, and extreme rewards."""
        length = min(LONGEST_ROLLOUT, n_steps, root.steps_left or LONGEST_ROLLOUT)
        count = min(SCREENED_SHARE * n_steps, budget) // length
        codec = simulator.codec
        rng = self._rng
        actions = draw_sequences(SpaceSampler(codec), length, count, max(1, length // 4), rng)
        noise = rng.random((length, count))
        states = root.state.repeat(count, 0)
        ended = np.zeros(count, np.bool_)
        rewards = np.zeros((length, count))
        masks = None if root.mask is None else np.tile(root.mask, (count, 1))
        lengths = np.zeros(count, np.int64)
        stride = length if masks is None and codec.constraints is None else 1
        for time in range(0, length, stride):
            if masks is not None:
                actions[time] = codec.obey(masks, actions[time], rng)
            if codec.constraints is not None:
                seen = step.observe(states[~ended]) if time else [root.observation]
                actions[time, ~ended] = (
                    codec.constraints(actions[time, ~ended], seen, None if masks is None else masks[~ended])
                    if seen
                    else 0
                )
            span = slice(time, time + stride)
            outcome = step.advance(states, actions[span], stride * ~ended, noise[span])
            states = outcome.states
            masks = outcome.masks
            rewards[span] = outcome.rewards
            ended = ended | outcome.ended
            lengths += outcome.steps
        self.steps += int(lengths.sum())
        if failure := step.failure():
            raise StepFailed(failure)
        order = np.flatnonzero(ended)[np.argsort(lengths[ended])][:: max(1, ended.sum() // 2)][:2].tolist()
        order += [int(rewards.max(axis=0).argmax()), int(rewards.min(axis=0).argmin()), *range(count)]
        return [(actions[: lengths[at], at], noise[: lengths[at], at]) for at in dict.fromkeys(order)]

    def _replay(
        self, simulator: GeneralSimulator, step: CompiledStep, actions: Floats, noise: Floats
    ) -> None:
        """Each step starts from the copy's state, so that rounding does not add up."""
        rows = simulator.remote.resume(copies.rewind, are_plain=True)
        for row, draw in zip(actions, noise, strict=True):
            state = step.state_of(rows)
            state[:, len(step.program.rows) :] = 0  # The copy's particle is the only one.
            times_out = step.steps_left(state) == 1
            outcome, drawn = step.step_logged(state, row, draw)
            self.steps += 2
            stepped: Stepped = simulator.remote.resume(copies.replay_step, row, drawn, are_plain=True)
            _compare(step, outcome, times_out, stepped)
            if stepped.has_ended:
                break
            rows = stepped.rows


def _compare(step: CompiledStep, outcome: Any, times_out: bool, stepped: Stepped) -> None:
    """Raise `Differs` unless the compiled step's `outcome` agrees with the copy's."""
    mask = stepped.mask
    has_ended = stepped.has_ended
    n_read = step.program.n_read
    no_costs = [0.0] * len(step.program.cost_names)
    costs = no_costs if outcome.costs is None else outcome.costs[0].tolist()
    pairs = {
        "the reward": (stepped.reward, outcome.rewards.item()),
        "the cost": (stepped.costs or no_costs, costs),
        "whether the episode ends": (has_ended, bool(outcome.ended[0]) or times_out),
        "the state": (step.state_of(stepped.rows)[0, :n_read], outcome.states[0, :n_read]),
        "the observation": (np.array(stepped.shown, dtype=np.float64), outcome.features[0]),
        "the action mask": (mask, None if has_ended or outcome.masks is None else outcome.masks[0]),
    }
    if step.program.layout is None:
        del pairs["the observation"]
    tolerance = max(SINGLE_TOLERANCE if step.program.has_singles else TOLERANCE, step.program.tolerance)
    if mask is None or has_ended:
        pairs["the action mask"] = True, has_ended or outcome.masks is None or bool(outcome.masks.all())
    for name, (expected, found) in pairs.items():
        is_same = (expected == found).all() if isinstance(expected, np.ndarray) else expected == found
        if not is_same and (difference := first_difference(expected, found, name, tolerance)):
            raise Differs(difference)
