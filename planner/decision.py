"""An action with its evidence."""

import html
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.forecast.plan import Limits, Plan, format_costs
from stepswarm.planner.forecast.scenarios import Intention, roll_scenarios
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sources import CHECKS
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.simulation.simulator import Root, Simulator
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.penalties import shown
from stepswarm.planner.swarm.tree import Tree
from stepswarm.planner.vote.voting import Ballot, action_keys

VOTES_SHOWN = 8


@dataclass(frozen=True)
class DecisionTuning:
    # Scenarios behind a plan's 5% and 95% bands, so that ten lie beyond each.
    plan_scenarios: int = 200


TUNING = DecisionTuning()


class Estimate(NamedTuple):
    """An expected return. Its standard error is 0 without noise, and NaN where it was not measured."""

    value: float
    standard_error: float


class Marginal(NamedTuple):
    """What is believed of one hidden attribute. Both arrays have its shape, which is () for a scalar.

    Attributes:
        spread: The standard deviation.
    """

    mean: Floats
    spread: Floats


class Outlook(NamedTuple):
    """All that is needed to predict what an `intention` leads to."""

    simulator: Simulator
    root: Root
    intention: Intention
    limits: Limits | None = None

    def plan(self, count: int = TUNING.plan_scenarios) -> Plan:
        limits = (self.limits or Limits())._replace(constraints=self.simulator.codec.constraints)
        return Plan(roll_scenarios(self.simulator, self.root, self.intention, count, 0, tracks=True), limits)


@dataclass(frozen=True, eq=False)
class Decision:
    """An action, with its evidence. Any but the first four is None where the agent cannot say.

    Attributes:
        action: A member of the action space.
        votes: Walkers by first action, most first. A Discrete action is its own key; any other is keyed
            by the tuple of its flattened numbers.
        simulated_steps: All that the decision spent, checks included.
        simulator: The simulator's name.
        depth: The most steps that a walker got ahead, in the search whose plan won.
        ended_share: Of that search's walkers, the share that met the end of the episode. A walker that
            ended counts once, and so does the clone that took its place.
        expected_return: The return to expect from here on; or None, if the search has not seen the end.
        tree: That search's history, if the setting `history` asks for it.
        expected_cost, risk: Under limits on them: the cost, and the probability of a violation, from here on.
        within_limits: True if whole episodes have shown that those limits hold; False if no play was found
            that keeps them; and None if neither could be shown.
        prediction_error: With `sync` or `model`: how far this observation is from its prediction, as the root
            of the mean square over its numbers.
        parameters: With `adapt`: the fitted values.
        source: What proposed the action: "plan", "sequence", "table", "network", "conditional plan", the
            user's "policy", "random" play, or under limits on costs a "backup".
        outlook: What `plan` is simulated from.
        belief: By name, each attribute of the env that is hidden, given all that has been shown.
    """

    action: Any
    votes: dict[Hashable, int]
    simulated_steps: int
    simulator: str
    depth: int | None = None
    ended_share: float | None = None
    expected_return: float | None = None
    tree: Tree | None = field(default=None, repr=False)
    _rank: Callable[[], dict[Hashable, Estimate]] = field(default=dict, repr=False)
    outlook: Outlook | None = field(default=None, repr=False)
    expected_cost: float | dict[str, float] | None = None
    risk: float | None = None
    within_limits: bool | None = None
    prediction_error: float | None = None
    parameters: dict[str, float] | None = None
    belief: dict[str, Marginal] | None = None
    source: str | None = None
    _charges: dict[str, int] | None = field(default=None, repr=False)

    @property
    def steps_by_source(self) -> dict[str, int] | None:
        """`simulated_steps`, by what took them: a source, the "race", or "checks" for all else."""
        if self._charges is None:
            return None
        rest = self.simulated_steps - sum(self._charges.values())
        return self._charges | ({CHECKS: rest} if rest else {})

    @cached_property
    def plan(self) -> Plan | None:
        """The actions that the planner means to take, with their results. It is simulated when first read."""
        return None if self.outlook is None else self.outlook.plan()

    @cached_property
    def candidates(self) -> dict[Hashable, Estimate]:
        """Each first action that a swarm valued, best first, and keyed as in `votes`."""
        return self._rank()

    def _repr_html_(self) -> str:
        facts = [
            ("Action", self.action, ""),
            ("Expected return", self.expected_return, ".4g"),
            ("Expected cost", None if self.expected_cost is None else format_costs(self.expected_cost), "s"),
            ("Risk", self.risk, ".1%"),
            ("Within limits", self.within_limits, ""),
            ("Prediction error", self.prediction_error, ".3g"),
            ("Source", self.source, "s"),
            ("Depth", self.depth, ","),
            ("Ended walkers", self.ended_share, ".0%"),
            ("Simulated steps", self.simulated_steps, ","),
            ("Simulator", self.simulator, "s"),
        ]
        rows = [(name, format(value, style)) for name, value, style in facts if value is not None]
        votes = [(f"Votes for {_short(action)}", f"{count:,}") for action, count in self.votes.items()]
        if len(votes) > VOTES_SHOWN:
            rest = list(self.votes.values())[VOTES_SHOWN - 1 :]
            votes[VOTES_SHOWN - 1 :] = [(f"Votes for {len(rest):,} other actions", f"{sum(rest):,}")]
        cells = ("<tr><th>{}</th><td>{}</td></tr>".format(*map(html.escape, row)) for row in rows + votes)
        return f"<table>{''.join(cells)}</table>"


def _short(action: Hashable) -> str:
    return f"[{', '.join(f'{part:.3g}' for part in action)}]" if isinstance(action, tuple) else str(action)


def rank_candidates(
    codec: ActionCodec, ballot: Ballot, sign: float, winner: int, expected: float, measure: Any
) -> dict[Hashable, Estimate]:
    """Returns differ from the `winner`'s `expected` one as scores do. `measure()` gives their errors."""
    values = ballot.values
    keys = action_keys(ballot.first_actions, codec)
    found = dict[Hashable, Estimate]()
    returns = expected + sign * (values - values[winner])
    errors = measure() if measure else values * np.nan
    for walker in np.argsort(-values, kind="stable")[: np.isfinite(values).sum()]:
        found.setdefault(keys[walker], Estimate(shown(float(returns[walker])), float(errors[walker])))
    return found


def sole_decision(context: Context, root: Root, intention: Intention) -> Decision:
    """The decision for the first action of `intention`, with a single vote."""
    simulator = context.simulator
    codec = context.codec
    assert intention.first is not None
    rows = simulator.allowed(root, intention.first[None])
    outlook = None if root.steps_left == 0 else Outlook(simulator.frozen(), root, intention)
    return Decision(
        codec.decode(rows[0]),
        {action_keys(rows, codec)[0]: 1},
        context.spent,
        simulator.name,
        outlook=outlook,
    )


def any_decision(context: Context, root: Root) -> Decision:
    """Any legal action, once the episode or budget is over. An autoresetting env needs one to ignore."""
    rows = context.sampler(1, 1, context.rng)[0]
    if root.mask is not None:
        rows = context.codec.obey(root.mask[None], rows, context.rng)
    return sole_decision(context, root, Intention.of_actions(rows))
