"""A long search, in rounds that grow until nothing improves."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from stepswarm.planner.settings.context import Context
from stepswarm.planner.support.progress import progress_bar


@dataclass(frozen=True)
class RoundTuning:
    # The factor from one round's steps to the next's. The last round then has most of them.
    growth: int = 3
    # A smaller gain, as a share of the return, counts as none.
    least_gain: float = 0.001
    # Seconds before a progress bar appears.
    bar_delay: float = 2.0


TUNING = RoundTuning()


class Rounds:
    """Those of one search, which may go on over several decisions.

    Args:
        first_size: The steps of the first round.
        patience: Rounds with no gain, one after another, at which it stops.
    """

    def __init__(self, context: Context, first_size: int, patience: int) -> None:
        self._context = context
        self._size = first_size
        self._patience = patience
        self._n_failures = 0

    @property
    def is_settled(self) -> bool:
        return self._n_failures == self._patience

    def run(self, generation: Callable[[float], bool], gain: Callable[[], float], judging: int = 0) -> None:
        """Spend what is left of the budget, or stop before.

        Args:
            generation: Is told the share of its round that is over. It returns False if it cannot be
                afforded.
            gain: Closes a round, within `judging` steps. It gives the gain, as a share of the return.
        """
        context = self._context
        first = context.total
        with closing(progress_bar(None, context.budget, "step", leave=False, delay=TUNING.bar_delay)) as bar:
            is_last = False
            while not (self.is_settled or is_last or context.overdue):
                left = context.remaining - judging
                is_last = left < (1 + TUNING.growth) * self._size
                size = left if is_last else self._size
                with context.limited(size):
                    while not context.overdue and generation(1 - context.remaining / size):
                        bar.update(context.total - first - bar.n)
                self._n_failures = 0 if gain() > TUNING.least_gain else self._n_failures + 1
                self._size = TUNING.growth * size
