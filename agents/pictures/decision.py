"""One decision as a figure, or as a frame of an animation."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stepswarm.agents.evaluation.reports.tables import format_number
from stepswarm.agents.pictures import style
from stepswarm.agents.pictures.belief import draw_belief
from stepswarm.agents.pictures.choice import action_names, choose_view
from stepswarm.agents.pictures.paths import draw_key, draw_search
from stepswarm.agents.pictures.schedule import schedule_panels
from stepswarm.agents.pictures.votes import chosen_key, draw_votes, name_action
from stepswarm.envs.files import replacing
from stepswarm.envs.inspection.conventions import require_env
from stepswarm.envs.inspection.wrappers import sampling_space
from stepswarm.envs.simulators.base import Env
from stepswarm.planner import Decision, Plan
from stepswarm.planner.decision import Marginal
from stepswarm.planner.forecast.plan import cost_columns
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.errors import UserTypeError, UserValueError
from stepswarm.planner.support.extras import import_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from stepswarm.agents.pictures.figure import Picture

Coordinates = int | tuple[int, int] | None

WIDTH, HEIGHT, PANEL_HEIGHT, DOTS_PER_INCH = 8.0, 4.5, 1.3, 110
BELIEF_HEIGHT = 1.8  # Inches, below the rest of the picture.
LOWEST_FRAME, HIGHEST_FRAME = 90, 4320
# Left, bottom, width and height. A layout engine would move the panels from one frame to the next.
SEARCH_PANEL, TILED_PANEL = (0.1, 0.185, 0.59, 0.64), (0.02, 0.085, 0.68, 0.77)
VOTE_PANEL = (0.765, 0.185, 0.2, 0.62)
NO_TREE = 'This decision kept no paths. To see them, use StepSwarmAgent(env, history="full").'


def plot_decision(
    decision: Decision | Plan,
    env: Env,
    path: str | os.PathLike[str] | None = None,
    *,
    coordinates: Coordinates = None,
) -> "Figure":
    """Draw the walkers' paths, the chosen plan and the votes; or a schedule against its limits.

    A decision's `belief`, if it has one, is drawn below. It changes neither `env` nor pyplot's state.

    Args:
        decision: An agent's `last_decision`. It has paths if the agent was built with `history="full"`.
            A `Plan` is drawn as a schedule, and so is a decision that has limits and no paths.
        env: The env that it was made for, which may have been stepped since.
        path: A file to save the picture in, such as "decision.png", ".svg" or ".pdf".
        coordinates: In place of the env's usual view, an index into the flattened observation, to draw
            against steps ahead; or two, to draw against each other.
    """
    if not (path is None or isinstance(path, (str, os.PathLike))):
        raise UserTypeError(f"path must be the name of a file, not {path!r}")
    if isinstance(decision, Plan) or _shows_schedule(decision, coordinates):
        figure = _draw_schedule(decision, env, coordinates)
    else:
        figure = _draw(decision, env, coordinates, (WIDTH, HEIGHT), DOTS_PER_INCH, steady=False)
    if isinstance(decision, Decision) and decision.belief:
        _add_belief(figure, decision.belief)
    if path is not None:
        kinds = sorted(figure.canvas.get_supported_filetypes())
        if Path(path).suffix[1:].lower() not in kinds:
            raise UserValueError(f"path must end in one of .{', .'.join(kinds)}, not {str(path)!r}")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            figure.savefig(draft)
    return figure


def decision_frame(
    decision: Decision, env: Env, height: int = 360, *, coordinates: Coordinates = None
) -> NDArray[np.uint8]:
    """(height, width, 3) `plot_decision` as RGB. The width is the even number nearest to 16/9 of `height`.

    Every decision in one env gets the same view, and the same limits wherever the env has bounds. A frame
    leaves out the belief, so that all have one layout.
    """
    height = check_integer("height", height, minimum=LOWEST_FRAME, maximum=HIGHEST_FRAME)
    width = 2 * round(height * WIDTH / HEIGHT / 2)
    dots = height / HEIGHT
    # The canvas rounds its size down.
    inches = ((width + 0.01) / dots, (height + 0.01) / dots)
    return _draw(decision, env, coordinates, inches, dots, steady=True).pixels()


def _draw(
    decision: Decision,
    env: Env,
    coordinates: Coordinates,
    inches: tuple[float, float],
    dots: float,
    *,
    steady: bool,
) -> "Picture":
    codec = _check(decision, env)
    view = choose_view(decision, env, coordinates, steady)
    names = action_names(env)
    figure = _new_picture(inches, dots, "none")
    search = figure.add_axes(TILED_PANEL if view.tiled else SEARCH_PANEL, facecolor=style.FLOOR)
    if decision.tree is None:
        view.draw(search, None, np.zeros((0, 2)))
        figure.text(0.5, 0.02, NO_TREE, ha="center", size=style.FONT_SIZE, gid="hint")
    else:
        draw_search(search, view, decision.tree)
        draw_key(figure)
    draw_votes(figure.add_axes(VOTE_PANEL), decision, codec, names)
    for axes in figure.axes:
        axes.tick_params(labelsize=style.FONT_SIZE - 1)
    action = name_action(chosen_key(decision, codec), names, 60)
    figure.text(0.02, 0.945, f"Action: {action}", size=style.FONT_SIZE + 2, weight="bold", parse_math=False)
    figure.text(0.02, 0.89, "  ·  ".join(_evidence(decision)), size=style.FONT_SIZE, gid="evidence")
    return figure


def _new_picture(inches: tuple[float, float], dots: float, layout: Any) -> "Picture":
    import_extra("matplotlib", "pictures")
    from stepswarm.agents.pictures.figure import Picture

    return Picture(inches, dots, layout=layout)


def _add_belief(figure: "Picture", belief: dict[str, Marginal]) -> None:
    """Lengthen `figure` downwards. What it holds keeps its size."""
    if figure.get_constrained_layout():
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
    width, height = figure.get_size_inches()
    share = BELIEF_HEIGHT / (height + BELIEF_HEIGHT)

    def raised(box: Any) -> tuple[float, float, float, float]:
        return box.x0, share + (1 - share) * box.y0, box.width, (1 - share) * box.height

    for axes in figure.axes:
        axes.set_position(raised(axes.get_position(original=True)))
    for text in figure.texts:
        text.set_y(share + (1 - share) * text.get_position()[1])
    for legend in figure.legends:
        legend.set_bbox_to_anchor(
            raised(legend.get_bbox_to_anchor().transformed(figure.transFigure.inverted()))
        )
    figure.set_size_inches(width, height + BELIEF_HEIGHT)
    draw_belief(figure, belief, share)


def _shows_schedule(decision: Decision, coordinates: Coordinates) -> bool:
    if (outlook := getattr(decision, "outlook", None)) is None or decision.tree is not None:
        return False
    has_limits = outlook.limits or outlook.simulator.codec.constraints or outlook.root.is_cut
    return coordinates is None and bool(has_limits)


def _draw_schedule(subject: Decision | Plan, env: Env, coordinates: Coordinates) -> "Picture":
    if coordinates is not None:
        raise UserValueError(
            "coordinates are for a decision's paths: a plan's schedule shows all its numbers"
        )
    if isinstance(subject, Decision):
        _check(subject, env)
    plan = subject if isinstance(subject, Plan) else subject.plan
    assert plan is not None
    panels = schedule_panels(plan)
    figure = _new_picture((WIDTH, 0.9 + PANEL_HEIGHT * len(panels)), DOTS_PER_INCH, "constrained")
    figure.subplots(len(panels), sharex=True)
    for (label, draw), axes in zip(panels, figure.axes, strict=True):
        axes.use_sticky_edges = False
        draw(axes)
        axes.set(xlim=(0, len(plan)), facecolor=style.FLOOR)
        axes.set_ylabel(label, parse_math=False)
        axes.tick_params(labelsize=style.FONT_SIZE - 1)
    axes.set_xlabel("steps ahead")
    axes.locator_params(axis="x", integer=True)
    facts = [f"Plan: reward {format_number(plan.total_reward)}"]
    totals = {} if plan.costs is None else cost_columns(plan.total_cost)
    facts += [f"{name} {format_number(total, 3)}" for name, total in totals.items()]
    facts += [f"bands hold 90% of {plan.n_scenarios} scenarios"] * (plan.n_scenarios > 1)
    facts += ["dashed lines are limits"] * bool(figure.findobj(lambda each: each.get_gid() == "limit"))
    facts += ["the limits cannot be met"] * (getattr(subject, "within_limits", None) is False)
    figure.suptitle("  ·  ".join(facts), size=style.FONT_SIZE, x=0.02, ha="left")
    return figure


def _check(decision: Decision, env: Env) -> ActionCodec:
    """The codec of `env`, once `decision` is known to fit it."""
    if not isinstance(decision, Decision):
        hint = ": call agent.act() first" if decision is None else ""
        raise UserTypeError(f"decision must be an agent's last_decision, not {type(decision).__name__}{hint}")
    require_env(env)
    codec = ActionCodec(sampling_space(env))
    try:
        fits = codec.encode(decision.action).shape == (codec.width,)
    except (TypeError, ValueError, KeyError, IndexError):
        fits = False
    if not fits:
        raise UserValueError(f"decision was not made for this env: its action is not in {env.action_space}")
    return codec


def _evidence(decision: Decision) -> Sequence[str]:
    parts = []
    if decision.expected_return is not None:
        parts.append(f"expected return {format_number(decision.expected_return, 3)}")
    if decision.depth is not None:
        parts.append(f"depth {decision.depth:,}")
    if decision.ended_share is not None:
        parts.append(f"{decision.ended_share:.0%} of walkers ended")
    return [*parts, f"{decision.simulated_steps:,} simulated steps"]
