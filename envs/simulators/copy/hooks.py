"""Envs with `get_state()` and `set_state(state)`, on themselves or on a wrapper."""

from typing import Any

from stepswarm.envs.inspection.reach import ATOMS, Reach, attributes_of, set_attribute
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import Env, SimulatorError
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.serializer import Serializer

HOOKS = ("get_state", "set_state")


def hooked_layer(layers: list[Any]) -> Any:
    """The outermost of `layers` that has both hooks, or None."""
    return next(
        (layer for layer in layers if all(callable(getattr(layer, name, None)) for name in HOOKS)), None
    )


def set_state(hooked: Any, layers: list[Any], state: Any, attributes: list[dict[str, Any]]) -> None:
    """Call the hook. It may overwrite attributes of `layers`, of which `attributes` has the true values."""
    hooked.set_state(state)
    for layer, values in zip(layers, attributes, strict=True):
        for name, value in values.items():
            if type(value) in ATOMS:
                set_attribute(layer, name, value)


class HookedEngine(Engine):
    """The hooks look after the env's handles: the attributes that cannot be copied.

    A copy takes its handles from a second env. All other attributes are saved as in any env, so the hooks
    need not cover them.
    """

    name = "get_state"

    def __init__(self, wrapped: Env) -> None:
        super().__init__(wrapped)
        self.whole = hooked_layer(read_stack(wrapped).layers) is not wrapped.unwrapped
        self._fresh: Any = None

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        return hooked_layer(read_stack(wrapped, whole=True).simulated) is not None

    def prepare(self, real: Any, env: Any, serializer: Serializer, reach: Reach) -> None:
        attributes = dict(attributes_of(real))
        self.attributes = tuple(serializer.uncopyable(attributes))
        for name in self.attributes:
            set_attribute(env, name, handle := getattr(self._build(real, name), name, None))
            serializer.pin(attributes[name], handle, id(attributes[name]))

    def managed(self, env: Any) -> list[Any]:
        return [getattr(env, name) for name in self.attributes]

    def _build(self, real: Any, name: str) -> Any:
        if self._fresh is None:
            arguments = {} if real.spec is None else dict(real.spec.kwargs)
            arguments.pop("render_mode", None)
            try:
                fresh = type(real)(**arguments)
                fresh.reset()
            except Exception as error:
                raise SimulatorError(
                    f"{type(real).__name__}.{name} cannot be copied, and building a new env in its place "
                    f"failed with {error!r}. Create the env with gym.make, or give the agent a model."
                ) from error
            self._fresh = fresh
        if getattr(self._fresh, name, None) is getattr(self.wrapped.unwrapped, name):
            raise SimulatorError(
                f"{type(real).__name__}.{name} cannot be copied, and a new env shares it with the real one. "
                "Have each env open its own, or give the agent a model."
            )
        return self._fresh
