"""Engines: the part of an env's state that copying its attributes would lose, or would give away."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from stepswarm.envs.inspection.reach import Reach
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.copy.serializer import Serializer


def family_of(env: Env, module: str) -> bool:
    """Whether the unwrapped env descends from a class in `module`, which need not be installed."""
    return any(kind.__module__ == module for kind in type(env.unwrapped).__mro__)


@dataclass
class Call:
    """It is pickled as a call, and so arrives in the child process as that call's result."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> Any:
        return self.function, self.arguments


@dataclass
class Bulk:
    """It arrives in the child process as `content`, of which only the parts that have changed are sent."""

    content: bytes


@dataclass
class Export:
    """How the parts of an engine, which ordinary pickling would lose, reach the child process.

    Attributes:
        attributes: Values to send in place of the env's own.
        rebuilt: By id, the call that makes an object, wherever the env refers to it.
        regions: Arrays among those objects, of which others may be views.
        last: Calls to make once all else has arrived.
    """

    attributes: dict[str, Any] = field(default_factory=dict)
    rebuilt: dict[int, Call] = field(default_factory=dict)
    regions: list[Any] = field(default_factory=list)
    last: list[Call] = field(default_factory=list)


class Engine:
    """The default, for an env whose whole state is in its attributes. Each family of envs subclasses it.

    `real` is always the unwrapped env that is being copied, which must not be changed, and `env` is its copy.
    In the child process, `real` may be the mirror that `export` has described.

    Attributes:
        name, exact, default_budget, luck_matters, step_seconds: As the simulator reports them.
        attributes: Those that the engine provides. They are neither copied nor saved.
        hidden: Attributes that the engine changes in a copy, as it must if the player cannot know them.
        irrelevant: Attributes that change, but have no effect on what follows.
        repeats: Whether states can repeat, so that they are worth a key.
        resets: Whether a copy can be reset, as it must be to look for hidden state.
        shows_observation: Whether a step's result holds the observation, and not `features` in its place.
        whole: Whether wrappers that leave `step` alone are copied too.
    """

    name = "copy"
    exact = True
    default_budget = 8192
    luck_matters = True
    step_seconds: float | None = None
    attributes: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    irrelevant: tuple[str, ...] = ()
    repeats = True
    resets = True
    shows_observation = True
    whole = False

    def __init__(self, wrapped: Env) -> None:
        self.wrapped = wrapped

    @property
    def is_opaque(self) -> bool:
        """Whether it holds some of the moving state, which a belief then cannot vary."""
        return bool(self.attributes)

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        return True

    def owns(self, real: Any) -> set[str]:
        """The attributes of `real` that are not to be copied."""
        return set(self.attributes)

    def is_reset(self, real: Any) -> bool:
        """False if `real` is known to have no episode in progress."""
        return True

    def export(self, real: Any) -> Export:
        """Called in the user's process, each time that the env is sent to the child."""
        return Export()

    def for_resets(self) -> "Engine":
        """The engine for a copy that is to be reset."""
        return self

    def prepare(self, real: Any, env: Any, serializer: Serializer, reach: Reach) -> None:
        """Before attributes are copied, pin the stand-ins for whatever of the engine's they may refer to."""
        return

    def attach(self, real: Any, env: Any, serializer: Serializer) -> None:
        """Complete `env`, which has copies of all other attributes, so that it stands where `real` does."""
        return

    def conceal(self, env: Any) -> dict[str, str]:
        """Take from `env` the hidden state that its family is known to have. Returns notes by attribute."""
        return {}

    def complete(self, env: Any, is_alone: bool) -> None:
        """Called when the contents of `env` are final. `is_alone` if nothing reads its observations."""
        return

    def regions(self, env: Any) -> list[Any]:
        """Arrays among `managed`, of which attributes may hold views."""
        return []

    def managed(self, env: Any) -> list[Any]:
        """Objects among the attributes whose contents `save` and `load` look after."""
        return []

    def setup(self, env: Any) -> Hashable:
        """A value for all that the engine provides and `save` leaves out; or None. It spares forking anew."""
        return None

    def save(self, env: Any) -> Any:
        """The engine's state, as a picklable value that later steps do not change."""
        return None

    def load(self, env: Any, state: Any) -> None:
        return

    def identity(self, state: Any) -> Hashable:
        """A value that is equal for equal engine states."""
        hashable: Hashable = state
        return hashable

    def clock(self, env: Any) -> tuple[str, int] | None:
        """An attribute known to count steps, and the count at which the episode is truncated."""
        return None

    def features(self, env: Any, observation: Any) -> Any:
        """Numbers in which to measure distance, nested as an observation may be."""
        return observation

    def action_mask(self, env: Any) -> Any:
        """The present mask of a family that reports it only in `info`, for a user who passed none."""
        return None

    def advised(self, action: Any) -> None:
        """Told of each action that the agent returns."""
        return
