"""The sequence as a source: the whole episode is searched before the first action, if that beats plans."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from stepswarm.planner.plans.guide import PlanGuide
from stepswarm.planner.racing.offers import Offer
from stepswarm.planner.reserve import Reserve
from stepswarm.planner.rounds import Rounds
from stepswarm.planner.sequences.annealing import Annealer, overhead_nanoseconds
from stepswarm.planner.sequences.trial import best_constant, play_path, run_trial
from stepswarm.planner.settings import sizing, sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.search import Finalists, OpenLoop, Search

MOST_NUMBERS = 2**18  # In one sequence. Longer ones would get too few edits to matter.


@dataclass(frozen=True)
class SequenceTuning:
    # Episodes in the first round of annealing. A budget that cannot afford them leaves this source out.
    first_episodes: int = 4096
    # The share of the return that the first round must gain, since its trial undersells plans.
    least_lead: float = 0.01
    # Rounds with no gain at which annealing stops. One or two may fail by chance.
    patience: int = 3
    # Searches for each horizon, in the first trial of plans. A plan's later steps are the least searched.
    searches_a_horizon: int = 4
    # With fewer episodes left in the reserve, annealing could not change anything.
    fewest_episodes: int = 256


TUNING = SequenceTuning()


class SequenceSource:
    """Keeps one sequence to the episode's end. Once another search has proved as good, it offers nothing."""

    name = sources.SEQUENCE

    def __init__(self, context: Context, reserve: Reserve, menu: Floats | None) -> None:
        self._menu = menu
        self._context = context
        self._reserve = reserve
        self._path: Path | None = None
        self._rounds: Rounds | None = None
        self._is_out = False

    @property
    def is_in_use(self) -> bool:
        return self._path is not None

    def keep(self, path: Path) -> None:
        """Remember the rest of the path whose first action is about to be played."""
        if self._path is not None:
            self._path = Path(path.actions[1:], path.rewards[1:], path.ended)

    def offers(self, root: Root) -> list[Offer]:
        if self._is_out:
            return []
        if self._path is not None and not self._still_holds(root, self._path):
            self._reserve.renew()
            self._path = None
            self._rounds = None
        if self._rounds is None or not self._rounds.is_settled:
            self._improve(root)
        self._is_out = self._path is None
        if self._path is None:
            return []
        found = self._search_around(root, self._path.actions)
        return [Offer(self.name, sources.SEARCH, None, OpenLoop(found.best_path().actions), found)]

    def _still_holds(self, root: Root, path: Path) -> bool:
        """Whether `path` earns from `root` what it did, as it will unless another action was played."""
        context = self._context
        if not 0 < 2 * len(path.actions) <= context.remaining:
            return False
        again = play_path(context, root, path.actions)
        return len(again.rewards) == len(path.rewards) and np.allclose(again.rewards, path.rewards)

    def _improve(self, root: Root) -> None:
        context = self._context
        usual = context.remaining
        if self._path is None:
            self._path = self._first_path(root, usual)
        if self._path is None:
            return
        length = len(self._path.actions)
        self._rounds = self._rounds or Rounds(context, TUNING.first_episodes * length, TUNING.patience)
        with self._long_search(length):
            self._path = _annealed(context, root, self._path, self._rounds)

    def _long_search(self, length: int) -> AbstractContextManager[None]:
        return self._reserve.drawn(length, overhead_nanoseconds(self._context, length))

    def _first_path(self, root: Root, usual: int) -> Path | None:
        """One that leads what plans or the table would earn; or None, if a short annealing finds none.

        Those are first tried with few searches, and then, where that is cheap, with one at every step.
        """
        context = self._context
        length = self._reserve.episode_length(root, MOST_NUMBERS, TUNING.first_episodes)
        best = None
        for n_followed in (max(1, sizing.near_horizon(usual) // TUNING.searches_a_horizon), 1):
            with self._long_search(length or 1):
                if length is None or context.remaining < TUNING.first_episodes * length:
                    return best
                if best is not None and 4 * length * usual > context.remaining:
                    return best
                trial = run_trial(context, root, self._menu, length, usual, n_followed)
                if trial is None:
                    return None
                rival = trial.path
                # Edits change a sequence's length slowly, so they could not get from a short one to this.
                if best is None and self._menu is not None:
                    held = best_constant(context, root, self._menu, context.remaining // 4)
                    if held is not None and gain(context, held, rival) > TUNING.least_lead:
                        return held
                # Under masks, plans are slow and no better for being revised.
                if root.mask is not None and not trial.is_tabulated:
                    return rival
                length = len(rival.actions)
                start = rival if best is None or gain(context, rival, best) > 0 else best
                with context.limited(TUNING.first_episodes * length):
                    best = _annealed(context, root, start, Rounds(context, context.remaining, 1))
            # Plans refine real numbers more precisely than edits do.
            is_fair = n_followed == 1 and not context.codec.any_ordered
            if gain(context, best, rival) <= (0 if is_fair else TUNING.least_lead):
                return None
        return best

    def _search_around(self, root: Root, plan: Floats) -> Finalists:
        """A light swarm over the whole of `plan` (steps, width). One walker replays it."""
        context = self._context
        budget = max(int(sizing.TUNING.light_share * context.remaining), len(plan))
        n_walkers = min(context.settings.n_walkers or budget // len(plan), context.remaining // len(plan))
        stride = sizing.TUNING.stride if root.mask is None else 1
        search = Search(root, PlanGuide(context, n_walkers, len(plan), stride, plan, root.mask is not None))
        search.finish()
        found = search.finalists()
        values = found.ballot.values
        # A variation that has not finished by then has left some of its costs out.
        if len(plan) != root.steps_left:
            is_open = [not found.path(finalist).ended for finalist in range(len(values))]
            values[is_open] = values.min() - max(1, np.ptp(values))
        return found._replace(source=self.name)


def _annealed(context: Context, root: Root, start: Path, rounds: Rounds) -> Path:
    """The best path that `rounds` of annealing find from `start`."""
    best = start
    judging = 2 * len(start.actions)
    if context.remaining < TUNING.fewest_episodes * len(start.actions):
        return start
    annealer = Annealer(context, root, start.actions)

    def keep_if_better() -> float:
        nonlocal best
        found = play_path(context, root, annealer.plan[: context.remaining])
        share = gain(context, found, best) if len(found.actions) == len(annealer.plan) else 0.0
        best = found if share > 0 else best
        return share

    rounds.run(annealer.generation, keep_if_better, judging)
    return best


def gain(context: Context, new: Path, old: Path) -> float:
    """As a share of the larger return."""
    settings = context.settings
    after = float(settings.worth(new.rewards))
    before = float(settings.worth(old.rewards))
    return settings.sign * (after - before) / (max(abs(after), abs(before)) or 1)
