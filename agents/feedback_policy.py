"""The policy that an agent has learnt, by itself."""

import copy
import functools
import warnings
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from stepswarm.agents.base import batch_size
from stepswarm.agents.knowledge_v1 import has_several_keys
from stepswarm.agents.performance import Performance
from stepswarm.envs.inspection.conventions import MASK, read_mask
from stepswarm.envs.inspection.observations import leaves
from stepswarm.envs.simulators.copy.features import listed_positions, stack_features
from stepswarm.planner.limits.constraints import Constraints
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.extras import import_extra
from stepswarm.planner.toolkit import Controller, Feedback, Filter


class FeedbackPolicy:
    """A small network from an observation to an action. `StepSwarmAgent.to_policy()` makes one.

    It needs no simulator, and keeps to the agent's `constraints`. Where the env hides something, it may have
    a memory, and then takes it that each action it returns is played. Where the time matters, it may count
    the steps of an episode.

    Attributes:
        performance: What it has earned alone in the simulator; or None, if it has not been measured.
        has_masks: Whether its env has action masks, which each call must then be given.
    """

    performance: Performance | None = None
    has_masks = False
    _version = 1  # Of a pickle that has none. Its network reads a dict in the order that the env lists it.
    _filter: Filter | None = None
    _state: Floats | None = None  # Of direct calls.

    def __init__(
        self,
        feedback: Feedback,
        observations: spaces.Space[Any],
        constraints: Any,
        performance: Performance | None,
        has_masks: bool = False,
    ) -> None:
        self.has_masks = has_masks
        self._version = 2
        self._controller: Any = feedback.controller
        self._filter = feedback.memory
        self._observations = observations
        self._codec = ActionCodec(feedback.codec.space)
        self._constraints = None if constraints is None else Constraints(constraints, self._codec)
        self.performance = performance

    @functools.cached_property
    def _feedback(self) -> Feedback:
        return Feedback(self._controller, self._filter, self._codec)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_feedback"}

    @property
    def has_memory(self) -> bool:
        """Whether its action depends on earlier observations."""
        return self._filter is not None

    @property
    def has_clock(self) -> bool:
        """Whether its action depends on the steps since the episode began."""
        return self._feedback.has_clock

    @property
    def needs_rewards(self) -> bool:
        """Whether each call but an episode's first must be given the last step's `reward`."""
        return self._filter is not None and self._filter.reads_rewards

    def reset(self) -> None:
        """Clear the memory and the clock that direct calls keep. Call it before each episode."""
        self._state = None

    def without_clock(self) -> "FeedbackPolicy":
        """As it acts in the middle of an episode. It has not been measured."""
        twin = copy.copy(self)
        twin._controller = self._feedback.without_clock().controller
        twin.performance = None
        twin.reset()
        return twin

    def __call__(self, observation: Any, action_mask: Any = None, *, reward: float | None = None) -> Any:
        action, self._state = self._act(observation, action_mask, self._state, reward)
        return action

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
        *,
        reward: Any = None,
    ) -> tuple[Any, Floats | None]:
        """As Stable-Baselines3 calls it, for one observation or a batch.

        Args:
            state: What the last call returned beside the action; or None, at the start of an episode.
                It is always None for a policy with no memory and no clock.
            episode_start: For each observation, whether to forget its `state`.
            reward: For each observation, the reward that came with it. See `needs_rewards`.
        """
        count = batch_size(self._observations, observation)
        states = self._states(state, episode_start, 1 if count is None else count)
        rewards = _each("reward", reward, len(states)) if self.needs_rewards else [None] * len(states)
        if count is None:
            return self._act(observation, action_masks, states[0], rewards[0])
        each = (_item(self._observations, observation, index) for index in range(count))
        if self._version == 1 and has_several_keys(self._observations):
            warnings.warn(
                "this policy was pickled by a release that read a dict in the order of its keys, and a "
                "vector env may reorder them. Export it again, from an agent that loads its .npz.",
                stacklevel=2,
            )
        masks = [None] * count if action_masks is None else action_masks
        results = list(map(self._act, each, masks, states, rewards))
        batch: Any = create_empty_array(self._codec.space, count)
        actions = concatenate(self._codec.space, [action for action, _ in results], batch)
        return actions, np.array([state for _, state in results]) if self._has_state else None

    @property
    def _has_state(self) -> bool:
        return self.has_memory or self.has_clock

    def _states(self, state: Any, episode_start: Any, count: int) -> list[Floats | None]:
        """For each of `count` observations, its state; or None, if it has no past."""
        if not self._has_state or state is None:
            return [None] * count
        size = self._feedback.state_size + self._codec.width
        rows = np.atleast_2d(np.asarray(state, dtype=np.float64))
        if rows.shape != (count, size) or not np.isfinite(rows).all():
            raise UserValueError(f"state must be None, or what predict() returned for {count} observation(s)")
        starts = _each("episode_start", episode_start, count)
        return [None if starts[index] else rows[index] for index in range(count)]

    def _act(
        self, observation: Any, action_mask: Any, state: Floats | None, reward: float | None
    ) -> tuple[Any, Floats | None]:
        """The action, and the next state: that of `Feedback`, and then the action, in one row."""
        feedback = self._feedback
        features = stack_features([leaves(observation, list) if self._version == 1 else observation])
        if features.shape[1] != feedback.n_features or np.isnan(features).any():
            raise UserValueError(f"the observation must be one of {self._observations}, with no NaN")
        states = feedback.first(features) if state is None else self._advance(state, reward, features)
        row = self._choose(states, observation, action_mask)
        return self._codec.decode(row), np.append(states, row) if self._has_state else None

    def _advance(self, state: Floats, reward: float | None, features: Floats) -> Floats:
        """(1, state) once `features` (1, features) have been shown."""
        if self.needs_rewards and (reward is None or not np.isfinite(reward)):
            raise UserValueError(
                "this policy remembers rewards, since its observations show too little: give the last step's "
                "as reward=, a finite number. Before a new episode, call reset() or give episode_start."
            )
        before, action = np.split(state[None], [-self._codec.width], axis=1)
        states = self._feedback.next(
            before, action, np.full(1, reward if self.needs_rewards else 0.0), features
        )
        controller = self._controller
        if isinstance(controller, Controller) and self.has_clock and 0 < controller.clock[0] <= states[0, -1]:
            raise UserValueError(
                f"this policy counts the steps of an episode, and all {controller.clock[0]:.0f} are over: "
                "call reset() or give episode_start before each. To run for ever, use to_policy(clock=False)."
            )
        return states

    def _choose(self, states: Floats, observation: Any, action_mask: Any) -> Floats:
        """(width,) the action for `states` (1, state)."""
        codec = self._codec
        mask = read_mask(codec, observation, {MASK: action_mask}, None)
        masks = None if mask is None else mask[None]
        rows = self._feedback.actions(self._feedback.outputs(states), masks)
        if masks is not None:
            rows = codec.obey(masks, rows, np.random.default_rng(0))
        if self._constraints is not None:
            self._constraints.forget()
            self._constraints.at(observation).require_an_action(" at this observation")
            rows = self._constraints.repair_at(rows, observation, mask)
        return np.asarray(rows[0])

    def to_torch(self) -> Any:
        """A `torch.nn.Module` from flat observations (..., numbers) to flat actions, in single precision.

        The parts of an observation are in the order of its space. With a memory or a clock it is recurrent:
        `actions, state = module(observations, state, rewards)`, where `state` is None at an episode's start.
        """
        order = self._flat_order("a module")
        torch = import_extra("torch", "torch")
        from stepswarm.agents.policy_module import PolicyModule

        with torch.random.fork_rng(devices=[]):
            return PolicyModule(self._feedback, order).eval()

    def _flat_order(self, export: str) -> list[int]:
        """The place of each feature in a flat observation. Raises if an `export` could not act alike."""
        if self._constraints is not None:
            raise UserValueError(
                f"{export} could not keep to the agent's constraints: call this policy itself"
            )
        if self.has_masks:
            raise UserValueError(
                f"{export} could not keep to the env's action masks: call this policy itself"
            )
        if self._version > 1 and has_several_keys(self._observations):
            return list(listed_positions(copy.deepcopy(self._observations).sample()).tolist())
        return list(range(self._feedback.n_features))


def _each(name: str, values: Any, count: int) -> list[Any]:
    """One of `values` for each of `count` observations. A single value, or None, holds for all."""
    if np.size(values) not in (1, count):
        raise UserValueError(f"{name} must have one value for each of {count} observation(s)")
    return list(np.broadcast_to(np.ravel(values), count))


def _item(space: spaces.Space[Any], batch: Any, index: int) -> Any:
    """One observation of a batch, with the keys of its dicts in the batch's order.

    Gymnasium's `batch_space` cannot read a `Dict` that was pickled under its release 1.3.
    """
    if isinstance(space, spaces.Dict):
        return {key: _item(space[key], part, index) for key, part in batch.items() if key in space.spaces}
    if isinstance(space, spaces.Tuple):
        return tuple(_item(inner, part, index) for inner, part in zip(space, batch, strict=True))
    return batch[index]
