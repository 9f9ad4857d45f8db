"""Telling what the real env has done between two reports: begun an episode, taken a step, or nothing."""

from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.simulators.hidden.probe import ESSENTIAL, Moment, Probe, Shown
from stepswarm.envs.simulators.hidden.report import Report
from stepswarm.envs.simulators.hidden.survey import Survey

MOST_ACTIONS = 32  # That are tried, to tell which the user has played in place of the one advised.


class Move(NamedTuple):
    """A real step from the state `before`, and what its replay has `shown`. With no `before`, a start."""

    before: Moment | None = None
    action: Any = None
    shown: Shown = {}  # noqa: RUF012


class Tracker:
    """Follows the real env of `probe`. That of a twin moves by each action, and its rewards say nothing."""

    def __init__(self, probe: Probe, survey: Survey, is_twin: bool) -> None:
        self._probe = probe
        self._survey = survey
        self._is_twin = is_twin
        self._last: tuple[Moment, Report] | None = None

    def forget(self) -> None:
        self._last = None

    def move(self, report: Report, needs_steps: bool) -> Move | None:
        """What has led to the probe's present state. Unless it `needs_steps`, only a start is told."""
        move = Move() if self._last is None else self._move(*self._last, report, needs_steps)
        self._last = self._probe.now, report
        return move

    def _move(self, before: Moment, earlier: Report, report: Report, needs_steps: bool) -> Move | None:
        advised = Move(before, report.actions[-1]) if report.actions else None
        if report.episode != earlier.episode:
            return Move()
        if self._is_twin:
            return advised
        has_moved = not self._probe.is_same(before, self._probe.now) or report.is_news_after(earlier)
        if report.elapsed is not None and earlier.elapsed is not None:
            if report.elapsed == earlier.elapsed:
                return Move() if has_moved and report.elapsed == 0 else None
            if report.elapsed != earlier.elapsed + 1:
                return Move()
            return self._replay(before, report) or advised or Move()
        if not needs_steps:
            return Move() if has_moved and self._survey.is_start(self._probe.now) else None
        if (has_moved or advised) and (replayed := self._replay(before, report)):
            return replayed
        # With no clock and draws that cannot be seen, a step that changes nothing looks like no step.
        if not has_moved and (advised is None or report.draws is not None or not self._probe.is_random):
            return None
        return Move() if advised is None or self._has_restarted(advised) else advised

    def _has_restarted(self, advised: Move) -> bool:
        if advised.before is None or not self._survey.is_start(self._probe.now):
            return False
        after = self._probe.step(advised.before, advised.action, 0.5)
        return after is None or after.ended or not self._survey.is_start(after)

    def _replay(self, before: Moment, report: Report) -> Move | None:
        """The real step, if it can be repeated exactly. That gives its reward, which `act` is not told."""
        probe = self._probe
        codec = self._probe.codec

        def fitting(actions: list[Any]) -> list[Move]:
            afters = [(action, probe.replay(before, action, report.draws)) for action in actions]
            return [
                Move(
                    before,
                    action,
                    {name: part for name, part in after.with_reward.items() if name in ESSENTIAL},
                )
                for action, after in afters
                if after is not None
                and not after.ended
                and report.fits(after)
                and probe.is_same(after, probe.now)
            ]

        moves = fitting(report.actions[-1:])
        if not moves and codec.width == 1 and 0 < codec.n_choices <= MOST_ACTIONS:
            moves = fitting(codec.decode_all(codec.low + np.arange(codec.n_choices)[:, None]))
        # If several fit, the reward of one that was not played would tell what has not been shown.
        return None if not moves else moves[0] if len(moves) == 1 else moves[0]._replace(shown={})
