"""A learnt policy as a PyTorch module. Importing this imports PyTorch."""

import itertools
from typing import Any

import numpy as np
import torch

from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.toolkit import (
    FARTHEST,
    KIND,
    NEARNESS,
    PROBABILITY,
    SOFTNESS,
    Controller,
    Feedback,
    Filter,
)


class Readout(torch.nn.Module):
    """From a policy's outputs (..., outputs) to flat actions (..., width)."""

    def __init__(self, feedback: Feedback) -> None:
        super().__init__()
        controller = feedback.controller
        codec = feedback.codec
        self._edges = controller.edges.tolist()
        self._is_choice = (~np.isnan(controller.levels)).tolist()
        _keep(
            self,
            levels=np.nan_to_num(controller.levels),
            idle=controller.idle,
            low=codec.low,
            high=codec.high,
        )
        self.register_buffer("whole", torch.tensor(codec.whole))

    def forward(self: Any, outputs: Any) -> Any:
        columns = [
            self.levels[start + outputs[..., start:stop].argmax(-1)]
            if self._is_choice[start]
            else outputs[..., start]
            for start, stop in itertools.pairwise(self._edges)
        ]
        rows = torch.stack(columns, -1).clamp(self.low, self.high)
        if len(self.idle):
            rows = torch.where(outputs[..., -1:] < 0, self.idle, rows)
        return torch.where(self.whole, rows.round(), rows)


class Memory(torch.nn.Module):
    """A `Filter`, with the samples on the first axes."""

    def __init__(self, own: Filter) -> None:
        super().__init__()
        self.reads_rewards = own.reads_rewards
        self._is_chance = (own.moments[:, KIND] == PROBABILITY).tolist()
        _keep(self, origin=own.origin, first=own.first, strides=own.strides, limits=own.limits)
        _keep(self, **own.change._asdict())

    def forward(self: Any, offsets: Any, before: Any, actions: Any, rewards: Any) -> Any:
        """(..., memory). `before` (..., features + memory) is None at an episode's start."""
        if before is None:
            return (offsets @ self.first[:, :-1].T + self.first[:, -1]).clamp(*self.limits)
        inputs = torch.cat([before, offsets, actions, rewards[..., None]], -1)
        groups = (actions @ self.strides[:-1] + self.strides[-1]).long()
        inputs = ((inputs - self.scaling[0]) * self.scaling[1]).clamp(-FARTHEST, FARTHEST)
        inputs = torch.cat([inputs, torch.ones_like(rewards[..., None])], -1)
        terms = torch.cat([inputs, (inputs @ self.units.T).relu()], -1)
        change = (self.weights[groups] @ terms[..., None])[..., 0]
        return (before[..., offsets.shape[-1] :] + change).clamp(*self.limits)

    def log_odds(self, memory: Any) -> Any:
        chances = memory[..., self._is_chance]
        return torch.log((chances + SOFTNESS) / (1 + SOFTNESS - chances))


class PolicyModule(torch.nn.Module):
    """`FeedbackPolicy.to_torch` explains it.

    Args:
        order: (features,) the place in a flat observation of each number that `feedback` reads.
    """

    def __init__(self, feedback: Feedback, order: list[int]) -> None:
        super().__init__()
        controller = feedback.controller
        assert isinstance(controller, Controller)
        self._order = order
        self._clock = controller.clock.tolist()
        self._width = feedback.codec.width
        self.layers = torch.nn.ModuleList(torch.nn.Linear(*each[:, :-1].T.shape) for each in controller[:4])
        for layer, matrix in zip(self.layers, controller[:4], strict=True):
            weights = torch.tensor(matrix, dtype=torch.float32)
            layer.load_state_dict({"weight": weights[:, :-1], "bias": weights[:, -1]})
        self.readout = Readout(feedback)
        self.memory = None if feedback.memory is None else Memory(feedback.memory)
        _keep(self, nearness=NEARNESS)

    def forward(self: Any, observations: Any, state: Any = None, rewards: Any = None) -> Any:
        features = observations.to(self.nearness.dtype)[..., self._order]
        read = [features]
        kept = [features]
        if self.memory is not None:
            kept = [features - self.memory.origin]
            kept.append(self._remember(kept[0], state, rewards))
            read += [kept[1], self.memory.log_odds(kept[1])]
        if self._clock:
            steps = torch.zeros_like(features[..., 0]) if state is None else state[..., -self._width - 1] + 1
            kept.append(steps[..., None])
            read.append(self._times(steps))
        standard, first, second, last = self.layers
        inputs = standard(torch.cat(read, -1)).clamp(-FARTHEST, FARTHEST)
        actions = self.readout(last(torch.cat([second(first(inputs).relu()).relu(), inputs], -1)))
        return actions if len(kept) == 1 else (actions, torch.cat([*kept, actions], -1))

    def _remember(self: Any, offsets: Any, state: Any, rewards: Any) -> Any:
        if state is None:
            return self.memory(offsets, None, None, None)
        if not self.memory.reads_rewards:
            rewards = torch.zeros_like(offsets[..., 0])
        elif rewards is None:
            raise UserValueError("this policy remembers rewards: give the last step's as rewards=")
        before = state[..., : -self._width - bool(self._clock)]
        return self.memory(offsets, before, state[..., -self._width :], torch.as_tensor(rewards).to(offsets))

    def _times(self: Any, steps: Any) -> Any:
        """As `Controller.times`."""
        length, horizon, start, earliest, latest = self._clock
        left = length - steps if length else torch.full_like(steps, horizon or len(self.nearness))
        near = self.nearness[left.clamp(0, len(self.nearness) - 1).long()]
        return torch.cat([near, (steps - start).clamp(earliest, latest)[..., None]], -1)


class RuleModule(torch.nn.Module):
    """From flat observations to flat actions, by the modules of some `programs`."""

    def __init__(self, feedback: Feedback, programs: list[Any], order: list[int]) -> None:
        super().__init__()
        self._order = order
        self.programs = torch.nn.ModuleList(programs)
        self.readout = Readout(feedback).double()

    def forward(self, observations: Any) -> Any:
        features = observations[..., self._order]
        outputs = [program(features).reshape(*features.shape[:-1], -1) for program in self.programs]
        return self.readout(torch.cat(outputs, -1).nan_to_num())


def _keep(module: torch.nn.Module, **arrays: Any) -> None:
    for name, values in arrays.items():
        module.register_buffer(name, torch.tensor(values, dtype=torch.float32))
