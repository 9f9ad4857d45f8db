"""Engines: the part of an env's state that copying its attributes would lose, or would give away."""

import inspect
from collections.abc import Hashable
from typing import Any

from stepswarm.envs.simulators.base import Env, SimulatorError
from stepswarm.envs.simulators.general.freezer import Freezer


def family_of(env: Env, module: str) -> bool:
    """Whether the unwrapped env descends from a class in `module`, which need not be installed."""
    return any(kind.__module__ == module for kind in type(env.unwrapped).__mro__)


class Engine:
    """The default, for an env whose whole state is in its attributes. Each family of envs subclasses it.

    `real` is always the user's unwrapped env, which must not be changed, and `env` is our copy of it.

    Attributes:
        name, exact, default_budget, luck_matters, step_seconds: As the simulator reports them.
        attributes: Those that `attach` provides. They are neither copied nor saved.
        hidden: Attributes that `attach` changes, because the player cannot know their real values.
        irrelevant: Attributes that change, but have no effect on what follows.
        repeats: Whether states can repeat, so that they are worth a key.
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

    def __init__(self, wrapped: Env) -> None:
        self.wrapped = wrapped

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        return True

    def owns(self, real: Any) -> set[str]:
        """The attributes of `real` that are not to be copied."""
        return set(self.attributes)

    def is_reset(self, real: Any) -> bool:
        """False if `real` is known to have no episode in progress."""
        return True

    def attach(self, real: Any, env: Any, freezer: Freezer) -> None:
        """Complete `env`, which has copies of all other attributes, so that it stands where `real` does."""
        return

    def managed(self, env: Any) -> list[Any]:
        """Objects among the attributes whose contents `save` and `load` look after."""
        return []

    def setup(self, env: Any) -> Hashable:
        """A value for all that `attach` provides and `save` leaves out; or None. It spares forking anew."""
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

    def action_mask(self, top: Any) -> Any:
        """The present mask, for a user who passed no `info`; or None. `top` is the outermost layer."""
        for name in ("action_masks", "action_mask"):
            if top.has_wrapper_attr(name):
                source = top.get_wrapper_attr(name)
                if not callable(source):
                    return source
                if not inspect.signature(source).parameters:
                    return source()
        return None

    def advised(self, action: Any) -> None:
        """Told of each action that the agent returns."""
        return


class HookedEngine(Engine):
    """For an env with `get_state()` and `set_state(state)`, which are to cover all that a step changes."""

    name = "get_state"
    _fresh: Any = None

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        return all(callable(getattr(wrapped.unwrapped, name, None)) for name in ("get_state", "set_state"))

    def owns(self, real: Any) -> set[str]:
        return set(vars(real))

    def attach(self, real: Any, env: Any, freezer: Freezer) -> None:
        # Attributes are copied where possible, so that changed parameters carry over.
        attributes = dict(vars(real))
        for name in freezer.uncopyable(attributes):
            fresh = getattr(self._build(real, name), name, None)
            freezer.pin(attributes[name], fresh, id(attributes[name]))
        vars(env).update(freezer.thaw(freezer.freeze(attributes)), render_mode=None)
        env._np_random = freezer.dice.generator
        env.set_state(freezer.thaw(freezer.freeze(real.get_state())))

    def _build(self, real: Any, name: str) -> Any:
        """A new env of the same kind, as a source of handles that cannot be copied."""
        if self._fresh is None:
            arguments = {} if real.spec is None else dict(real.spec.kwargs)
            arguments.pop("render_mode", None)
            try:
                self._fresh = type(real)(**arguments)
                self._fresh.reset()
            except Exception as error:
                raise SimulatorError(
                    f"{type(real).__name__}.{name} cannot be copied, and building a new env in its place "
                    f"failed with {error!r}. Create the env with gym.make, or give the agent a model."
                ) from error
        return self._fresh

    def save(self, env: Any) -> Any:
        return env.get_state()

    def load(self, env: Any, state: Any) -> None:
        env.set_state(state)
