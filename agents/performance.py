"""What a policy has earned alone."""

from typing import NamedTuple

from stepswarm.agents.intervals import bounded_mean_of
from stepswarm.planner.forecast.episodes import Allowance, Episodes
from stepswarm.planner.forecast.plan import Limits, format_costs
from stepswarm.planner.support.penalties import shown


class Performance(NamedTuple):
    """On episodes of the simulator that had no part in choosing the policy.

    Attributes:
        mean, low, high: The return, and its 95% interval. All three are equal if all returns were.
        is_whole: False if the episodes were cut short, as where they never end.
        is_improving: Whether the last doubling of the training gained over 1%; or None, if that is not known.
        cost, risk, within_limits: Under limits on costs: as in a `Decision`.
        planner_return: What the planner's own play earns at least from one start, if that has been measured.
        from_resets: Whether the episodes began at simulated resets, and not all in one state.
    """

    mean: float
    low: float
    high: float
    n_episodes: int
    is_whole: bool = True
    is_improving: bool | None = None
    cost: float | dict[str, float] | None = None
    risk: float | None = None
    within_limits: bool | None = None
    planner_return: float | None = None
    from_resets: bool = False

    def __str__(self) -> str:
        interval = f" ({self.low:.4g} to {self.high:.4g})" if self.low < self.high else ""
        episodes = "1 episode" if self.n_episodes == 1 else f"{self.n_episodes:,} episodes"
        start = "simulated resets" if self.from_resets else "one start"
        parts = [f"return {self.mean:.4g}{interval} over {episodes} from {start}"]
        if not self.is_whole:
            parts.append("cut short")
        if self.cost is not None:
            parts.append(f"cost {format_costs(self.cost)}")
        if self.risk is not None:
            parts.append(f"risk {self.risk:.2%}")
        if self.is_improving is not None:
            parts.append("still improving" if self.is_improving else "no longer improving")
        return ", ".join(parts)


def performance_of(episodes: Episodes, sign: float, limits: Limits, allowance: Allowance) -> Performance:
    returns = (sign * episodes.scores).tolist()
    mean, low, high = bounded_mean_of(returns, [None] * len(returns))
    assert mean is not None
    figures = (shown(mean if each is None else each) for each in (mean, low, high))
    found = Performance(next(figures), next(figures), next(figures), len(returns), episodes.is_whole)
    found = found._replace(from_resets=episodes.from_resets)
    if len(allowance.amounts) == 0:
        return found
    needs = episodes.needs.mean(axis=0)
    is_shown = episodes.is_whole and allowance.holds(episodes.needs)
    return found._replace(
        cost=None if limits.cost is None else limits.by_name(needs[:-1]),
        risk=float(needs[-1]),
        within_limits=False if allowance.excess(episodes.needs) > 0 else is_shown or None,
    )
