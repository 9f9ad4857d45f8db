"""A user's own batched model, for a system that cannot be copied or a model that was learnt."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.conventions import mask_source, read_mask
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import OBSERVATIONS, Env, EnvSimulator, Info
from stepswarm.envs.simulators.copy.dice import Dice
from stepswarm.envs.simulators.copy.features import MAX_FEATURES
from stepswarm.planner import Outcome, Root
from stepswarm.planner.support.arrays import Floats, Integers, States
from stepswarm.planner.support.checks import NotApplicableError
from stepswarm.planner.support.extras import import_extra

Function = Callable[..., Any]
ARRAY_SPACES = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)


class BatchFunction:
    """Calls a user's function with NumPy arrays; or with tensors, if it is a PyTorch module or `tensors`."""

    def __init__(self, name: str, function: Function, tensors: bool) -> None:
        if not callable(function):
            raise TypeError(f"{name} must be a function, not {function!r}")
        self.name, self._function = name, function
        torch = sys.modules.get("torch")
        self._wants_tensors = tensors or (torch is not None and isinstance(function, torch.nn.Module))
        try:
            self.takes_rng = "rng" in inspect.signature(getattr(function, "forward", function)).parameters
        except (TypeError, ValueError):  # A compiled function may have no signature.
            self.takes_rng = False

    def __call__(self, *arrays: States, **keywords: Any) -> Any:
        if not self._wants_tensors:
            try:
                return _to_numpy(self._function(*(array.copy() for array in arrays), **keywords))
            except Exception as error:
                if "torch" in sys.modules:
                    error.add_note(
                        f"{self.name} was given NumPy arrays. If it takes tensors, give tensors=True."
                    )
                raise
        torch = import_extra("torch", "torch")
        weights = next(getattr(self._function, "parameters", tuple)().__iter__(), None)
        tensors = [torch.tensor(array) for array in arrays]
        if weights is not None:
            tensors = [
                tensor.to(weights if tensor.is_floating_point() else weights.device) for tensor in tensors
            ]
        with torch.no_grad():
            return _to_numpy(self._function(*tensors, **keywords))

    def shaped(self, what: str, value: Any, shape: tuple[int, ...], dtype: Any) -> States:
        array = np.asarray(value)
        if array.shape[:1] != shape[:1] or array.size != np.prod(shape):
            raise ValueError(f"{self.name} must return {what} of shape {shape}, not {array.shape}")
        return array.reshape(shape).astype(dtype)


def _to_numpy(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple(map(_to_numpy, value))
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


class ModelSimulator(EnvSimulator):
    """A state is an observation. Of the env, only its spaces and its time limit are read.

    Args:
        model: (observations, actions) -> (next observations, rewards), or those and `terminated`. It is
            also given `rng=`, a NumPy generator, if it has a parameter of that name.
        value: observations -> the return expected from there on.
        policy: observations -> actions.
        tensors: Whether the three take PyTorch tensors.
    """

    name = "model"
    exact = False
    random = False
    default_budget = 16_384

    def __init__(
        self, env: Env, model: Function, value: Function | None, policy: Function | None, tensors: bool
    ) -> None:
        super().__init__(env)
        for space in (env.observation_space, self.codec.space):
            if not isinstance(space, ARRAY_SPACES):
                raise NotApplicableError(
                    f"model needs spaces of plain arrays, not {space}: flatten it with a wrapper"
                )
        self._model = BatchFunction("model", model, tensors)
        self._value = None if value is None else BatchFunction("value", value, tensors)
        self._policy = None if policy is None else BatchFunction("policy", policy, tensors)
        self.estimates, self.suggests = value is not None, policy is not None
        self._dice = Dice()
        self._dice.borrow(_reachable(model))
        self._dice.borrows_globals = True
        # The sampled graph would make no use of a value or a policy.
        self._keyed = (
            isinstance(env.observation_space, gym.spaces.Discrete) and value is None and policy is None
        )

    @property
    def sees(self) -> str:
        return OBSERVATIONS

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack, space = read_stack(self.env), self.env.observation_space
        if observation is None or np.shape(observation) != space.shape:
            raise ValueError(
                f"with a model, act() needs an observation of shape {space.shape}, not {observation!r}"
            )
        if read_mask(self.codec, observation, info, mask_source(self.env)) is not None:
            raise ValueError(
                "a model cannot predict action masks: have it penalise forbidden actions, pass no info, and "
                "give the agent an env with no action_masks()"
            )
        state = np.array([observation], dtype=space.dtype)
        # An env that only lends its spaces need never be reset.
        steps_left = None if stack.limits and stack.elapsed is None else stack.steps_left
        return Root(state, steps_left, stack.elapsed, key=int(observation) if self._keyed else None)

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        model, space, dice = self._model, self.codec.space, self._dice
        keywords = {"rng": dice.generator} if model.takes_rng else {}
        states, rewards = states.copy(), np.zeros(noise.shape)
        steps, ended = np.zeros(len(states), dtype=np.int64), np.zeros(len(states), dtype=np.bool_)
        with dice.batch(noise[0, 0]):
            for step in range(len(actions)):
                moving = np.flatnonzero((step < lengths) & ~ended)
                if len(moving) == 0:
                    break
                dice.roll(noise[step, 0])
                controls = actions[step, moving].astype(space.dtype).reshape(-1, *(space.shape or ()))
                result = model(states[moving], controls, **keywords)
                if not isinstance(result, tuple) or len(result) not in (2, 3):
                    raise ValueError(
                        "model must return (next observations, rewards), or those and terminated"
                    )
                shape = (len(moving), *states.shape[1:])
                states[moving] = model.shaped("next observations", result[0], shape, states.dtype)
                rewards[step, moving] = model.shaped("rewards", result[1], shape[:1], np.float64)
                if len(result) == 3:
                    ended[moving] = model.shaped("terminated", result[2], shape[:1], np.bool_)
                steps[moving] += 1
        self.random |= bool(dice.used)
        flat = states.reshape(len(states), -1)
        features = flat[:, :: 1 + (flat.shape[1] - 1) // MAX_FEATURES].astype(np.float64)
        return Outcome(
            states, rewards, steps, ended, features, states.astype(np.int64) if self._keyed else None
        )

    def estimate(self, states: States) -> Floats:
        assert self._value is not None
        with self._dice.batch(0.0, learn=False):
            values = self._value.shaped("values", self._value(states), states.shape[:1], np.float64)
        if not np.isfinite(values).all():
            raise ValueError("value returned NaN or an infinity")
        return values

    def suggest(self, states: States, noise: float) -> Floats:
        assert self._policy is not None
        with self._dice.batch(noise, learn=False):
            rows = self._policy.shaped(
                "actions", self._policy(states), (len(states), self.codec.width), np.float64
            )
        if np.isnan(rows).any():
            raise ValueError("policy returned NaN")
        return self.codec.snap(rows)


def _reachable(function: Any) -> list[Any]:
    """What a function holds or names, among which may be a generator of its own."""
    owner = getattr(function, "__self__", function)
    held = list(getattr(owner, "__dict__", {}).values())
    if inspect.isfunction(function) or inspect.ismethod(function):
        names = inspect.getclosurevars(function)
        held += [*names.nonlocals.values(), *names.globals.values()]
    return held
