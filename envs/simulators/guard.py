"""Holding a simulator to what really happens.

After a real step that was advised, the simulator's prediction is compared with the state that the env is in.
A difference proves nothing, since the user may have played another action or set the state. So it only sets
off a check, in which a private copy of the env stands in for the real one.
"""

import copy
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.conventions import reset_env, step_env
from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import (
    ROUNDING,
    Env,
    EnvSimulator,
    Info,
    Options,
    SimulatorError,
    StaleRoot,
)
from stepswarm.envs.simulators.choice import SIMULATORS, copy_class
from stepswarm.envs.simulators.copy.stepper import Stepper
from stepswarm.envs.simulators.copy.verification import random_action
from stepswarm.envs.simulators.families.classic_control import ClassicControlSimulator
from stepswarm.envs.simulators.general import GeneralSimulator
from stepswarm.planner import Outcome, Root
from stepswarm.planner.simulation.compiled import Batch

ONE_STEP, NO_NOISE = np.ones(1, dtype=np.int64), np.zeros((1, 1))
COMPARED_STEPS = 8
NEVER_RIGHT = 8  # Misses in a row, from the start, that condemn a simulator which nothing else can check.
# New observations from an env that stands still: if it has never moved, and if it has.
FEWEST_STRANGE, MOST_STRANGE = 2, 25


class WrongSimulator(SimulatorError):
    """A fast or registered simulator differs from the env, of which a copy can be used instead."""


class Miss(NamedTuple):
    """The steps that a comparison simulated, and its first difference in words, or None."""

    steps: int
    difference: str | None


