"""The view of any other env: its score, or one number of its observation, against steps ahead."""

from typing import Any

import numpy as np

from stepswarm.agents.pictures.views import View, read_nodes, round_limits, set_limits
from stepswarm.planner import Tree
from stepswarm.planner.support.arrays import Floats, Integers

SAMPLED_NODES = 512


class TimelineView(View):
    """Shows the observation's number `column`, or if that is None the score."""

    def __init__(self, column: int | None = None, label: str = "score") -> None:
        self.column = column
        self.label = label

    def locate(self, tree: Tree, nodes: Integers) -> Floats:
        if self.column is None:
            heights = np.where(np.isfinite(tree.scores[nodes]), tree.scores[nodes], np.nan)
        else:
            heights = read_nodes(tree, nodes, lambda seen: np.ravel(seen)[self.column], 1)[:, 0]
        return np.stack([tree.times[nodes], heights], axis=1)

    def draw(self, axes: Any, tree: Tree | None, places: Floats) -> None:
        if tree is None:
            axes.set(xticks=[], yticks=[])
            return
        set_limits(axes, round_limits(places[:, 0], low=0), round_limits(places[:, 1]))
        axes.set(xlabel="steps ahead", ylabel=self.label)
        axes.xaxis.get_major_locator().set_params(integer=True)


def scores_differ(tree: Tree) -> bool:
    """Whether the score tells paths apart before they end. It does not where each step pays the same."""
    going = ~tree.ended
    times = tree.times[going]
    scores = tree.scores[going]
    typical = np.zeros(int(tree.times.max()) + 1)
    typical[times] = scores
    return not np.allclose(scores, typical[times], rtol=1e-4, atol=0)


def telling_column(tree: Tree, size: int) -> int:
    """Of an observation's `size` numbers, the one that varies and that paths change most smoothly.

    Such a number, a position rather than a force, draws paths that the eye can follow.
    """
    nodes = np.unique(np.linspace(0, len(tree.parents) - 1, SAMPLED_NODES).astype(np.int64))
    here, before = (
        read_nodes(tree, each, np.ravel, size) for each in (nodes, np.maximum(0, tree.parents[nodes]))
    )
    known = np.isfinite(here + before).all(axis=1)
    if not known.any():
        return 0
    here = here[known]
    before = before[known]
    spreads = here.std(axis=0)
    jumps = np.sqrt(np.square(here - before).mean(axis=0))
    # A clock is smooth too, but says nothing that the other axis does not.
    same_time = np.argsort(tree.times[nodes[known]], kind="stable")
    apart = np.abs(np.diff(here[same_time], axis=0)).sum(axis=0)
    return int(np.argmax(np.divide(apart, jumps, out=np.zeros(size), where=(spreads > 0) & (jumps > 0))))
