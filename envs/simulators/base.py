"""A simulator that is tied to a live environment."""

import multiprocessing
import sys
from abc import abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import joblib
import numpy as np

from stepswarm.envs.inspection.conventions import COST
from stepswarm.envs.inspection.conventions import Env as Env
from stepswarm.envs.inspection.conventions import Info as Info
from stepswarm.envs.inspection.conventions import SimulatorError as SimulatorError
from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.inspection.wrappers import read_stack, sampling_space
from stepswarm.envs.simulators.replaying import replay_twice
from stepswarm.planner import Root, Simulator
from stepswarm.planner.decision import Marginal
from stepswarm.planner.simulation.simulator import Stale
from stepswarm.planner.support.arrays import Flags, Floats, States
from stepswarm.planner.support.checks import check_flag, check_real
from stepswarm.planner.support.errors import UserTypeError, UserValueError

Resample = Callable[[Any, np.random.Generator], object]
Advise = Callable[[list[Any], float, Flags | None], Floats]  # Of observations, noise and masks.
SEES = ("shown", "state")
METHODS = ("auto", "compiled", "copy", "fork", "unguarded")
# What an agent saw, as a comparison reports it.
OBSERVATIONS = "observations"
PRESENT_STATE = "present state"
SECRETS_TOO = "secrets too"
ROUNDING = 1e-4  # What a fast path may differ by in a few steps, relatively or absolutely.
CHECK_EVERY = 256  # Decisions. Before that, at those that are listed.
EARLY_CHECKS = (8, 32, 96)
MOST_DEFAULT_CORES = 16  # With more, a batch of walkers is too small to share.


def default_cores() -> int:
    """For slow steps: all that may be used; or one in a process of a pool, whose others have the rest."""
    return 1 if multiprocessing.parent_process() else min(int(joblib.cpu_count()), MOST_DEFAULT_CORES)


def is_check_due(n_decisions: int) -> bool:
    """Whether a simulator that is not a copy is compared with one at this decision."""
    return n_decisions in EARLY_CHECKS or n_decisions % CHECK_EVERY == 0


@dataclass(frozen=True)
class Options:
    """What a user has said about simulating an env.

    Attributes:
        sees: "shown" keeps the env's hidden state from the planner, and "state" grants them.
        known: The attributes that are granted.
        resample: `(env, rng)` rewrites what is hidden in a private copy of the env.
        tolerance: By how much a restored env may differ from the original, relatively or absolutely.
        tensors: Whether the user's model, value and policy take PyTorch tensors.
        simulator: "compiled", "copy" or "fork" forces that choice. "unguarded" steps a copy in this process.
        observes: Whether `observe` must give just what the player would see, as a user's policy needs.
        horizon: The most steps that a check may get ahead of the env.
        is_twin: Whether the env is a model of a plant, from which the observations come.
        keeps_history: Whether the states of a search may be observed after the simulator has been closed.
        costs: The entries of `info` that are the columns of `Outcome.costs`.
    """

    sees: str = "shown"
    resample: Resample | None = None
    tolerance: float = 0.0
    tensors: bool = False
    simulator: str = "auto"
    observes: bool = False
    horizon: int | None = None
    keeps_history: bool = False
    known: Collection[str] = ()
    is_twin: bool = False
    costs: tuple[str, ...] = (COST,)

    def __post_init__(self) -> None:
        if self.sees not in SEES:
            raise UserValueError(f"sees must be 'shown' or 'state', not {self.sees!r}")
        if not (self.resample is None or callable(self.resample)):
            raise UserTypeError(f"resample must be a function (env, rng), not {self.resample!r}")
        known = [self.known] if isinstance(self.known, str) else self.known
        if not (isinstance(known, Collection) and all(isinstance(name, str) for name in known)):
            raise UserTypeError(f"known must hold the names of attributes, not {self.known!r:.80}")
        object.__setattr__(self, "known", tuple(known))
        check_real("tolerance", self.tolerance, minimum=0)
        check_flag("tensors", self.tensors)
        if self.simulator not in METHODS:
            raise UserValueError(
                f"simulator must be 'auto', 'compiled', 'copy', 'fork' or 'unguarded', not {self.simulator!r}"
            )

    @property
    def is_isolated(self) -> bool:
        """Whether the env's code is run in a child process."""
        return self.simulator != "unguarded"

    @property
    def may_fork(self) -> bool:
        """Whether forks are to simulate an env that cannot be copied."""
        return self.simulator == "auto" and sys.platform == "linux" and not (self.resample or self.known)

    def after(self, error: SimulatorError) -> "Options":
        """The options to try after `error`: forks, for an env that cannot be copied. Or else it is raised."""
        if not (isinstance(error, NotCopyable) and self.may_fork):
            raise error
        return replace(self, simulator="fork")

    @property
    def forces_copy(self) -> bool:
        return self.simulator in ("copy", "unguarded")


class StaleRoot(Stale, SimulatorError):
    """A simulator has corrected its idea of the state. Capture a new root, and search again."""


class NotCopyable(SimulatorError):
    """The env holds something that only a fork can copy."""