class Guard:
    """Watches one agent's decisions.

    Attributes:
        steps: Those that the last `review` simulated.
    """

    def __init__(self) -> None:
        self.steps = 0
        self._last: tuple[EnvSimulator, Root] | None = None
        self._action: Any = None
        self._batch: Batch | None = None
        self._n_hits = self._n_misses = self._n_strange = 0
        self._has_moved = False
        self._standing: tuple[Any, Any] | None = None

    def advised(self, simulator: EnvSimulator, root: Root, action: Any) -> None:
        """Told of each decision. `root` may have been captured again since `review`."""
        self._last = simulator, root
        self._action = simulator.codec.encode(action)[None, None]

    def forget(self) -> None:
        """A new episode begins, which no advised step has led to."""
        self._action = None

    def review(
        self, simulator: EnvSimulator, root: Root, observation: Any, info: Info | None, budget: int
    ) -> None:
        """Raise `SimulatorError` if `simulator` is wrong, or `observation` is not its env's.

        A check that does not fit in `budget` is left out.
        """
        last, action, self.steps = self._last, self._action, 0
        self._last, self._action = (simulator, root), None
        if last is None or last[0] is not simulator:
            self._n_hits, self._n_misses, self._batch = 0, 0, None
            if type(simulator) not in SIMULATORS and _is_checked(simulator):
                self._check(simulator, observation, info, budget)
        if last is None or type(last[0]) is not type(simulator):
            return
        before = last[1]
        budget *= root.steps_left != 0  # A finished episode needs no simulator.
        if root.steps_left == before.steps_left and not simulator.difference(before.state, root.state):
            self._note_standing(simulator, root, action, observation)
            return
        self._has_moved, self._n_strange, self._standing = True, 0, None
        is_next = before.steps_left is None or root.steps_left == before.steps_left - 1
        if (
            action is None
            or not is_next
            or budget < 1
            or not _is_checked(simulator)
            or last[0] is not simulator
        ):
            return
        predicted = self._predict(simulator, before, action)
        if predicted is None or (predicted.ended[0] and before.steps_left is None):
            return
        difference = simulator.difference(predicted.states, root.state)
        if (
            difference is None
            and isinstance(simulator, GeneralSimulator)
            and simulator.shown(root.state) is not None
        ):
            difference = first_difference(
                simulator.shown(predicted.states), simulator.shown(root.state), "", _margin(simulator)
            )
        self._n_hits += difference is None
        self._n_misses += difference is not None
        if difference is None or simulator.random:
            return
        # A user who sets the state at every step pays for ever fewer simulated steps.
        if self._n_misses.bit_count() > 1:
            if isinstance(simulator, GeneralSimulator):
                simulator.verify_again(0, observation, info)
            return
        is_cleared = self._check(simulator, observation, info, budget - 1) or self._n_hits
        if not is_cleared and self._n_misses >= NEVER_RIGHT and type(simulator) not in SIMULATORS:
            raise SimulatorError(
                f"the {simulator.name} simulator has foreseen none of {self._n_misses} real steps: after the "
                f"last, {difference}. If it is meant to be approximate, give a tolerance, or set its `exact` "
                "to False."
            )

    def _predict(self, simulator: EnvSimulator, root: Root, action: Any) -> Outcome | None:
        if isinstance(simulator, ClassicControlSimulator):
            # Its decisions are so quick that checking arguments and allocating a batch would show.
            batch = self._batch = self._batch or simulator.new_batch(root.state, ONE_STEP, NO_NOISE)
            batch.states[:, 0] = root.state[0]
            simulator.kernel(simulator.model, batch, action)
            self.steps += 1
            return Outcome(batch.states.T, batch.rewards, batch.steps, batch.ended, batch.features)
        try:
            outcome = simulator.advance(root.state, action, ONE_STEP, NO_NOISE)
        except StaleRoot as stale:
            self.steps += stale.steps
            return None
        self.steps += 1
        return outcome

    def _would_move(self, simulator: EnvSimulator, root: Root, action: Any) -> bool:
        outcome = None if action is None else self._predict(simulator, root, action)
        return outcome is not None and simulator.difference(outcome.states, root.state) is not None

    def _check(self, simulator: EnvSimulator, observation: Any, info: Info | None, budget: int) -> bool:
        """Compare `simulator` with a private copy of its env. Returns False if there can be no such copy."""
        if is_copy := isinstance(simulator, GeneralSimulator):
            self.steps += simulator.verify_again(budget // 2, observation, info)
        stepper = Stepper(
            simulator.env, copy_class(simulator.env).engine_class(simulator.env), simulator.codec
        )
        # A copy that has been reset has linked its parts by itself, so it can judge a copy of itself.
        if not stepper.engine.exact or (is_copy and not stepper.engine.resets):
            return False
        stepper.recipe.constants.locks = stepper.recipe.conceals = False
        try:
            replica = stepper.replicate()
        except SimulatorError:
            return False
        miss, private = Miss(0, None), replica.layers[0]
        with stepper.sandbox(0.0), suppress(_NoVerdict), closing(type(simulator)(private)) as twin:
            twin.configure(Options("state", tolerance=simulator.options.tolerance, simulator="copy"))
            twin.codec.constraints = simulator.codec.constraints
            miss = first_miss(
                twin,
                *(_reset(private) if is_copy else (observation, info)),
                min(COMPARED_STEPS, budget // 4, simulator.options.horizon or budget),
                stepper,
            )
        self.steps += miss.steps + stepper.steps
        if miss.difference is not None and not stepper.dice.used:
            raise (SimulatorError if is_copy else WrongSimulator)(miss.difference)
        return True

    def _note_standing(self, simulator: EnvSimulator, root: Root, action: Any, observation: Any) -> None:
        """The env is in the same state as at the last decision. Its observation must not keep changing."""
        generator = getattr(simulator.env.unwrapped, "_np_random", None)
        # Only whether it has been drawn from is read, which says nothing of its draws.
        mark = hash(repr(getattr(getattr(generator, "bit_generator", None), "state", None)))
        standing, self._standing = self._standing, (mark, copy.deepcopy(observation))
        has_changed = simulator.has_changed_unseen()
        if standing is None:
            return
        is_new = first_difference(standing[1], observation, "") is not None
        # By chance, an env with no time limit may stay as it is at a step, and still show something new.
        may_stay = simulator.random and root.steps_left is None
        has_changed |= standing[0] != mark
        if has_changed or (is_new and may_stay and not self._would_move(simulator, root, action)):
            self._has_moved, self._n_strange = True, 0
        else:
            self._n_strange += is_new
        if self._n_strange >= (MOST_STRANGE if self._has_moved or may_stay else FEWEST_STRANGE):
            self._n_strange = 0
            raise SimulatorError(
                "the observations given to act() keep changing, while the agent's env stands still: they "
                "belong to another env. Build the agent on the env that is played; or set the state of the "
                "agent's env before each act(); or plan from observations with model=."
            )


class _NoVerdict(Exception):
    """The private copy cannot play the real env's part."""


def _is_checked(simulator: EnvSimulator) -> bool:
    return not simulator.random and (simulator.exact or simulator.options.tolerance > 0)


def _margin(simulator: EnvSimulator) -> float:
    return max(ROUNDING, simulator.options.tolerance)


def _reset(env: Env) -> tuple[Any, Info]:
    try:
        return reset_env(env, 0)
    except Exception as error:  # The env's own code may raise anything.
        raise _NoVerdict from error


def first_miss(
    simulator: EnvSimulator, observation: Any, info: Info | None, n_steps: int, stepper: Stepper | None = None
) -> Miss:
    """Step the simulator's own env, and predict each step from the simulator's last prediction.

    If the env is a private copy, `stepper` counts its steps.
    """
    codec, rng, env = simulator.codec, np.random.default_rng(0), simulator.env
    steps = simulator.verify(0, observation, info)
    root, margin = simulator.capture(observation, info), _margin(simulator)
    states, mask = root.state, root.mask
    is_viewed = len(read_stack(env, whole=True).simulated) > len(read_stack(env).simulated)
    for number in range(1, min(n_steps, n_steps if root.steps_left is None else root.steps_left) + 1):
        action = random_action(codec, mask, observation, rng)
        try:
            outcome = simulator.advance(
                states, codec.encode(action)[None, None], ONE_STEP, rng.random((1, 1))
            )
        except StaleRoot as stale:
            return Miss(steps + stale.steps, None)
        steps += 1
        if not _is_checked(simulator):
            break
        if stepper is not None:
            stepper.steps += 1
        observation, reward, terminated, truncated, _ = step_env(env, action)
        predicted, shown = outcome.rewards.item(), None if is_viewed else simulator.shown(outcome.states)
        found = None
        if not np.isclose(predicted, reward, margin, margin, equal_nan=True):
            found = f"paid {reward:g}, where the simulator predicted {predicted:g}"
        elif truncated or (outcome.ended[0] and (terminated or outcome.masks is not None)):
            break
        elif terminated != outcome.ended[0]:
            found = "ended" if terminated else "went on, where the simulator predicted an ending"
        elif shown is not None and (
            difference := first_difference(shown, observation, "its observation", margin)
        ):
            found = f"differed from the simulator: {difference}"
        if found is not None:
            return Miss(
                steps,
                f"at step {number} the env {found}. Some of its state is out of the {simulator.name} "
                "simulator's reach: see docs/your-own-env.md.",
            )
        states, mask = outcome.states, None if outcome.masks is None else outcome.masks[0]
    return Miss(steps, None)
