"""Engines: the part of an env's state that copying its attributes would lose, or would give away."""

import inspect
from typing import Any

import numpy as np

from stepswarm.envs.simulators.base import Env, SimulatorError
from stepswarm.envs.simulators.general.freezer import Freezer


class Engine:
    """The default, for an env whose whole state is in its attributes. Families of envs subclass it.

    The constructor and `applies` get the user's env with its wrappers. In the other methods `real` is the user's unwrapped env, which must not be changed, and `env` is our copy.

    Attributes:
        name, exact, default_budget: As the simulator reports them.
        attributes: Those that the engine looks after. They are neither copied nor saved.
        repeats: Whether states can repeat, so that they are worth a key.
        draws: Whether the engine's own methods make a step random.
    """

    name = "copy"
    exact = True
    default_budget = 8192
    attributes: tuple[str, ...] = ()
    repeats = True
    draws = False

    def __init__(self, env: Env) -> None:
        return

    @classmethod
    def applies(cls, env: Env) -> bool:
        return True

    def owns(self, real: Any) -> set[str]:
        """The attributes of `real` that `attach` provides."""
        return set(self.attributes)

    def attach(self, real: Any, env: Any, freezer: Freezer) -> None:
        """Complete `env`, which has copies of all other attributes, so that it stands where `real` does."""
        return

    def save(self, env: Any) -> Any:
        """The engine's state, as a value that later steps do not change."""
        return None

    def load(self, env: Any, state: Any) -> None:
        return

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

    def before_step(self, env: Any, rng: np.random.Generator) -> None:
        """Called only if `draws`: resample whatever the player cannot know."""
        return

    def close(self) -> None:
        return


class HookedEngine(Engine):
    """For an env with `get_state()` and `set_state(state)`, which are trusted to cover all that changes."""

    name = "get_state"

    def __init__(self, env: Env) -> None:
        self._fresh: Any = None

    @classmethod
    def applies(cls, env: Env) -> bool:
        return all(callable(getattr(env.unwrapped, method, None)) for method in ("get_state", "set_state"))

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
                    f"{type(real).__name__}.{name} cannot be copied, and a new env could not be built in its place "
                    f"({error!r}). Create the env with gym.make, or give the agent a model= function."
                ) from error
        return self._fresh

    def save(self, env: Any) -> Any:
        return env.get_state()

    def load(self, env: Any, state: Any) -> None:
        env.set_state(state)
