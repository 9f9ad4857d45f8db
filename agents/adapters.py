"""Applying the Gymnasium wrappers that a model was trained under to an env that lacks them."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from stepswarm.agents.trained import Layer, outline
from stepswarm.envs.inspection.conventions import Env, mask_source
from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.inspection.wrappers import read_stack, sampling_space
from stepswarm.planner.support.checks import NotApplicableError

TRIALS = 4  # Calls of a wrapper, to see whether it keeps a memory.
REMEDY = "Wrap the env as in training, and build the agent on that."


class Adapter:
    """Passes batches through those of a model's wrappers that `env` lacks.

    Args:
        acts: False if only the model's values are wanted, which no action wrapper changes.

    Attributes:
        observation_space, action_space: What the model is then given, and what it gives.
    """

    def __init__(self, layers: list[Layer], env: Env, acts: bool) -> None:
        self._env_observations = self.observation_space = env.observation_space
        self._env_actions = self.action_space = sampling_space(env)
        self._viewers: list[Any] = []  # Innermost first, as are the others.
        self._actors: list[Any] = []
        present = read_stack(env).layers[::-1]
        for layer in layers:
            twin = next((each for each in present if type(each) is type(layer.wrapper)), None)
            if twin is not None:
                present.remove(twin)
                self._check_twin(twin, layer.wrapper)
            elif _only_gives_masks(layer.wrapper):
                if acts and mask_source(env) is None:
                    raise _refusal(layer.wrapper, "gives it action masks")
            elif isinstance(layer.wrapper, gym.ActionWrapper):
                if acts:
                    self._add_actor(layer)
            elif outline(layer.observation_space) == outline(self.observation_space):
                self._add_viewer(layer)

    @property
    def changes_actions(self) -> bool:
        return bool(self._actors)

    def observations(self, batch: Any) -> Any:
        """What the model is to see of a batch of the env's observations."""
        functions = [viewer.observation for viewer in self._viewers]
        return _map_batch(functions, batch, self._env_observations, self.observation_space)

    def actions(self, batch: Any) -> Any:
        """The env's actions for a batch of the model's."""
        functions = [actor.action for actor in reversed(self._actors)]
        return _map_batch(functions, batch, self.action_space, self._env_actions)

    def _check_twin(self, twin: Any, trained: Any) -> None:
        """`twin` is the env's wrapper of the same class as `trained`."""
        is_actor = isinstance(twin, gym.ActionWrapper)
        missing = self._actors if is_actor else self._viewers
        if missing and not _only_gives_masks(twin):
            raise _refusal(missing[0], f"belongs inside the env's {type(twin).__name__}")
        if isinstance(twin, wrappers.NormalizeObservation):
            own, wanted = ([each.obs_rms.mean, each.obs_rms.var] for each in (twin, trained))
            if first_difference(wanted, own, "", 1e-2) is not None:
                raise NotApplicableError(
                    "the env's NormalizeObservation has other statistics than the model was trained with. "
                    "Take it off, and the model's own is applied."
                )

    def _add_viewer(self, layer: Layer) -> None:
        viewer = _standalone(layer, gym.ObservationWrapper, "observation", layer.observation_space)
        self._viewers.append(viewer)
        self.observation_space = viewer.observation_space

    def _add_actor(self, layer: Layer) -> None:
        if outline(layer.action_space) != outline(self.action_space):
            return  # The env has something else in its place. The spaces are compared afterwards.
        outer = layer.wrapper._action_space or layer.action_space
        self._actors.append(_standalone(layer, gym.ActionWrapper, "action", outer))
        if type(layer.wrapper) is not wrappers.ClipAction:
            self.action_space = outer


class _Spaces(gym.Env[Any, Any]):
    """Stands in for the env inside a wrapper, which may read nothing of it but its spaces."""

    def __init__(self, layer: Layer) -> None:
        self.observation_space = layer.observation_space
        self.action_space = layer.action_space
        self.np_random = np.random.default_rng(0)


def _standalone(layer: Layer, base: Any, method: str, inputs: spaces.Space[Any]) -> Any:
    """A copy of the wrapper, whose `method` is a function of its argument alone. Any other is refused."""
    wrapper = copy.deepcopy(layer.wrapper)
    kind = type(wrapper)
    if kind.step is not base.step or "step" in vars(wrapper):
        raise _refusal(wrapper, "has a step of its own")
    if kind.reset is not base.reset:
        raise _refusal(wrapper, "has a reset of its own, and so may have a memory")
    if isinstance(wrapper, wrappers.NormalizeObservation):
        wrapper.update_running_mean = False
    wrapper.env = _Spaces(layer)
    samples = copy.deepcopy(inputs)
    samples.seed(0)
    before = copy.deepcopy(vars(wrapper))
    try:
        for _ in range(TRIALS):
            getattr(wrapper, method)(samples.sample())
    except AttributeError as error:
        raise _refusal(wrapper, "reads the env's state") from error
    if first_difference(before, vars(wrapper), "") is not None:
        raise _refusal(wrapper, "has a memory")
    return wrapper


def _only_gives_masks(wrapper: Any) -> bool:
    has_spaces = wrapper._observation_space is not None or wrapper._action_space is not None
    return type(wrapper).step is gym.Wrapper.step and not has_spaces


def _refusal(wrapper: Any, reason: str) -> NotApplicableError:
    name = type(wrapper).__name__
    return NotApplicableError(
        f"the model was trained under {name}, which the env lacks. It {reason}. {REMEDY}"
    )


def _map_batch(functions: list[Any], batch: Any, given: spaces.Space[Any], wanted: spaces.Space[Any]) -> Any:
    if not functions:
        return batch
    items = list(iterate(batch_space(given, 1), batch))
    for function in functions:
        items = list(map(function, items))
    empty: Any = create_empty_array(wanted, len(items))
    return concatenate(wanted, items, empty)
