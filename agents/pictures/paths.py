"""A search tree over a view: paths, the marks of cloning and endings, and the chosen plan."""

from typing import Any

import numpy as np

from stepswarm.agents.pictures import style
from stepswarm.agents.pictures.views import View
from stepswarm.planner import Tree
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.extras import import_extra

# Steps on tiles blend into few lines. Elsewhere each is a line of its own.
MOST_TILED_NODES, MOST_NODES = 60_000, 5_000
MOST_MARKS = 150  # Of each kind.
# Where each kind of mark sits within a tile.
CORNERS = {"copied": (0.27, -0.27), "replaced": (-0.27, 0.27), "ended": (0.27, 0.27)}


def thin(tree: Tree, most: int) -> Integers:
    """(nodes,) ascending: the chosen plan, and whole paths taken at random until about `most` are in."""
    count = len(tree.parents)
    if count <= most:
        return np.arange(count)
    kept = np.zeros(count, dtype=np.bool_)
    tips = np.ones(count, dtype=np.bool_)
    kept[0] = kept[tree.chosen] = True
    tips[tree.parents[1:]] = False
    # A generator of its own, so that a decision always gives the same picture.
    for node in np.random.default_rng(0).permutation(np.flatnonzero(tips)):
        while not kept[node]:
            kept[node] = True
            node = tree.parents[node]
            most = most - 1
        if most <= 0:
            break
    return np.flatnonzero(kept)


def draw_search(axes: Any, view: View, tree: Tree) -> None:
    nodes = thin(tree, MOST_TILED_NODES if view.tiled else MOST_NODES)
    places = np.full((len(tree.parents), 2), np.nan)
    places[nodes] = view.locate(tree, nodes)
    view.draw(axes, tree, places[nodes])
    axes.set_autoscale_on(False)
    # A tile's side in points. Lines and marks shrink with it.
    axes.apply_aspect()
    tile = 72 * axes.bbox.width / axes.figure.dpi / abs(np.diff(axes.get_xlim())[0])

    steps = _steps(view, places, tree.parents[nodes[1:]], nodes[1:])
    if view.tiled:
        _draw_traffic(axes, steps, tile)
    else:
        opacity = float(np.clip(16 / np.sqrt(len(steps) + 1), 0.2, 0.8))
        _add_lines(axes, steps, "paths", color=style.PATH, alpha=opacity, linewidths=0.8, zorder=3)
    for kind, mark in style.MARKS.items():
        marked = places[getattr(tree, kind) & np.isfinite(places).all(axis=1)]
        if view.tiled:
            marked, counts = np.unique(marked, axis=0, return_counts=True)
            widths = min(0.32 * tile, 11) * (0.35 + 0.65 * np.sqrt(counts / counts.max(initial=1)))
            axes.scatter(*(marked + CORNERS[kind]).T, s=widths**2, zorder=4, gid=kind, **mark)
        else:
            marked = marked[:: 1 + len(marked) // MOST_MARKS]
            axes.scatter(*marked.T, s=18 if kind == "ended" else 12, alpha=0.8, zorder=4, gid=kind, **mark)

    plan = _steps(view, places, tree.chosen[:-1], tree.chosen[1:])
    width = float(np.clip(0.16 * tile, 1.2, 2.4)) if view.tiled else 2.4
    _add_lines(axes, plan, "plan's outline", color=style.INK, linewidths=width + 1.4, zorder=5)
    _add_lines(axes, plan, "plan", color=style.PLAN, linewidths=width, zorder=6)
    ends = {"edgecolors": style.INK, "linewidths": 1.2, "zorder": 7}
    axes.scatter(*places[tree.chosen[-1:]].T, s=32, marker="s", color=style.PLAN, gid="plan's end", **ends)
    # A copied env gives no observation at the root, so the place one step on stands in.
    start = places[tree.chosen[:2]]
    axes.scatter(*start[np.isfinite(start).all(axis=1)][:1].T, s=70, color="white", gid="now", **ends)


def _steps(view: View, places: Floats, parents: Integers, children: Integers) -> Floats:
    """(steps, 2, 2) the two ends of each step that can be drawn."""
    steps = np.stack([places[parents], places[children]], axis=1)
    steps = steps[np.isfinite(steps).all(axis=(1, 2))]
    return steps[view.joins(steps[:, 0], steps[:, 1])]


def _draw_traffic(axes: Any, steps: Floats, tile: float) -> None:
    """One line between two neighbouring tiles, the wider the more steps took it in either direction."""
    moves = np.sort(steps[(steps[:, 0] != steps[:, 1]).any(axis=1)], axis=1)
    links, counts = np.unique(moves.reshape(-1, 4), axis=0, return_counts=True)
    widths = 0.6 + min(0.3 * tile, 11) * np.sqrt(counts / counts.max(initial=1))
    _add_lines(axes, links.reshape(-1, 2, 2), "paths", color="#8db4e2", linewidths=widths, zorder=3)


def _add_lines(axes: Any, steps: Floats, gid: str, **options: Any) -> None:
    collections = import_extra("matplotlib.collections", "pictures")
    # Round ends would overlap, and show as beads on a faint line.
    ends = "butt" if "alpha" in options else "round"
    axes.add_collection(collections.LineCollection(steps, gid=gid, capstyle=ends, **options), autolim=False)


def draw_key(figure: Any) -> None:
    """The same key for every search, so that it holds still in an animation."""
    line = import_extra("matplotlib.lines", "pictures").Line2D
    handles = [
        line([], [], label="now", linestyle="", marker="o", markersize=8, color=style.INK, mfc="white"),
        line([], [], label="chosen plan", color=style.PLAN, linewidth=3),
        line([], [], label="walkers' paths", color=style.PATH),
        *(
            line(
                [], [], linestyle="", **{key: style.MARKS[kind][key] for key in ("label", "marker", "color")}
            )
            for kind in ("copied", "replaced", "ended")
        ),
    ]
    spacing = {"handletextpad": 0.4, "columnspacing": 1.5, "borderaxespad": 0.2, "handlelength": 1.5}
    figure.legend(
        handles=handles, loc="lower center", ncols=6, frameon=False, fontsize=style.FONT_SIZE, **spacing
    )
