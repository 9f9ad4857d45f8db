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
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.extras import import_extra
from stepswarm.planner.toolkit import FARTHEST, Controller


class FeedbackPolicy:
    """A small network from an observation to an action. `StepSwarmAgent.to_policy()` makes one.

    It needs no simulator, and keeps to the agent's `constraints`.
    """

    _version = 1  # Of a pickle that has none. Its network reads a dict in the order that the env lists it.

    def __init__(
        self,
        controller: Controller,
        observations: spaces.Space[Any],
        actions: spaces.Space[Any],
        constraints: Any,
    ) -> None:
        self._controller, self._observations, self._codec = controller, observations, ActionCodec(actions)
        self._version = 2
        self._constraints = None if constraints is None else Constraints(constraints, self._codec)
        columns = np.arange(self._codec.width).repeat(np.diff(controller.edges))
        # For each output, the entry of a mask that must allow it, or -1.
        self._entries = np.full(len(columns), -1)
        for column, entries in self._codec.mask_slices():
            levels = np.nan_to_num(controller.levels[columns == column]) - self._codec.low[column]
            self._entries[columns == column] = entries.start + levels.clip(
                0, entries.stop - entries.start - 1
            )

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        codec, controller = self._codec, self._controller
        features = stack_features([leaves(observation, list) if self._version == 1 else observation])
        if features.shape[1] != controller.standard.shape[1] - 1 or np.isnan(features).any():
            raise UserValueError(f"the observation must be one of {self._observations}, with no NaN")
        mask = read_mask(codec, observation, {MASK: action_mask}, None)
        allowed = None if mask is None else np.append(mask, True)[self._entries]
        rows = codec.snap(
            controller(np.nan_to_num(features) if np.isinf(features).any() else features, allowed)
        )
        if mask is not None:
            rows = codec.obey(mask[None], rows, np.random.default_rng(0))
        if self._constraints is not None:
            self._constraints.forget()
            self._constraints.at(observation).require_an_action(" at this observation")
            rows = self._constraints.repair(rows, [observation])[0]
        return codec.decode(rows[0])

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, None]:
        """As Stable-Baselines3 calls it, for one observation or a batch."""
        if (count := batch_size(self._observations, observation)) is None:
            return self(observation, action_masks), None
        each = (_item(self._observations, observation, index) for index in range(count))
        if self._version == 1 and has_several_keys(self._observations):
            warnings.warn(
                "this policy was pickled by a release that read a dict in the order of its keys, and a "
                "vector env may reorder them. Export it again, from an agent that loads its .npz.",
                stacklevel=2,
            )
        actions = list(map(self, each, [None] * count if action_masks is None else action_masks))
        batch: Any = create_empty_array(self._codec.space, count)
        return concatenate(self._codec.space, actions, batch), None

    def to_torch(self) -> Any:
        """A `torch.nn.Module` from flat observations (..., numbers) to flat actions, in single precision.

        The parts of an observation are in the order of its space.
        """
        if self._constraints is not None:
            raise UserValueError(
                "a module could not keep to the agent's constraints: call this policy itself"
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
                return torch.where(self.whole, rows.round(), rows)

        with torch.random.fork_rng(devices=[]):
            return Policy().eval()


def _item(space: spaces.Space[Any], batch: Any, index: int) -> Any:
    """One observation of a batch, with the keys of its dicts in the batch's order.

    Gymnasium's `batch_space` cannot read a `Dict` that was pickled under its release 1.3.
    """
    if isinstance(space, spaces.Dict):
        return {key: _item(space[key], part, index) for key, part in batch.items() if key in space.spaces}
    if isinstance(space, spaces.Tuple):
        return tuple(_item(inner, part, index) for inner, part in zip(space, batch, strict=True))
    return batch[index]
