"""Putting a shield around the simulator, for the decisions of an episode in which many moves are fatal."""

from collections.abc import Iterator
from contextlib import contextmanager

from stepswarm.planner.limits.shield import Shielded, shield_for
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.simulator import Root


class Shielding:
    """That of one episode. Its trials multiply a decision's steps, so a budget of the user's rules it out."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._shield: Shielded | None = None
        self._is_due = context.settings.uses("shield") and context.settings.budget is None

    @contextmanager
    def applied(self, root: Root) -> Iterator[Root]:
        """Within the block, any fatal moves are masked. It gives `root` with its mask."""
        context = self._context
        own = context.simulator
        if self._is_due and root.steps_left != 0:
            self._is_due = False
            self._shield, n_trials = shield_for(own, root, context.settings.sign)
            context.extra += n_trials
        if self._shield is None or self._shield.inner is not own or root.mask is not None:
            yield root
            return
        context.simulator = self._shield
        context.extra += context.codec.n_choices
        try:
            yield self._shield.enter(root)
        finally:
            context.simulator = own
