"""Holding a simulator to what really happens.

After a real step that was advised, the simulator's prediction is compared with the state that the env is in.
A difference proves nothing, since the user may have played another action or set the state. So it only sets
off a check, in which a private copy of the env stands in for the real one. `reward_audit.py` compares
the rewards.
"""

import copy
from typing import Any

import numpy as np

from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.simulators.base import EnvSimulator, Info, SimulatorError, StaleRoot
from stepswarm.envs.simulators.choice import SIMULATORS, copy_class
from stepswarm.envs.simulators.families.classic_control import ClassicControlSimulator
from stepswarm.envs.simulators.general import GeneralSimulator
from stepswarm.envs.simulators.hidden.report import masks_in
from stepswarm.envs.simulators.isolation.host import NotReceived
from stepswarm.envs.simulators.isolation.remote import Remote
from stepswarm.envs.simulators.referee import ONE_STEP, compare_with_copy, is_checked, margin_of
from stepswarm.envs.simulators.reward_audit import RewardAudit
from stepswarm.planner import Outcome, Root
from stepswarm.planner.simulation.compiled import Batch

NO_NOISE = np.zeros((1, 1))
COMPARED_STEPS = 8
NEVER_RIGHT = 8  # Misses in a row, from the start, that condemn a simulator which nothing else can check.
# New observations from an env that stands still: if it has never moved, and if it has.
FEWEST_STRANGE = 2
MOST_STRANGE = 25


class WrongSimulator(SimulatorError):
    """A compiled, fast or registered simulator differs from the env, of which a copy can be used instead."""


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
        self._remote: Remote | None = None
        self._audit: RewardAudit | None = None

    def close(self) -> None:
        """Stop the child process that checks of a fast or registered simulator have started."""
        if self._remote is not None:
            self._remote.close()

    def _remote_for(self, simulator: EnvSimulator) -> Remote:
        if isinstance(simulator, GeneralSimulator):
            return simulator.remote
        if self._remote is None:
            engine = copy_class(simulator.env).engine_class(simulator.env)
            self._remote = Remote(simulator.env, engine, [type(simulator)])
        return self._remote

    def _new_audit(self, simulator: EnvSimulator) -> RewardAudit | None:
        """For a simulator that was compiled or registered, and so was not tested before its release."""
        engine_class = copy_class(simulator.env).engine_class
        is_untested = simulator.compiled is not None or type(simulator) not in SIMULATORS
        if not (is_untested and is_checked(simulator) and engine_class.exact):
            return None
        return RewardAudit(self._remote_for(simulator), engine_class, margin_of(simulator))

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
        last = self._last
        action = self._action
        self.steps = 0
        self._last = (simulator, root)
        self._action = None
        if simulator.not_compiled is not None:
            self._audit = None
        if last is None or last[0] is not simulator:
            self.close()
            self._n_hits = 0
            self._n_misses = 0
            self._batch = None
            self._remote = None
            self._audit = self._new_audit(simulator)
            if type(simulator) not in SIMULATORS and is_checked(simulator):
                self._check(simulator, observation, info, budget)
        if last is None or type(last[0]) is not type(simulator):
            self._restart_audit(root)
            return
        before = last[1]
        budget *= root.steps_left != 0  # A finished episode needs no simulator.
        if root.steps_left == before.steps_left and not simulator.difference(before.state, root.state):
            self._note_standing(simulator, root, action, observation)
            return
        self._has_moved = True
        self._n_strange = 0
        self._standing = None
        is_next = before.steps_left is None or root.steps_left == before.steps_left - 1
        if (
            action is None
            or not is_next
            or budget < 1
            or not is_checked(simulator)
            or last[0] is not simulator
        ):
            self._restart_audit(root)
            return
        predicted = self._predict(simulator, before, action)
        if predicted is None or (predicted.ended[0] and before.steps_left is None):
            self._restart_audit(root)
            return
        difference = simulator.difference(predicted.states, root.state)
        if (
            difference is None
            and isinstance(simulator, GeneralSimulator)
            and simulator.shown(root.state) is not None
        ):
            difference = first_difference(
                simulator.shown(predicted.states), simulator.shown(root.state), "", margin_of(simulator)
            )
        self._n_hits += difference is None
        self._n_misses += difference is not None
        if difference is not None:
            self._restart_audit(root)
        elif self._audit is not None:
            steps, wrong = self._audit.note(action[0, 0], predicted.rewards.item(), budget - 1)
            self.steps += steps
            if wrong is not None:
                raise WrongSimulator(wrong)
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

    def _restart_audit(self, root: Root) -> None:
        if self._audit is not None and root.steps_left != 0:
            self._audit.restart()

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
        engine = copy_class(simulator.env).engine_class(simulator.env)
        if not engine.exact or (is_copy and not engine.resets):
            return False
        n_steps = min(COMPARED_STEPS, budget // 4, simulator.options.horizon or budget)
        how = type(simulator), type(engine), simulator.options.tolerance, simulator.codec.constraints
        try:
            miss = self._remote_for(simulator).call(
                compare_with_copy, *how, (observation, masks_in(info)), n_steps
            )
        except (NotReceived, StaleRoot):
            return False
        if miss is None:
            return False
        self.steps += miss.steps
        if miss.difference is not None:
            raise (SimulatorError if is_copy else WrongSimulator)(miss.difference)
        return True

    def _note_standing(self, simulator: EnvSimulator, root: Root, action: Any, observation: Any) -> None:
        """The env is in the same state as at the last decision. Its observation must not keep changing."""
        generator = getattr(simulator.env.unwrapped, "_np_random", None)
        # Only whether it has been drawn from is read, which says nothing of its draws.
        mark = hash(repr(getattr(getattr(generator, "bit_generator", None), "state", None)))
        standing = self._standing
        self._standing = (mark, copy.deepcopy(observation))
        has_changed = simulator.has_changed_unseen()
        if standing is None:
            return
        is_new = first_difference(standing[1], observation, "") is not None
        # By chance, an env with no time limit may stay as it is at a step, and still show something new.
        may_stay = simulator.random and root.steps_left is None
        has_changed |= standing[0] != mark
        if has_changed or (is_new and may_stay and not self._would_move(simulator, root, action)):
            self._has_moved = True
            self._n_strange = 0
        else:
            self._n_strange += is_new
        if self._n_strange >= (MOST_STRANGE if self._has_moved or may_stay else FEWEST_STRANGE):
            self._n_strange = 0
            raise SimulatorError(
                "the observations given to act() keep changing, while the agent's env stands still: they "
                "belong to another env. Build the agent on the env that is played; or set the state of the "
                "agent's env before each act(); or plan from observations with model=."
            )
