"""A learnt policy by itself. It reads only what it is shown, and keeps its own memory and count of steps.

The same code acts for a user, and for the walkers that measure it.
"""

import itertools
from typing import Any, Protocol

import numpy as np

from stepswarm.planner.learning.controller import Controller
from stepswarm.planner.learning.memory import Filter
from stepswarm.planner.learning.observer import root_features
from stepswarm.planner.rollouts.rollout import StateBatch
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.simulation.simulator import Outcome, Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers, Stored, part, under
from stepswarm.planner.support.errors import UserValueError


class Control(Protocol):
    """What `Feedback` needs of a `Controller`, which explains it. Formulas can stand in for one."""

    @property
    def edges(self) -> Integers: ...

    @property
    def levels(self) -> Floats: ...

    @property
    def idle(self) -> Floats: ...

    @property
    def n_shown(self) -> int: ...

    def outputs(self, read: Floats) -> Floats: ...

    def shifted(self, shifts: Floats) -> "Control": ...


class Feedback:
    """A `Policy` for the inputs of a `FeedbackObserver`.

    A state is a row: the features less the memory's origin, then any memory, then any count of steps.

    Attributes:
        entries: (outputs,) the entry of a mask that must allow each of the controller's, or -1.
    """

    def __init__(self, controller: Control, memory: Filter | None, codec: ActionCodec) -> None:
        self.controller = controller
        self.memory = memory if memory is not None and memory.size else None
        self.codec = codec
        self.has_clock = isinstance(controller, Controller) and controller.has_clock
        self.n_features = controller.n_shown if self.memory is None else len(self.memory.origin)
        self.state_size = self.n_features + (self.memory.size if self.memory else 0) + self.has_clock
        self._chooses = not np.isnan(controller.levels).all()
        columns = np.arange(codec.width).repeat(np.diff(controller.edges))
        self.entries = np.full(len(columns), -1)
        for column, span in codec.mask_slices():
            levels = controller.levels[columns == column] - codec.low[column]
            places = span.start + levels.clip(0, span.stop - span.start - 1)
            self.entries[columns == column] = np.nan_to_num(places, nan=-1)

    def with_controller(self, controller: Control) -> "Feedback":
        return Feedback(controller, self.memory, self.codec)

    def without_clock(self) -> "Feedback":
        controller = self.controller
        return (
            self.with_controller(controller.without_clock()) if isinstance(controller, Controller) else self
        )

    def first(self, features: Floats, step: int = 0) -> Floats:
        """(walkers, state) once `features` (walkers, features) have been shown, with no past."""
        parts: list[Any] = [self._offsets(features)]
        if self.memory is not None:
            parts.append(self.memory.start(parts[0].T.astype(np.float32)).T)
        if self.has_clock:
            parts.append(np.full((len(features), 1), step))
        return np.hstack(parts, dtype=np.float64)

    def next(self, states: Floats, actions: Floats, rewards: Floats, features: Floats) -> Floats:
        """(walkers, state) once `actions` (walkers, width) have led to `rewards` and `features`."""
        parts: list[Any] = [self._offsets(features)]
        if self.memory is not None:
            before = states[:, : self.n_features + self.memory.size].T.astype(np.float32)
            parts.append(self.memory(before, parts[0].T.astype(np.float32), actions.T, rewards).T)
        if self.has_clock:
            parts.append(states[:, -1:] + 1)
        return np.hstack(parts, dtype=np.float64)

    def _offsets(self, features: Floats) -> Floats:
        if features.shape[1] != self.n_features:
            features = np.pad(features, ((0, 0), (0, self.n_features)))[:, : self.n_features]
        if self.memory is not None:
            return np.asarray(self.memory.offsets(features).T)
        return features if np.isfinite(features.sum()) else np.nan_to_num(features)

    def outputs(self, states: Floats) -> Floats:
        """(walkers, outputs) the controller's."""
        parts: list[Any] = [states[:, : self.n_features]]
        if self.memory is not None:
            remembered = states[:, self.n_features :][:, : self.memory.size]
            parts = [parts[0] + self.memory.origin, remembered, self.memory.log_odds(remembered.T).T]
        if isinstance(self.controller, Controller) and self.has_clock:
            parts.append(self.controller.times(states[:, -1]))
        return self.controller.outputs(np.hstack(parts))

    def actions(self, outputs: Floats, masks: Flags | None) -> Floats:
        """(walkers, width) in which a choice keeps to `masks` (walkers, choices). A quantity may not."""
        controller = self.controller
        if controller.idle.size:
            return self.codec.snap(np.where(outputs[:, -1:] < 0, controller.idle, outputs[:, :-1]))
        if masks is not None:
            outputs = np.where(masks[:, self.entries] | (self.entries < 0), outputs, -np.inf)
        rows = outputs[:, controller.edges[:-1]]
        for column, (start, stop) in enumerate(itertools.pairwise(controller.edges) if self._chooses else ()):
            if not np.isnan(controller.levels[start]):
                rows[:, column] = controller.levels[start + outputs[:, start:stop].argmax(axis=1)]
        return self.codec.snap(rows)

    def __call__(self, context: Context, batch: StateBatch, draws: Floats) -> Floats:
        return self.actions(self.outputs(batch.inputs), batch.masks)

    def stored(self) -> Stored:
        assert isinstance(self.controller, Controller)
        found = under("controller", self.controller._asdict())
        return found if self.memory is None else found | under("controller_memory", self.memory.stored())

    @classmethod
    def restored(cls, stored: Stored, codec: ActionCodec) -> "Feedback":
        """Raises `ValueError`, `TypeError` or `LookupError` if it is damaged."""
        controller = Controller(**part("controller", stored))
        memory = Filter.restored(part("controller_memory", stored), codec)
        if not controller.is_sound(codec.width):
            raise UserValueError("the shapes of the policy's arrays do not agree")
        if memory is not None and memory.n_inputs != controller.n_shown:
            raise UserValueError("the policy's inputs and its memory do not agree")
        return cls(controller, memory, codec)


class FeedbackObserver:
    """An `Observer` whose inputs are the states of `feedback`.

    Attributes:
        context: Of the simulator that its roots are from.
        played: (width,) the action that was chosen at the last root.
    """

    context: Context
    root_inputs: Floats
    played: Floats | None = None

    def __init__(self, feedback: Feedback) -> None:
        self._feedback = feedback

    def enter(self, root: Root) -> None:
        """Start from `root`: a first one, or the one that `played` has led to, or the last over again."""
        if self.played is not None:
            features = root_features(self.context, root)
            self.root_inputs = self._feedback.next(self.root_inputs, self.played[None], np.zeros(1), features)
        elif not hasattr(self, "root_inputs"):
            self.root_inputs = self._feedback.first(root_features(self.context, root), root.elapsed or 0)
        self.played = None

    def __call__(self, before: StateBatch, actions: Floats, outcome: Outcome) -> Floats:
        return self._feedback.next(before.inputs, actions, outcome.rewards[0], outcome.features)

    def first_inputs(self, batch: StateBatch, features: Floats) -> Floats:
        return self._feedback.first(features)
