"""A picture of a search's result."""

from typing import Any

import numpy as np

from stepswarm.envs.programs.data import Data
from stepswarm.envs.programs.program import Program
from stepswarm.planner.support.extras import import_extra

MOST_POINTS = 3000
LEAST_SHOWN = 1e-24
DECADES = 300  # Values that differ by more than this factor get a logarithmic axis.


def draw_fit(program: Program, training: Data, held: Data, front: list[dict[str, Any]], size: int) -> Any:
    """A matplotlib figure: the fit and its residuals, and loss against size from the rows of `front`."""
    figure = import_extra("matplotlib.figure", "programs").Figure((11, 5.6), layout="constrained")
    grid = figure.add_gridspec(2, 1 + (len(front) > 1), height_ratios=(5, 2))
    if program.classes is None:
        fit = figure.add_subplot(grid[0, 0])
        residuals = figure.add_subplot(grid[1, 0], sharex=fit)
        _draw_points(fit, residuals, program, {"training": training, "held out": held})
    else:
        part = ("held-out", held) if held.n_rows else ("training", training)
        _draw_confusion(figure.add_subplot(grid[:, 0]), program, *part)
    if len(front) > 1:
        _draw_front(figure.add_subplot(grid[:, 1]), program, front, size)
    return figure


def _draw_front(sizes: Any, program: Program, front: list[dict[str, Any]], size: int) -> None:
    for key, label in (("loss", "training"), ("held_out_loss", "held out")):
        if key in front[0]:
            sizes.plot(
                [row["size"] for row in front],
                [max(row[key], LEAST_SHOWN) for row in front],
                "o-",
                label=label,
            )
    sizes.axvline(size, color="black", linestyle="--", linewidth=1, label="chosen")
    measure = "share of variance left unexplained" if program.classes is None else "cross-entropy"
    sizes.set(xlabel="size", ylabel=measure, yscale="log", title="The best program of each size")
    sizes.xaxis.get_major_locator().set_params(integer=True)
    sizes.legend()


def _draw_points(axes: Any, below: Any, program: Program, parts: dict[str, Data]) -> None:
    """The curve itself if the formula has one input, or else the truth against predictions."""
    column = program.columns.index(program.inputs[0]) if len(program.inputs) == 1 else None
    known, seen, dots = program._uncertainty, [], {"s": 14, "alpha": 0.6, "linewidths": 0}
    for label, data in parts.items():
        if data.n_rows:
            shown = data.take(np.linspace(0, data.n_rows - 1, min(data.n_rows, MOST_POINTS)).astype(np.int64))
            predictions, targets = program._outputs(shown.columns)[0], shown.targets[0]
            across, errors = predictions if column is None else shown.columns[column], targets - predictions
            if known is not None and 0 < known.scatter < np.inf:
                sizes = known.scatter * known.noise.sizes(predictions) * known.typical_weight**0.5
                errors = np.divide(errors * shown.row_weights, sizes, out=0 * errors, where=sizes > 0)
            axes.scatter(across, targets, label=label, **dots)
            below.scatter(across, errors, **dots)
            seen.append(np.vstack([across, targets, shown.columns]))
    points = np.hstack(seen)
    points = points[:, points[0].argsort()]
    across, columns = points[0], points[2:]
    is_wide = [0 < DECADES * values.min() < values.max() for values in points[:2]]
    axes.set(xscale="log" if is_wide[0] else "linear", yscale="log" if is_wide[1] else "linear")
    axes.autoscale_view()
    axes.set_ylim(axes.get_ylim())
    if column is not None:
        across = (np.geomspace if is_wide[0] else np.linspace)(across[0], across[-1], 400)
        columns = np.tile(across, (len(program.columns), 1))
    label = "a perfect fit" if column is None else "formula"
    axes.plot(across, program._outputs(columns)[0], color="black", linewidth=1, label=label)
    if known is not None:
        bounds = program.predict_interval(columns.T)
        axes.fill_between(
            across, *bounds, color="0.87", linewidth=0, zorder=0, label="95% prediction interval"
        )
    below.axhline(0, color="black", linewidth=1)
    below.set_xlabel(f"predicted {program.target}" if column is None else program.inputs[0], parse_math=False)
    below.set_ylabel("residual" + " / its s.d." * (known is not None and 0 < known.scatter < np.inf))
    axes.set_ylabel(program.target, parse_math=False)
    axes.tick_params(which="both", labelbottom=False)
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
