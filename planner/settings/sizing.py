"""How a budget and a simulator's facts become horizons, walkers, epochs and steps."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.settings import MAX_BUDGET, MAX_WALKERS, Settings
from stepswarm.planner.simulation.simulator import MAX_STATE_BYTES, Root, Simulator
from stepswarm.planner.support.errors import UserValueError

SMALL_BYTES = 2**27  # A search that needs less is not worth asking the system about.


@dataclass(frozen=True)
class SizeTuning:
    # Steps in an epoch, so that an action has time to show its effect before walkers clone.
    stride: int = 4
    # The far horizon, in near ones. It is enough for a swing back before a climb.
    far_factor: int = 3
    # The horizon where a step has a duration. It covers a stride or two of a gait.
    cycle_seconds: float = 1.1
    # The longest action repeat there. A joint that is driven one way for longer is mostly at its stop.
    repeat_seconds: float = 0.11
    # The length that an episode with no time limit is taken to have.
    endless_steps: int = 1000
    # How far ahead a policy is learnt and evaluated. Later steps can be learnt at later decisions.
    learning_horizon: int = 128
    # The most walkers in one population. More would mostly cost time.
    island_walkers: int = 2048
    # The share of a budget for trajectory optimisation, since cloning sets real numbers only slowly.
    refining_share: float = 0.75
    # Steps that are optimised at once, in turn. Short windows converge quickly, and None is the whole plan.
    windows: tuple[int | None, ...] = (6, 24, None)
    # Searches with no gain before the budget is throttled, so that each window has had its turn.
    calm_searches: int = 3
    # The share of a budget that only checks the last search, as between two of `replan_every`.
    light_share: float = 1 / 16


TUNING = SizeTuning()


class Timescale(NamedTuple):
    """The sizes, in steps or decisions, that follow from how long a simulator says that a step lasts.

    Attributes:
        cycle: The horizon that the motion calls for, if that is known.
        scouts: Whether to look further ahead now and then, and not only when all paths score alike.
        windows: The lengths to optimise at once, in turn. None is the whole plan.
        is_sustained: Whether the task is to keep a motion going, so that its rewards outlast the horizon.
    """

    cycle: int | None = None
    longest_hold: int = NO_LIMIT
    looks_far: bool = True
    calm_searches: int = TUNING.calm_searches
    windows: tuple[int | None, ...] = TUNING.windows
    is_continuing: bool = False


UNTIMED = Timescale()


def timescale(context: Context) -> Timescale:
    if (seconds := context.simulator.step_seconds) is None:
        return UNTIMED
    # A sustained motion has no distant payoff and never settles. Seen through a short window, it would lunge.
    cycle = max(1, round(TUNING.cycle_seconds / seconds))
    hold = math.ceil(TUNING.repeat_seconds / seconds)
    return Timescale(cycle, hold, False, NO_LIMIT, (None,), is_continuing=True)


def longest_hold(context: Context, horizon: int) -> int:
    """The most steps for which a drawn action is repeated."""
    return max(1, min(horizon // 2 * context.simulator.holds_help, timescale(context).longest_hold))


def decision_budget(settings: Settings, simulator: Simulator) -> int:
    """The user's budget; or else the simulator's, raised to fit the sizes that the user gave."""
    if settings.budget is not None:
        return settings.budget
    default = simulator.default_budget
    if not settings.is_shaped:
        return default
    epochs = settings.step_epochs or near_horizon(default) // TUNING.stride
    optimises = simulator.codec.any_ordered and settings.uses("optimisation")
    optimising = int(TUNING.refining_share * default) * optimises
    return min(MAX_BUDGET, max(default, (settings.n_walkers or 1) * epochs * TUNING.stride + optimising))


def swarm_steps(settings: Settings, horizon: int) -> int:
    """The steps that a search of about `horizon` needs, to have the width and depth that the user gave."""
    depth = horizon if settings.step_epochs is None else TUNING.stride * settings.step_epochs
    return (settings.n_walkers or 1) * depth


def plain_budget(context: Context) -> int:
    """The most for a search that learns no policy. A default above the usual one is meant for learning."""
    return (
        context.budget
        if context.settings.budget or context.settings.least_budget > 1
        else Simulator.default_budget
    )


def near_horizon(budget: int) -> int:
    """Steps to look ahead as a rule: 32 at a budget of 512, and 56 at 32,768.

    Further is not better. Where every step is rewarded, the roughly searched end of a long path
    outweighs the choice of its first action.
    """
    return min(math.isqrt(2 * budget), TUNING.stride * max(1, budget.bit_length() - 2))


def usual_horizon(context: Context) -> int:
    """The near horizon; or as far as the budget can afford it, the user's or one cycle of the motion."""
    if context.settings.horizon is not None:
        return min(context.settings.horizon, far_horizon(context.budget))
    cycle = timescale(context).cycle
    near = near_horizon(context.budget)
    if cycle is not None:
        return min(cycle, max(near, context.budget // 32))
    if context.codec.any_ordered and context.settings.uses("optimisation"):
        # A small budget can optimise only a short plan.
        return min(near, max(context.simulator.response_steps, int(0.4 * math.sqrt(context.budget))))
    return near


def far_horizon(budget: int) -> int:
    """Steps to look ahead for a payoff that the near search cannot see."""
    return TUNING.far_factor * near_horizon(budget)


def shape_search(context: Context, root: Root, budget: int, horizon: int) -> tuple[int, int, int]:
    """Walkers, horizon and stride for a search of about `horizon` steps that spends at most `budget`."""
    settings = context.settings
    reactive = root.mask is not None or context.simulator.suggests
    stride = TUNING.stride if context.simulator.holds_help and not reactive else 1
    affordable = max(1, budget // (settings.n_walkers or 1))
    if settings.step_epochs is not None:
        stride = max(1, min(stride, affordable // settings.step_epochs))
        horizon = stride * settings.step_epochs
    horizon = min(horizon, affordable, root.steps_left or NO_LIMIT)
    if settings.step_epochs is None:
        stride = min(stride, math.ceil(horizon / 8))
    state_bytes = max(1, root.state.nbytes + context.simulator.state_bytes)
    most = min(MAX_WALKERS, max(TUNING.island_walkers, budget // 16), MAX_STATE_BYTES // 16 // state_bytes)
    n_walkers = settings.n_walkers or max(1, min(budget // horizon, most))
    check_memory(context, root, n_walkers, horizon)
    return n_walkers, horizon, stride


def optimising_budget(context: Context, root: Root, budget: int, horizon: int) -> int:
    """The part of `budget` for optimisation. A user's swarm comes first, unless they set a budget."""
    settings = context.settings
    share = int(TUNING.refining_share * budget)
    if settings.n_walkers is None or settings.budget is not None:
        return min(share, budget - settings.least_budget)
    horizon = min(horizon, near_horizon(context.simulator.default_budget))
    n_walkers, horizon, _ = shape_search(context, root, budget, horizon)
    return min(share, budget - n_walkers * horizon)


def check_memory(context: Context, root: Root, n_walkers: int, n_steps: int) -> None:
    """Refuse a search that cannot fit, before it allocates. It records `n_steps` for each walker."""
    state_bytes = root.state.nbytes + context.simulator.state_bytes
    action_bytes = 8 * context.codec.width
    if n_walkers * state_bytes > MAX_STATE_BYTES:
        raise UserValueError(
            f"n_walkers={n_walkers:,} states of {state_bytes:,} bytes each would pass "
            f"the limit of {MAX_STATE_BYTES >> 30} GB"
        )
    # States are held before and after a move. Actions are drawn, laid out in a sequence, and recorded.
    needed = n_walkers * (3 * state_bytes + 4 * action_bytes + 200 + n_steps * (3 * action_bytes + 32))
    if needed > SMALL_BYTES:
        import psutil

        if needed > (free := psutil.virtual_memory().available):
            raise UserValueError(
                f"a search by {n_walkers:,} walkers needs about {needed / 2**30:,.1f} GB of memory, and "
                f"{free / 2**30:,.1f} GB is free: lower n_walkers, step_epochs or budget"
            )
