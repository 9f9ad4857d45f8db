"""The policy that an agent has learnt, by itself."""

import copy
import itertools
import warnings
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from stepswarm.agents.base import batch_size
from stepswarm.agents.knowledge_v1 import has_several_keys
from stepswarm.envs.inspection.conventions import MASK, read_mask
from stepswarm.envs.inspection.observations import leaves
from stepswarm.envs.simulators.copy.features import listed_positions, stack_features
from stepswarm.planner.limits.constraints import Constraints
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Floats, Singles
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.extras import import_extra
from stepswarm.planner.toolkit import FARTHEST, Controller, Filter


class FeedbackPolicy:
    """A small network from an observation to an action. `StepSwarmAgent.to_policy()` makes one.

    It needs no simulator, and keeps to the agent's `constraints`. Where the env hides something, it may have
    a memory, and then takes it that each action it returns is played.
    """

    _version = 1  # Of a pickle that has none. Its network reads a dict in the order that the env lists it.
    _filter: Filter | None = None
    _state: Floats | None = None  # Of direct calls.

    def __init__(
        self,
        controller: Controller,
        observations: spaces.Space[Any],
        actions: spaces.Space[Any],
        constraints: Any,
        memory: Filter | None = None,
    ) -> None:
        self._controller, self._observations, self._codec = controller, observations, ActionCodec(actions)
        self._version = 2
        self._filter = memory
        self._constraints = None if constraints is None else Constraints(constraints, self._codec)
        columns = np.arange(self._codec.width).repeat(np.diff(controller.edges))
        # For each output, the entry of a mask that must allow it, or -1.
        self._entries = np.full(len(columns), -1)
        for column, entries in self._codec.mask_slices():
            levels = np.nan_to_num(controller.levels[columns == column]) - self._codec.low[column]
            self._entries[columns == column] = entries.start + levels.clip(
                0, entries.stop - entries.start - 1
            )

    @property
    def has_memory(self) -> bool:
        """Whether its action depends on earlier observations."""
        return self._filter is not None

    @property
    def needs_rewards(self) -> bool:
        """Whether each call but an episode's first must be given the last step's `reward`."""
        return self._filter is not None and self._filter.reads_rewards

    def reset(self) -> None:
        """Clear the memory that direct calls keep. Call it before each episode."""
        self._state = None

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
                It is always None for a policy with no memory.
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
        return actions, np.array([state for _, state in results]) if self.has_memory else None

    def _states(self, state: Any, episode_start: Any, count: int) -> list[Floats | None]:
        """For each of `count` observations, its state; or None, if it has no past."""
        if self._filter is None or state is None:
            return [None] * count
        size = len(self._filter.origin) + self._filter.size + self._codec.width
        rows = np.atleast_2d(np.asarray(state, dtype=np.float64))
        if rows.shape != (count, size) or not np.isfinite(rows).all():
            raise UserValueError(f"state must be None, or what predict() returned for {count} observation(s)")
        starts = _each("episode_start", episode_start, count)
        return [None if starts[index] else rows[index] for index in range(count)]

    def _act(
        self, observation: Any, action_mask: Any, state: Floats | None, reward: float | None
    ) -> tuple[Any, Floats | None]:
        """The action, and the next state: the features, the memory and the action, in one row."""
        codec = self._codec
        features = stack_features([leaves(observation, list) if self._version == 1 else observation])
        n_features = (
            self._controller.standard.shape[1] - 1 if self._filter is None else len(self._filter.origin)
        )
        if features.shape[1] != n_features or np.isnan(features).any():
            raise UserValueError(f"the observation must be one of {self._observations}, with no NaN")
        inputs = np.nan_to_num(features) if np.isinf(features).any() else features
        if self._filter is None:
            return codec.decode(self._choose(inputs, observation, action_mask)), None
        offsets = self._filter.offsets(features)
        memory = self._remember(self._filter, offsets, state, reward)
        inputs = np.hstack([inputs, memory.T, self._filter.log_odds(memory).T])
        row = self._choose(inputs, observation, action_mask)
        return codec.decode(row), np.concatenate([offsets[:, 0], memory[:, 0], row])

    def _remember(self, own: Filter, offsets: Singles, state: Floats | None, reward: float | None) -> Singles:
        """(memory, 1) once the features `offsets` (features, 1) have been shown."""
        if state is None:
            return own.start(offsets)
        if own.reads_rewards and (reward is None or not np.isfinite(reward)):
            raise UserValueError(
                "this policy remembers rewards, since its observations show too little: give the last step's "
                "as reward=, a finite number. Before a new episode, call reset() or give episode_start."
            )
        before, action = np.split(state[:, None], [-self._codec.width])
        rewards = np.full(1, reward if own.reads_rewards else 0.0)
        return own(before.astype(np.float32), offsets, action, rewards)

    def _choose(self, inputs: Floats, observation: Any, action_mask: Any) -> Floats:
        """(width,) the action for the controller's `inputs` (1, inputs)."""
        codec = self._codec
        mask = read_mask(codec, observation, {MASK: action_mask}, None)
        allowed = None if mask is None else np.append(mask, True)[self._entries]
        rows = codec.snap(self._controller(inputs, allowed))
        if mask is not None:
            rows = codec.obey(mask[None], rows, np.random.default_rng(0))
        if self._constraints is not None:
            self._constraints.forget()
            self._constraints.at(observation).require_an_action(" at this observation")
            rows = self._constraints.repair(rows, [observation])[0]
        return np.asarray(rows[0])

    def to_torch(self) -> Any:
        """A `torch.nn.Module` from flat observations (..., numbers) to flat actions, in single precision.

        The parts of an observation are in the order of its space.
        """
        if self._constraints is not None:
            raise UserValueError(
                "a module could not keep to the agent's constraints: call this policy itself"
            )
        if self.has_memory:
            raise UserValueError(
                "a module could not keep this policy's memory: call the policy itself, or its predict()"
            )
        torch, codec, controller = import_extra("torch", "torch"), self._codec, self._controller
        if self._version > 1 and has_several_keys(self._observations):
            positions = listed_positions(copy.deepcopy(self._observations).sample())
            standard = controller.standard.copy()
            standard[:, positions] = controller.standard[:, :-1]
            controller = controller._replace(standard=standard)
        edges, is_choice = controller.edges.tolist(), (~np.isnan(controller.levels)).tolist()

        class Policy(torch.nn.Module):  # type: ignore[name-defined,misc]
            def __init__(self) -> None:
                super().__init__()
                self.layers = torch.nn.ModuleList(
                    torch.nn.Linear(*each[:, :-1].T.shape) for each in controller[:4]
                )
                for layer, matrix in zip(self.layers, controller[:4], strict=True):
                    weights = torch.tensor(matrix, dtype=torch.float32)
                    layer.load_state_dict({"weight": weights[:, :-1], "bias": weights[:, -1]})
                arrays = {"levels": np.nan_to_num(controller.levels), "low": codec.low, "high": codec.high}
                arrays["idle"] = controller.idle
                for name, values in arrays.items():
                    self.register_buffer(name, torch.tensor(values, dtype=torch.float32))
                self.register_buffer("whole", torch.tensor(codec.whole))

            def forward(self, observations: Any) -> Any:
                standard, first, second, last = self.layers
                inputs = standard(observations.to(self.low.dtype)).clamp(-FARTHEST, FARTHEST)
                outputs = last(torch.cat([second(first(inputs).relu()).relu(), inputs], -1))
                columns = [
                    self.levels[start + outputs[..., start:stop].argmax(-1)]
                    if is_choice[start]
                    else outputs[..., start]
                    for start, stop in itertools.pairwise(edges)
                ]
                rows = torch.stack(columns, -1).clamp(self.low, self.high)
                if len(self.idle):
                    rows = torch.where(outputs[..., -1:] < 0, self.idle, rows)
                return torch.where(self.whole, rows.round(), rows)

        with torch.random.fork_rng(devices=[]):
            return Policy().eval()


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
