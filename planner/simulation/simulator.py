"""The contract between a planner and whatever it plans on."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gymnasium import spaces

from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.errors import UserTypeError, UserValueError

MAX_STATE_BYTES = 2**32  # For all walkers together.


class Stale(RuntimeError):
    """A simulator has corrected its idea of what a state holds, so its earlier states are void.

    Attributes:
        steps: What the interrupted call to `advance` simulated.
    """

    def __init__(self, message: str, steps: int = 0) -> None:
        super().__init__(message)
        self.steps = steps


class Starts(NamedTuple):
    """A sample of the states in which episodes begin. The fields are as in `Root`, with a first axis."""

    states: States
    observations: list[Any]
    masks: Flags | None = None
    steps_left: int | None = None


@dataclass(frozen=True, eq=False)
class Root:
    """Where a search starts.

    Attributes:
        state: (1, ...) a batch of one state, in the simulator's own format.
        steps_left: Steps until the episode's time limit: None if it has none, and 0 once it is over.
        elapsed: Steps since the episode began, or None if that is unknown.
        mask: (choices,) the allowed actions, or None if all are.
        key: The state's identity (see `Outcome.keys`), or None if the simulator gives no keys.
        observation: What the env showed in this state, if that is known.
        is_cut: Whether `steps_left` is only the setting `horizon`, so that the episode goes on after it.
        starts: Where a policy is to be trained and measured, if not from this state alone.
    """

    state: States
    steps_left: int | None = None
    elapsed: int | None = None
    mask: Flags | None = None
    key: int | None = None
    observation: Any = None
    is_cut: bool = False
    starts: Starts | None = None

    def __post_init__(self) -> None:
        if self.state.shape[:1] != (1,):
            raise UserValueError(f"state must be a batch of one, with shape (1, ...), not {self.state.shape}")
        if self.steps_left is not None:
            check_integer("steps_left", self.steps_left, minimum=0)

    @property
    def end(self) -> int | None:
        """Steps until nothing is left to value, if a search can get that far."""
        return None if self.is_cut else self.steps_left

    def within(self, horizon: int | None) -> "Root":
        """This root, with at most `horizon` steps left."""
        starts = self.starts
        if horizon is not None and starts is not None and (starts.steps_left or horizon + 1) > horizon:
            return replace(self, starts=starts._replace(steps_left=horizon)).within(horizon)
        if horizon is None or (self.steps_left is not None and self.steps_left <= horizon):
            return self
        return replace(self, steps_left=horizon, is_cut=True)


class Outcome(NamedTuple):
    """What became of a batch of states.

    Attributes:
        states: (walkers, ...) the states reached.
        rewards: (steps, walkers) the reward of each step; 0 for a step not taken.
        steps: (walkers,) how many steps each walker took.
        ended: (walkers,) whether its last step ended the episode, or left no action allowed.
        features: (walkers, features) coordinates for distances, on any scale.
        keys: (walkers,) equal only for states whose futures follow the same law. May be None if the
            root has no key, or if more than one step was asked for.
        masks: (walkers, choices) the actions allowed next, or None if all are.
        costs: (walkers, costs) those of each one's last step, or None if there are none. A single cost
            may be given as (walkers,).
        actions: (steps, walkers, width) those taken, if they may differ from those given.
        n_trials: Further steps that were simulated, besides the walkers' own.
    """

    states: States
    rewards: Floats
    steps: Integers
    ended: Flags
    features: Floats
    keys: Integers | None = None
    masks: Flags | None = None
    costs: Floats | None = None
    actions: Floats | None = None
    n_trials: int = 0


class Simulator(ABC):
    """Advances batches of states. A subclass writes `advance`, and may override the attributes.

    Attributes:
        name: Reported with each decision.
        random: Whether a step can depend on its noise. It may turn true during a search.
        default_budget: Simulated steps a decision, for a user who names no budget.
        n_states: How many states there are, if that is known and finite.
        state_bytes: The memory that a state holds outside its row of an array, as an object does.
        step_nanoseconds: What a step costs in a large batch. It is counted and not timed, so that a seed
            fixes the actions.
        checks_masks: Whether `advance` stops a walker before a later action that is forbidden.
        holds_help: False where repeating an action achieves nothing.
        learning_helps: False where states look too intricate to learn a policy from within an episode.
        step_seconds: For a sustained motion, such as a gait, the simulated time of one step.
        response_steps: The shortest horizon in which the effect of a continuous action shows.
        luck_matters: False where noise only jitters a path, so that repeated rollouts would waste steps.
        estimates, suggests: Whether it has `estimate` and `suggest`.
        compiled: A `CompiledSimulator` for the same states, which a search may call in this one's place.
    """

    name: str = "custom"
    random: bool = True
    default_budget: int = 32_768
    n_states: int | None = None
    state_bytes: int = 0
    step_nanoseconds: float = 10_000
    checks_masks: bool = False
    holds_help: bool = True
    learning_helps: bool = True
    step_seconds: float | None = None
    response_steps: int = 18
    luck_matters: bool = True
    estimates: bool = False
    suggests: bool = False
    compiled: "Simulator | None" = None

    def __init__(self, action_space: spaces.Space[Any]) -> None:
        self.codec = ActionCodec(action_space)

    @property
    def most_states(self) -> int:
        """How many states a planner that chooses its own sizes may hold, with room for moving them."""
        return max(1, MAX_STATE_BYTES // 16 // max(1, self.state_bytes))

    @property
    def is_quick(self) -> bool:
        """Whether a million steps take no more than about a second."""
        return self.compiled is not None

    @property
    def parameters(self) -> Hashable:
        """It changes when a step's constants do, as far as the simulator can tell."""
        return None

    @abstractmethod
    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        """Move each walker for `lengths` steps, or until its episode ends. No argument is modified.

        Time limits and masks are the caller's job: it never asks for a step past `Root.steps_left`,
        and where there are masks it asks for one allowed step at a time, unless `checks_masks`.

        Args:
            states: (walkers, ...) the states to start from.
            actions: (steps, walkers, width) flattened actions. A held action is a repeated row.
            lengths: (walkers,) from 0 to steps.
            noise: (steps, walkers) uniform in [0, 1), and the only source of randomness: equal
                states, actions and noise give equal outcomes.
        """

    def capture(self) -> Root:
        """Where to start, for a caller who names no root."""
        raise UserTypeError(f"the {self.name} simulator has no state of its own: give a Root to start from")

    def observe(self, states: States) -> list[Any]:
        """What the env would show in each of `states`."""
        return list(states.copy())

    def observations(self, states: States) -> list[Any] | None:
        """`observe`, as the player would see it; or None if the simulator cannot tell."""
        return self.observe(states)

    def latents(self, states: States, noise: Floats) -> Floats | None:
        """(walkers, latents) numbers of each true state that may be hidden; or None, where nothing is.

        There are at most 64, all finite. Some may be constant, or shown in the features. The columns keep
        their meaning and their number while there are any. No step is simulated.

        Args:
            noise: (walkers,) picks the particle of a root state, exactly as a first step's noise would.
        """
        return None

    def enter(self, root: Root) -> Root:
        """`root`, ready for a search. A simulator around another puts it in its own format."""
        return root

    def allowed(self, root: Root, rows: Floats) -> Floats:
        """The actions that `advance` would take at `root` in place of `rows` (actions, width)."""
        return rows

    def unconstrained(self) -> "Simulator":
        """This simulator, but taking each action as it is given."""
        return self

    def frozen(self) -> "Simulator":
        """A simulator whose steps stay what they are now, even once this one has read another root."""
        return self

    def exact_twin(self, root: Root) -> tuple["Simulator", Root]:
        """A simulator that follows the env to the last bit, with `root` in its format.

        A long path is replayed with no chance to react, so an unstable system magnifies any rounding.
        """
        return self, root

    def renew(self, root: Root) -> Root:
        """`root` again, after `advance` has raised `Stale`."""
        raise NotImplementedError

    def check_faults(self) -> None:
        """Raise if `compiled` has met an error that a kernel cannot raise."""
        return

    def estimate(self, states: States) -> Floats:
        """(walkers,) the return expected from each of `states` on. It is the terminal value."""
        raise NotImplementedError

    def suggest(self, states: States, noise: float) -> Floats:
        """(walkers, width) a promising action in each of `states`. `noise` seeds any randomness."""
        raise NotImplementedError

    def suggest_allowed(self, states: States, masks: Flags | None, noise: float) -> Floats:
        """`suggest`, for a policy that can heed `masks` (walkers, choices). A planner obeys them anyway."""
        return self.suggest(states, noise)

    def check_batch(
        self, states: States, state_shape: tuple[int, ...], actions: Floats, lengths: Integers, noise: Floats
    ) -> None:
        """Refuse arguments of `advance` that would send a compiled kernel out of bounds."""
        if states.shape[1:] != state_shape:
            raise UserValueError(f"a {self.name} state has shape {state_shape}, not {states.shape[1:]}")
        if not (
            actions.shape == (*noise.shape, self.codec.width)
            and lengths.shape == noise.shape[1:] == states.shape[:1]
            and (len(lengths) == 0 or lengths[lengths.argmax()] <= len(noise))
        ):
            raise UserValueError(
                "the shapes of states, actions, lengths and noise disagree: see Simulator.advance"
            )
