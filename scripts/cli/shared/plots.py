"""A picture of a search's result."""

from typing import Any

import numpy as np

from stepswarm.envs.programs.data import Data
from stepswarm.envs.programs.program import Program
from stepswarm.planner.support.extras import import_extra

MOST_POINTS = 3000
LEAST_SHOWN = 1e-24


def draw_fit(program: Program, training: Data, held: Data, front: list[dict[str, Any]]) -> Any:
    """A matplotlib figure: the fit, and beside it loss against size, from the rows of `front`."""
    figure = import_extra("matplotlib.figure", "programs").Figure((11, 4.6), layout="constrained")
    fit, sizes = figure.subplots(1, 2)
    if program.classes is None:
        _draw_points(fit, program, {"training": training, "held out": held})
    else:
        _draw_confusion(fit, program, *(("held-out", held) if held.n_rows else ("training", training)))
    for key, label in (("loss", "training"), ("held_out_loss", "held out")):
        if key in front[0]:
            sizes.plot(
                [row["size"] for row in front],
                [max(row[key], LEAST_SHOWN) for row in front],
                "o-",
                label=label,
            )
    sizes.axvline(program.size, color="black", linestyle="--", linewidth=1, label="chosen")
    measure = "share of variance left unexplained" if program.classes is None else "cross-entropy"
    sizes.set(xlabel="size", ylabel=measure, yscale="log", title="The best program of each size")
    sizes.xaxis.get_major_locator().set_params(integer=True)
    sizes.legend()
    return figure


def _draw_points(axes: Any, program: Program, parts: dict[str, Data]) -> None:
    """The curve itself if the formula has one input, or else predictions against the truth."""
    column = program.columns.index(program.inputs[0]) if len(program.inputs) == 1 else None
    for label, data in parts.items():
        if data.n_rows:
            shown = data.take(np.linspace(0, data.n_rows - 1, min(data.n_rows, MOST_POINTS)).astype(np.int64))
            across = program._outputs(shown.columns)[0] if column is None else shown.columns[column]
            axes.scatter(across, shown.targets[0], s=14, alpha=0.6, linewidths=0, label=label)
    across = np.linspace(axes.dataLim.xmin, axes.dataLim.xmax, 400)
    axes.set_ylim(axes.get_ylim())
    curve = across if column is None else program._outputs(np.tile(across, (len(program.columns), 1)))[0]
    axes.plot(
        across, curve, color="black", linewidth=1, label="a perfect fit" if column is None else "formula"
    )
    axes.set_xlabel(f"predicted {program.target}" if column is None else program.inputs[0], parse_math=False)
    axes.set_ylabel(program.target, parse_math=False)
    axes.set_title("The chosen formula")
    axes.legend()


def _draw_confusion(axes: Any, program: Program, part: str, data: Data) -> None:
    labels, guesses = list(map(str, program.classes or ())), program._outputs(data.columns).argmax(axis=0)
    counts = data.targets @ np.eye(len(labels))[guesses]
    axes.imshow(counts, cmap="Blues", vmin=0)
    for (true, guess), count in np.ndenumerate(counts):
        colour = "white" if count > counts.max() / 2 else "black"
        axes.text(guess, true, f"{count:.0f}" if count else "", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(labels)), labels, parse_math=False, rotation=30, ha="right")
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true", title=f"The {part} rows")