class EnvSimulator(Simulator):
    """Reads an env's present state as a root. It never changes the env, nor uses its generator.

    Attributes:
        exact: False if a simulated step can differ from a real one by more than rounding and noise.
        not_compiled: Why an ordinary env is copied, if it is.
        root_observation: What the env showed at the last root.
        plans_on_belief: Whether something is hidden, and all of it is drawn from our own belief.
        marginals: By name, that belief about each hidden attribute, at the last root.
        read_constructors: The classes whose constructors may have made random draws that are read.
        reads_copies: Whether it can advance a state that was captured from another copy of the env.
        transient: The attributes that cannot be pickled, such as a library's module or a pool of threads.
    """

    exact: bool = True
    not_compiled: str | None = None
    root_observation: Any = None
    plans_on_belief: bool = False
    marginals: dict[str, Marginal] | None = None
    read_constructors: tuple[str, ...] = ()
    reads_copies: bool = False
    transient: tuple[str, ...] = ()

    def __init__(self, env: Env) -> None:
        super().__init__(sampling_space(env))
        self.env = env
        self.options = Options()
        self._verified = False
        self._policy: Advise | None = None
        self._value: Advise | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A duplicate is built anew, and then given all attributes but those that are `transient`."""
        return {name: value for name, value in vars(self).items() if name not in self.transient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if self.transient:
            type(self).__init__(self, state["env"])
            self.configure(state["options"])
        vars(self).update(state)

    def configure(self, options: Options) -> None:
        """Take the user's options, before the first `capture`."""
        self.options = options
        self.exact = self.exact and not options.tolerance

    def take_advice(self, policy: Advise | None, value: Advise | None) -> None:
        """Let `suggest_allowed` and `estimate` ask these about the observations of states."""
        self._policy = policy
        self._value = value
        self.suggests |= policy is not None
        self.estimates |= value is not None

    def suggest_allowed(self, states: States, masks: Flags | None, noise: float) -> Floats:
        if self._policy is None:
            return self.suggest(states, noise)
        return self.codec.snap(self._policy(self._observations(states), noise, masks))

    def estimate(self, states: States) -> Floats:
        if self._value is None:
            return super().estimate(states)
        return self._value(self._observations(states), 0.0, None)[:, 0]

    def _observations(self, states: States) -> list[Any]:
        # Only at a root can a simulator fail to know what the env has shown.
        return [self.root_observation if each is None else each for each in self.observe(states)]

    @property
    def observes_as_player(self) -> bool:
        """Whether `observe` gives what the outermost wrapper would show."""
        return self.shows_player(self.env)

    @classmethod
    def shows_player(cls, env: Env) -> bool:
        """`observes_as_player`, for a simulator that has been told nothing."""
        is_bare = len(read_stack(env, whole=True).simulated) == 1
        return is_bare and cls.observe is not EnvSimulator.observe

    def observations(self, states: States) -> list[Any] | None:
        return self._observations(states) if self.options.observes or self.observes_as_player else None

    def frozen(self) -> Self:
        # Each decision makes one, and `copy.copy` would show in the quickest.
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    @property
    def tolerance(self) -> float:
        """By how much a simulated step may differ from a real one, relatively or absolutely."""
        return self.options.tolerance

    @property
    def sees(self) -> str:
        """What a planner knows through this simulator."""
        if self.options.sees == "state" or self.options.known or self.read_constructors:
            return SECRETS_TOO
        return OBSERVATIONS if self.plans_on_belief else PRESENT_STATE

    @property
    def hidden(self) -> dict[str, str]:
        """By attribute, what is done about the hidden state that has been found."""
        return {}

    @classmethod
    def applies(cls, env: Env) -> bool:
        """Whether this simulator is faithful to `env`, with its wrappers and its present options."""
        return True

    @abstractmethod
    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        """The env as it is now. `observation` and `info` are those of its last step or reset."""

    def verify(self, budget: int, observation: Any = None, info: Info | None = None) -> int:
        """Check the simulator at the env's present state if that is due, or raise `SimulatorError`.

        Returns the number of steps simulated, which is at most `budget` unless the env has hidden state.
        """
        if self._verified:
            return 0
        steps, difference = replay_twice(
            self, self.capture(observation, info).within(self.options.horizon), budget, self.options.tolerance
        )
        if difference is not None and (self.exact or self.options.tolerance):
            raise SimulatorError(
                f"the {self.name} simulator does not replay: {difference}. Its states must hold all that a "
                "step changes, and `noise` must be its only source of randomness."
            )
        self.random |= difference is not None
        self._verified = True
        return steps

    def standing_still(self) -> AbstractContextManager[None]:
        """The env does not change within this block, so it need be read only once."""
        return nullcontext()

    def difference(self, expected: States, found: States) -> str | None:
        """How two states, each a batch of one, differ by more than rounding; or None."""
        if expected.dtype.kind in "fiub" and expected.shape == found.shape:
            margin = max(ROUNDING, self.tolerance)
            # For a few numbers, lists are several times as quick as arrays.
            for first, second in zip(expected.ravel().tolist(), found.ravel().tolist(), strict=True):
                if abs(first - second) > margin * (1 + abs(first)) * (expected.dtype.kind == "f"):
                    return f"the state is {found[0]}, not {expected[0]}"
            return None
        return first_difference(expected.tolist(), found.tolist(), "the state", ROUNDING)

    def has_changed_unseen(self) -> bool:
        """Whether the env has changed since the last call, in a way that its roots do not show."""
        return False

    def shown(self, states: States) -> Any:
        """For a batch of one, what the outermost simulated layer would show; or None if that is unknown."""
        return None

    def advised(self, action: Any) -> None:
        """Told of each action that the agent returns. The user may yet play another."""
        return

    def note_played(self, action: Any) -> None:
        """Told that `action` was played, in place of the last one advised."""
        return

    def note_reset(self) -> None:
        """Told that the next root is of another episode."""
        return

    def use_workers(self, count: int) -> None:
        """Step walkers on `count` cores, where that helps. The results must not depend on it."""
        return

    def take_over(self, earlier: "EnvSimulator") -> None:
        """Close the agent's `earlier` simulator, and keep whatever of it is slow to make."""
        earlier.close()

    def close(self) -> None:
        """Release whatever the simulator holds. It stays usable."""
        return
