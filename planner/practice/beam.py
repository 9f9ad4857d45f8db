"""The swarm of a decision: walkers branch around the actor, and clone on score plus the critic's value."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepswarm.planner.practice.skill import Children, Places, Skill
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.records import scores_after
from stepswarm.planner.swarm.search import Coverage, Finalists
from stepswarm.planner.swarm.tree import ROOT, Tree
from stepswarm.planner.swarm.values import Leaves, SteadyReward
from stepswarm.planner.vote.voting import Ballot


@dataclass(frozen=True)
class BeamTuning:
    # The first and last depth, in horizons. A trained critic needs less lookahead.
    reach: tuple[float, float] = (1.0, 0.5)
    # The first and last number of walkers for each epoch of depth.
    aspect: tuple[int, int] = (1, 8)
    # The standard deviation of actions about the actor's, as a share of half the range.
    spread: float = 0.3
    # Children of each walker that is kept.
    children: int = 4
    # An ending forfeits this share of the rest of the episode's typical rewards.
    ending_penalty: float = 1.0
    # `aspect` for a body that can fall. It searches deeper, since the critic's errors would mislead it.
    falling_aspect: int = 1
    # The first and last `spread` for such a body, for the same reason.
    falling_spread: tuple[float, float] = (0.3, 0.12)


TUNING = BeamTuning()


class Epoch(NamedTuple):
    """Its children, and (children,) which of the last epoch's each descends from."""

    children: Children
    parents: Integers


def beam_search(
    context: Context, skill: Skill, root: Root, place: Places, budget: int, plan: Floats
) -> Finalists:
    """The finalists are the last children, and the best of those that stopped sooner.

    One walker follows `plan` (segments, size) to its end, so that a way through, once found, is never lost.
    """
    n_moves = budget // skill.hold
    n_left = -(-int(place.left[0]) // skill.hold)
    deepest = skill.aged(*TUNING.reach) / (1 - skill.discount)
    aspect = skill.aged(*TUNING.aspect)
    spread = TUNING.spread
    if skill.hazard > 0:
        aspect = TUNING.falling_aspect
        spread = skill.aged(*TUNING.falling_spread)
    n_walkers = context.settings.n_walkers
    depth = context.settings.step_epochs or int(min(deepest, np.sqrt(n_moves / aspect)))
    depth = max(1, min(depth, n_left, n_moves // (n_walkers or 1)))
    size = max(1, min(n_moves // depth, n_walkers or context.simulator.most_states // (depth * skill.hold)))
    # A young skill is impatient so that it learns. The real body must not pay for a dive.
    fade = skill.discount if skill.is_ready else context.settings.discount**skill.hold
    walkers = place
    totals = np.zeros(1)
    parents = np.zeros(1, np.int64)
    epochs = list[Epoch]()
    tips: list[tuple[float, int, int]] = []
    for epoch in range(depth):
        count = size // len(totals)
        weight = fade**epoch
        given = plan[epoch] if epoch < len(plan) else None
        children = skill.branch(context, walkers, count, spread, given)
        totals = totals.repeat(count)
        epochs.append(Epoch(children, parents.repeat(count)))
        # A young critic is not believed if it finds going on worse than an ending.
        loss = (
            TUNING.ending_penalty * max(0.0, skill.rate) * children.places.left / skill.hold * children.ended
        )
        worths = skill.worth(children.scores, children.ended, children.places.inputs) - loss
        is_over = children.places.left == 0
        values = totals + weight * np.where(is_over, children.scores, worths)
        order = np.argsort(-values)
        stops = children.ended | is_over | (epoch == depth - 1) | context.overdue
        tips += [(values[each], epoch, each) for each in order[stops[order]].tolist()]
        plan = plan[: epoch + 1] if stops[count - 1] else plan
        if given is not None and size >= 2 * TUNING.children:
            order = order[np.argsort(order != count - 1, kind="stable")]
        parents = order[~stops[order]][: max(1, size // TUNING.children)]
        if len(parents) == 0:
            break
        walkers = children.places.take(parents)
        totals = (totals + weight * children.scores)[parents]
    return _finalists(context, skill, root, epochs, sorted(tips, reverse=True)[:size])


def _finalists(
    context: Context, skill: Skill, root: Root, epochs: list[Epoch], tips: list[tuple[float, int, int]]
) -> Finalists:
    """`tips` are the value, the epoch and the child of each."""
    values, lasts, walkers = map(np.array, zip(*tips, strict=True))
    lineages = np.empty((len(epochs), len(tips)), np.int64)
    for epoch in reversed(range(len(epochs))):
        lineages[epoch] = walkers
        walkers = np.where(lasts >= epoch, epochs[epoch].parents.take(walkers, mode="clip"), walkers)

    def path(finalist: int) -> Path:
        moves = [(epochs[at].children, lineages[at, finalist]) for at in range(lasts[finalist] + 1)]
        rows = [each.rows[None, child].repeat(each.steps[child], axis=0) for each, child in moves]
        rewards = [each.rewards[: each.steps[child], child] for each, child in moves]
        return Path(np.concatenate(rows), np.concatenate(rewards), bool(moves[-1][0].ended[moves[-1][1]]))

    def expected(finalist: int) -> float:
        """The critic's value, taken as a steady rate, stands for the rest of the episode."""
        found = path(finalist)
        settings = context.settings
        _, epoch, child = tips[finalist]
        value = skill.critic(epochs[epoch].children.places.inputs[child, :, None]).item()
        left = 0 if found.ended or root.steps_left is None else root.steps_left - len(found.rewards)
        rest = Leaves(rates=settings.sign * value * (1 - skill.discount) / skill.hold, steps=left)
        beyond = settings.discount ** len(found.rewards) * SteadyReward(settings.discount)(rest)
        return float(settings.worth(found.rewards) + beyond)

    n_endings = sum(int(each.children.ended.sum()) for each in epochs)
    last = epochs[-1].children
    depth = (len(epochs) - 1) * skill.hold + int(last.steps.max())
    tree = _record(context, root, epochs) if context.settings.history else None
    coverage = Coverage(depth, n_endings, int((~last.ended).sum()), tree)
    ballot = Ballot(epochs[0].children.rows[lineages[0]], values)
    return Finalists(ballot, path, expected, coverage, source=sources.NETWORK)


def _record(context: Context, root: Root, epochs: list[Epoch]) -> Tree:
    tree = Tree(context.simulator, root)
    nodes = np.full(1, ROOT)
    time = 0
    for children, parents in epochs:
        if time:
            counts = np.bincount(parents, minlength=len(nodes))
            tree.copied[nodes], tree.replaced[nodes] = counts > 1, (counts == 0) & ~tree.ended[nodes]
        nodes = nodes[parents]
        for step, states in enumerate(children.track):
            moved = np.flatnonzero(step < children.steps)
            rewards = children.rewards[step, moved]
            ones = np.ones(len(moved), np.int64)
            nodes[moved] = tree._add(
                parents=nodes[moved],
                actions=children.rows[moved],
                rewards=rewards,
                states=states[moved],
                scores=scores_after(context.settings, tree.scores[nodes[moved]], time, rewards[None], ones),
                times=(time := time + 1),
                ended=children.ended[moved] & (step + 1 == children.steps[moved]),
            )
    return tree
