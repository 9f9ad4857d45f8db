"""The votes: bars for actions that can be listed, and points within the bounds for continuous ones."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from stepswarm.agents.pictures import style
from stepswarm.agents.pictures.views import round_limits
from stepswarm.planner import Decision
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.vote.voting import action_keys

MOST_ROWS, MOST_POINTS, LONGEST_NAME = 8, 200, 22


def chosen_key(decision: Decision, codec: ActionCodec) -> Hashable:
    return action_keys(codec.encode(decision.action)[None], codec)[0]


def name_action(key: Hashable, names: Sequence[object], longest: int = LONGEST_NAME) -> str:
    """`key` is an action as `Decision.votes` has it."""
    if isinstance(key, tuple):
        numbers = (f"{number:.3g}" if isinstance(number, float) else str(number) for number in key[:longest])
        return style.shorten(", ".join(numbers), longest)
    return style.shorten(str(names[key] if isinstance(key, int) and 0 <= key < len(names) else key), longest)


def draw_votes(axes: Any, decision: Decision, codec: ActionCodec, names: Sequence[object]) -> None:
    axes.set_title(f"votes ({sum(decision.votes.values()):,})", loc="left", size=style.FONT_SIZE)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_yticks([])
    if codec.whole.all():
        _draw_bars(axes, decision, codec, names)
    elif codec.width == 1:
        _draw_stems(axes, decision, codec)
    else:
        _draw_strips(axes, decision, codec)


def _draw_bars(axes: Any, decision: Decision, codec: ActionCodec, names: Sequence[object]) -> None:
    """Few actions keep their places from one decision to the next. Of many, the leaders are shown."""
    votes = decision.votes
    chosen = chosen_key(decision, codec)
    if (rows := codec.all_rows(MOST_ROWS)) is not None:
        keys = action_keys(rows, codec)
    else:
        keys = [chosen, *(key for key in votes if key != chosen)][: MOST_ROWS - 1]
    bars = [(name_action(key, names), votes.get(key, 0), key == chosen) for key in keys]
    if others := [count for key, count in votes.items() if key not in keys]:
        bars.append((f"{len(others):,} more", sum(others), False))
    total = sum(votes.values()) or 1
    for row, (name, count, is_chosen) in enumerate(bars):
        name = f"action {name}" if name.isdigit() else name  # A bare number would pass for a count.
        colour, weight = (style.PLAN, "bold") if is_chosen else (style.PATH, "normal")
        axes.barh(row + 0.2, count / total, height=0.34, color=colour, gid="chosen" if is_chosen else "vote")
        text = {"va": "bottom", "size": style.FONT_SIZE - 1, "weight": weight}
        axes.text(0, row, name, parse_math=False, **text)
        axes.text(1, row, f"{count:,}", ha="right", **text)
    n_rows = MOST_ROWS if rows is None else max(len(bars), 5)
    axes.set(xlim=(0, 1), ylim=(n_rows - 0.4, -0.6))
    axes.set_xticks([0, 0.5, 1], ["0", "50%", "100%"])


def _read_votes(decision: Decision, codec: ActionCodec) -> tuple[Floats, Floats, Floats]:
    """The leading actions (actions, width), their shares of the vote (actions,), and the chosen row."""
    rows = np.array(list(decision.votes)[:MOST_POINTS], dtype=np.float64).reshape(-1, codec.width)
    counts = np.array(list(decision.votes.values()), dtype=np.float64)
    return rows, counts[:MOST_POINTS] / (counts.sum() or 1), codec.encode(decision.action)


def _draw_stems(axes: Any, decision: Decision, codec: ActionCodec) -> None:
    rows, shares, chosen = _read_votes(decision, codec)
    axes.vlines(rows[:, 0], 0, shares, color=style.PATH, linewidth=1.5, gid="vote")
    share = shares[rows[:, 0] == chosen[0]].sum()
    axes.vlines(chosen, 0, share, color=style.PLAN, linewidth=3)
    axes.scatter(chosen, share, color=style.PLAN, edgecolors=style.INK, zorder=3, clip_on=False, gid="chosen")
    low, high = round_limits(np.append(rows, chosen), codec.low[0], codec.high[0])
    axes.set(xlim=(low - 0.05 * (high - low), high + 0.05 * (high - low)), ylim=(0, 1.03), xlabel="action")
    axes.set_yticks([0, 0.5, 1], ["0", "50%", "100%"])
    axes.spines["left"].set_visible(True)


def _draw_strips(axes: Any, decision: Decision, codec: ActionCodec) -> None:
    """A strip for each of the action's first numbers. A point's area is its share of the vote."""
    rows, shares, chosen = _read_votes(decision, codec)
    shown = min(codec.width, MOST_ROWS)
    for column in range(shown):
        values = np.append(rows[:, column], chosen[column])
        low, high = round_limits(values, codec.low[column], codec.high[column])
        across = (values - low) / (high - low)
        level = column + 0.25
        axes.hlines(level, 0, 1, color=style.FAINT, linewidth=0.6)
        points = {"color": style.PATH, "alpha": 0.5, "linewidths": 0, "gid": "vote"}
        axes.scatter(across[:-1], np.full(len(rows), level), s=8 + 200 * shares, **points)
        axes.scatter(across[-1], level, s=30, color=style.PLAN, edgecolors=style.INK, zorder=3, gid="chosen")
        axes.text(
            0, column, f"action[{column}] = {chosen[column]:.3g}", va="bottom", size=style.FONT_SIZE - 1
        )
    axes.set(xlim=(-0.06, 1.06), ylim=(max(shown, 5) - 0.3, -0.6))
    axes.set_xticks([0, 1], ["low", "high"])
    if shown < codec.width:
        axes.set_xlabel(f"{shown} of {codec.width:,} numbers")
