"""What the user's process and a belief tell each other about the real env."""

from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.conventions import MASK, Env, Info, read_mask
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.hidden.conditioning import agrees
from stepswarm.envs.simulators.hidden.probe import OBSERVATION, Moment, Probe, Shown, shown_by, stack
from stepswarm.planner.decision import Marginal
from stepswarm.planner.support.arrays import Flags


class Draws(NamedTuple):
    """The state of the env's own generator at the last decision, and now.

    They serve only to repeat the step between, which is past. No particle or walker draws from them.
    """

    before: Any
    after: Any


class Report(NamedTuple):
    """The real env at one decision.

    Attributes:
        shown: The numbers of the observation and the info.
        masks: The part of the info that holds a mask.
        actions: Those that the agent has returned, or has been told of, since the last report.
        episode: How many times the agent has been reset.
        steps_hide: Whether a step's draws may go unshown, if a compiled step's graph has told.
    """

    observation: Any
    shown: Shown
    masks: Info | None = None
    actions: list[Any] = []  # noqa: RUF012
    draws: Draws | None = None
    episode: int = 0
    elapsed: int | None = None
    steps_left: int | None = None
    steps_hide: bool | None = None

    def mask(self, probe: Probe) -> Flags | None:
        mask = read_mask(probe.codec, self.observation, self.masks, None)
        return probe.now.mask if mask is None else mask

    def is_news_after(self, earlier: "Report") -> bool:
        """Whether the env has drawn, or shows something else, since the `earlier` report."""
        if self.draws is not None and self.draws.before != self.draws.after:
            return True
        both = [each.shown[OBSERVATION] for each in (self, earlier) if OBSERVATION in each.shown]
        return len(both) == 2 and not np.array_equal(both[0], both[1])

    def fits(self, moment: Moment) -> bool:
        """Whether `moment` shows the real observation."""
        return OBSERVATION not in self.shown or bool(
            agrees(*stack([moment.shown, self.shown], [OBSERVATION])).all()
        )


class Findings(NamedTuple):
    """What a belief tells the user's process. See `Belief` for the first two.

    Attributes:
        is_complete: Whether something is hidden, and all of it is drawn from this belief.
        saved: What the episode has shown, in a form that outlasts the child process; or None.
        read_constructors: As in `Probe`.
    """

    notes: dict[str, str] = {}  # noqa: RUF012
    is_active: bool = False
    is_complete: bool = False
    marginals: dict[str, Marginal] | None = None
    saved: bytes | None = None
    read_constructors: tuple[str, ...] = ()


class Reporter:
    """Gathers what happens between two reports on one env."""

    def __init__(self) -> None:
        self.actions: list[Any] = []
        self.episode = 0
        self._generator_state: Any = None

    def report(self, env: Env, observation: Any, info: Info | None, steps_hide: bool | None = None) -> Report:
        generator = getattr(env.unwrapped, "_np_random", None)
        state = generator.bit_generator.state if type(generator) is np.random.Generator else None
        is_repeatable = all(
            each and each["bit_generator"] == "PCG64" for each in (self._generator_state, state)
        )
        draws = Draws(self._generator_state, state) if is_repeatable else None
        stack = read_stack(env)
        shown = shown_by(observation, info)
        report = Report(
            observation,
            shown,
            masks_in(info),
            self.actions,
            draws,
            self.episode,
            stack.elapsed,
            stack.steps_left,
            steps_hide,
        )
        self.actions = []
        self._generator_state = state
        return report


def masks_in(info: Info | None) -> Info | None:
    """The only part of `info` that a simulator reads as it is."""
    return None if info is None else {name: info[name] for name in (MASK,) if name in info}
