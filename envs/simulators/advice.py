"""Calling a user's policy or value function, which takes one observation or a batch, arrays or tensors."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from stepswarm.envs.inspection.reach import Reach
from stepswarm.envs.simulators.copy import proxies
from stepswarm.envs.simulators.copy.proxies import GeneratorProxies
from stepswarm.planner.simulation.actions import ARRAY_SPACES, ActionCodec
from stepswarm.planner.support.arrays import Flags, Floats
from stepswarm.planner.support.errors import UserTypeError, UserValueError
from stepswarm.planner.support.extras import import_extra

Function = Callable[..., Any]
PLAIN_SPACES = (gym.spaces.Discrete, *ARRAY_SPACES)
GLOBAL_DRAWS = ("random", "rvs")  # Code that names these may draw from the generator of NumPy or Python.
EARLY_CHECKS = 16  # Calls. After those, one in twice as many each time.


class UserFunction:
    """Calls a user's function with NumPy arrays; or with tensors, if it is a PyTorch module or `tensors`."""

    def __init__(self, name: str, function: Function, tensors: bool) -> None:
        if not callable(function):
            raise UserTypeError(f"{name} must be a function, not {function!r}")
        self.name = name
        self.function = function
        torch = sys.modules.get("torch")
        self.is_module = torch is not None and isinstance(function, torch.nn.Module)
        self._wants_tensors = tensors or self.is_module
        self.parameters = set[str]()
        with suppress(TypeError, ValueError):  # A compiled function may have no signature.
            self.parameters = set(inspect.signature(getattr(function, "forward", function)).parameters)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if not self._wants_tensors:
            try:
                return _each(_to_numpy, self.function(*_each(_copied, arguments), **keywords))
            except Exception as error:
                if "torch" in sys.modules:
                    error.add_note(
                        f"{self.name} was given NumPy arrays. If it takes tensors, give tensors=True."
                    )
                raise
        torch = import_extra("torch", "torch")
        weights = next(getattr(self.function, "parameters", tuple)().__iter__(), None)

        def to_tensor(array: Any) -> Any:
            tensor = torch.tensor(array)
            return (
                tensor
                if weights is None
                else tensor.to(weights if tensor.is_floating_point() else weights.device)
            )

        # In training mode, a module would learn its batch statistics from the walkers.
        training = [part for part in getattr(self.function, "modules", tuple)() if part.training]
        try:
            for part in training:
                part.training = False
            with torch.no_grad():
                return _each(_to_numpy, self.function(*_each(to_tensor, arguments), **keywords))
        finally:
            for part in training:
                part.training = True

    def shaped(self, what: str, value: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        array = np.asarray(value)
        if array.shape[:1] != shape[:1] or array.size != np.prod(shape):
            raise UserValueError(f"{self.name} must return {what} of shape {shape}, not {array.shape}")
        return array.reshape(shape).astype(dtype)


def _each(function: Function, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _each(function, part) for key, part in value.items()}
    return (
        tuple(_each(function, part) for part in value)
        if isinstance(value, (tuple, list))
        else function(value)
    )


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _to_numpy(value: Any) -> Any:
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


class Adviser:
    """A policy, if there is a `codec`, or else a value function. It is called on lists of observations.

    A function of one observation may accept a batch and return nonsense. So it is given batches only while
    its answers agree with those for single observations, or if it takes nothing else. A PyTorch module always
    gets batches, and so does a function with a true attribute `batched`.

    Args:
        prefers_batches: Whether to believe the batch where the two disagree.
    """

    def __init__(
        self,
        function: Function,
        space: gym.Space[Any],
        codec: ActionCodec | None,
        tensors: bool,
        prefers_batches: bool,
    ) -> None:
        self._function = UserFunction("value" if codec is None else "policy", function, tensors)
        self._space = space
        self._codec = codec
        self._width = 1 if codec is None else codec.width
        self._prefers_batches = prefers_batches
        self._n_calls = 0
        is_known = self._function.is_module or getattr(function, "batched", False)
        self._is_batched: bool | None = True if is_known else None
        self._proxies = borrowed_proxies(function)

    def __call__(self, observations: list[Any], noise: float = 0.0, masks: Flags | None = None) -> Floats:
        """(observations, width). `noise` seeds the generators that it draws from, which are then put back."""
        with self._proxies.batch(noise, learn=False):
            self._proxies.roll_all(noise)
            self._n_calls += 1
            if self._is_batched is None and (self._n_calls <= EARLY_CHECKS or self._n_calls.bit_count() == 1):
                self._check(observations)
            rows = (
                self._singly(observations, masks)
                if self._is_batched is False
                else self._at_once(observations, masks)
            )
        if np.isnan(rows).any() or (self._codec is None and not np.isfinite(rows).all()):
            raise UserValueError(
                f"{self._function.name} returned NaN" + " or an infinity" * (self._codec is None)
            )
        return rows

    def _check(self, observations: list[Any]) -> None:
        # The size of the batch must not pass for that of an observation or an action.
        size = next(
            size for size in (5, 7, 11, 13, 17, 19) if size not in (self._width, *(self._space.shape or ()))
        )
        sample = [observations[place * len(observations) // size] for place in range(size)]
        try:
            together = self._at_once(sample, None)
        except Exception:  # The user's code may raise anything. If it fails singly too, that error is shown.
            self._is_batched = False
            return
        try:
            if self._prefers_batches:
                self._is_batched = True
            elif not np.allclose(together, self._singly(sample, None), rtol=1e-4, atol=1e-6):
                self._is_batched = False
        except Exception:
            self._is_batched = True

    def _at_once(self, observations: list[Any], masks: Flags | None) -> Floats:
        count = len(observations)
        codec = self._codec
        space = self._space
        is_plain = isinstance(space, PLAIN_SPACES)
        batch = (
            np.array(observations)
            if is_plain
            else concatenate(space, observations, cast(Any, create_empty_array(space, count)))
        )
        found = self._function(batch, **self._masked(masks))
        if codec is not None and not isinstance(codec.space, PLAIN_SPACES):
            found = list(
                map(
                    codec.encode,
                    gym.vector.utils.iterate(gym.vector.utils.batch_space(codec.space, count), found),
                )
            )
        elif (
            codec is not None
            and self._function.is_module
            and np.shape(found) == (count, codec.n_choices) != (count, codec.width)
        ):
            # A network for discrete actions gives a score for each choice.
            found = found if masks is None else np.where(masks, found, -np.inf)
            found = np.stack(
                [codec.low[at] + found[:, part].argmax(axis=1) for at, part in codec.mask_slices()], axis=1
            )
        return np.asarray(
            self._function.shaped(
                "values" if codec is None else "actions", found, (count, self._width), np.float64
            )
        )

    def _singly(self, observations: list[Any], masks: Flags | None) -> Floats:
        read: Any = np.ravel if self._codec is None else self._codec.encode
        found = [
            read(self._function(each, **self._masked(masks, place)))
            for place, each in enumerate(observations)
        ]
        return np.asarray(
            self._function.shaped(
                "values" if self._codec is None else "actions", found, (len(found), self._width), np.float64
            )
        )

    def _masked(self, masks: Flags | None, place: Any = slice(None)) -> dict[str, Any]:
        return (
            {"action_masks": masks[place]}
            if masks is not None and "action_masks" in self._function.parameters
            else {}
        )


def borrowed_proxies(function: Any) -> GeneratorProxies:
    """Dice that borrow the generators which `function` holds or names. They leave all others alone."""
    reach = Reach([], ("__call__", "forward"), [function])
    held = [*reach.objects, *getattr(getattr(function, "__self__", function), "__dict__", {}).values()]
    shared = proxies.global_generators()
    if not reach.names.isdisjoint(GLOBAL_DRAWS):
        held += [proxies.NUMPY_GLOBAL, proxies.PYTHON_GLOBAL]
    if proxies.TORCH_GLOBAL in shared and ("torch" in reach.names or hasattr(function, "forward")):
        held.append(shared[proxies.TORCH_GLOBAL])
    borrowed = GeneratorProxies(for_env=False)
    borrowed.borrow(held)
    return borrowed
