"""The swarm: walkers move, finished paths are banked, and the unfit become copies of the fit."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from stepswarm.planner.arrays import Flags, Floats, Integers, kernel
from stepswarm.planner.cloning import choose_sources, culled
from stepswarm.planner.context import Context
from stepswarm.planner.episode_guide import episode_guide
from stepswarm.planner.guide import Guide
from stepswarm.planner.history import Bank, History, Path
from stepswarm.planner.progress import progress_bar
from stepswarm.planner.recorder import Recorder
from stepswarm.planner.settings import Settings
from stepswarm.planner.simulator import Outcome, Root, Simulator, Stale
from stepswarm.planner.sizing import MAX_STATE_BYTES
from stepswarm.planner.tree import Tree
from stepswarm.planner.voting import Ballot
from stepswarm.planner.walkers import Walkers


class Survey(NamedTuple):
    """What a search covered. `Decision` explains the fields."""

    depth: int
    ended_share: float
    tree: Tree | None = None


class Finalists(NamedTuple):
    """What a search puts to the vote, with a way to get the path behind each entry of the ballot.

    Attributes:
        expected: The return that a finalist's first action is expected to lead to.
        starts: (walkers, features) where the search's first epoch led.
        ends: (finalists, features) where each path stands, unless it has ended.
    """

    ballot: Ballot
    path: Callable[[int], Path]
    expected: Callable[[int], float]
    survey: Survey
    starts: Floats | None = None
    ends: Floats | None = None

    @property
    def saw_ending(self) -> bool:
        return self.survey.ended_share > 0

    def best_path(self) -> Path:
        return self.path(int(self.ballot.values.argmax()))


class Swarm:
    """One long search to the end of the episode, run at once or an epoch at a time.

    It starts from `root`, or else from the present state of the simulator's env.

    Attributes:
        walkers: The walkers as they stand.
    """

    def __init__(
        self,
        simulator: Simulator,
        root: Root | None = None,
        settings: Settings | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        simulator, root = simulator.exact_twin(root or simulator.capture())
        context = Context(simulator, settings or Settings(), seed)
        if root.steps_left == 0:
            raise ValueError("the root's episode is over: it has no steps left")
        self._start(root, episode_guide(context, root))

    @classmethod
    def _guided(cls, root: Root, guide: Guide) -> Self:
        """A swarm within a planner's decision, on that planner's random streams and account."""
        swarm = cls.__new__(cls)
        swarm._start(root, guide)
        return swarm

    def _start(self, root: Root, guide: Guide) -> None:
        context = guide.context
        context.check_mask(root)
        if guide.n_walkers * root.state.nbytes > MAX_STATE_BYTES:
            raise ValueError(
                f"n_walkers={guide.n_walkers:,} states of {root.state.nbytes:,} bytes each would pass "
                f"the limit of {MAX_STATE_BYTES >> 30} GB"
            )
        self._guide, self._context, self._spent_before = guide, context, context.spent
        self._root, self._epoch = root, 0
        self._depth = self._n_endings = self._n_survivors = 0
        self._history = History()
        self._recorder = Recorder(context, root, guide.n_walkers) if context.settings.history else None
        self._first_features = self._last_features = np.zeros((guide.n_walkers, 0))
        self._bank = Bank(guide.n_walkers, context.codec.width)
        self.walkers = Walkers(root, guide.n_walkers, context.codec.width)

    @property
    def epoch(self) -> int:
        """Epochs run so far."""
        return self._epoch

    @property
    def simulated_steps(self) -> int:
        return self._context.spent - self._spent_before

    @property
    def tree(self) -> Tree | None:
        """The search so far, if the setting `history` asks for it."""
        recorder = self._recorder
        if recorder is None:
            return None
        recorder.prune()
        banked, places, values = self._standings()
        if len(places):
            tips = np.where(banked, recorder.banked, recorder.places)[places]
            recorder.tree.chosen = recorder.tree.lineage(int(tips[values.argmax()]))
        return recorder.tree

    def step(self) -> bool:
        """Run one epoch. Returns False, and does nothing, once epochs, budget, time or walkers run out."""
        guide, context, walkers, epoch = self._guide, self._context, self.walkers, self.epoch
        settings, recorder = context.settings, self._recorder
        if epoch >= guide.n_epochs or (epoch > 0 and context.overdue):
            return False

        actions, wanted = guide.propose(walkers)
        if walkers.masks is not None:
            actions = guide.obey(walkers.masks, actions[0])[None]
        lengths, total = _allot(
            wanted, len(actions), walkers.times, walkers.ended, guide.horizon, context.remaining
        )
        if total == 0:
            return False
        outcome = (recorder or context).advance(walkers.states, actions, lengths, guide.noise(len(actions)))
        walkers.absorb(actions, outcome, guide.horizon, settings)
        if context.simulator.estimates or context.simulator.step_seconds is not None:
            self._add_estimates(outcome, epoch + 1 == guide.n_epochs or context.remaining == 0)
        if recorder is None:
            self._history.append(walkers.parents, actions, outcome)
        self._epoch, self._depth = epoch + 1, max(self._depth, int(walkers.times.max()))
        self._n_endings += int(np.count_nonzero(outcome.ended))
        self._n_survivors = int(np.count_nonzero((outcome.steps > 0) & ~outcome.ended))
        self._last_features = outcome.features
        if epoch == 0:
            self._first_features = outcome.features
        if settings.uses("banking"):
            self._bank.deposit(walkers.ended, walkers.scores, walkers.first_actions, epoch)
            if recorder is not None:
                np.copyto(recorder.banked, recorder.places, where=self._bank.epochs == epoch)

        merits = guide.review(walkers, outcome)
        if settings.uses("cloning"):
            draws = context.rng.random((3, guide.n_walkers))
            standardize = settings.uses("standardizing")
            dropped = culled(merits, walkers.ended) if settings.cull else walkers.ended
            sources = choose_sources(
                merits, outcome.features, dropped, guide.edges, guide.exponents, standardize, draws
            )
        else:
            sources = np.arange(guide.n_walkers)
        guide.recall(walkers, sources)
        walkers.clone(sources)
        if recorder is not None:
            recorder.clone(sources)
        return True

    def _add_estimates(self, outcome: Outcome, is_last: bool) -> None:
        """Credit what lies beyond to each walker that the search stops, while its episode goes on."""
        walkers, settings = self.walkers, self._context.settings
        stopped = (walkers.ended | is_last) & ~outcome.ended & (outcome.steps > 0)
        stopped &= walkers.times != self._root.steps_left
        if stopped.any() and not self._context.simulator.estimates:
            # A jointed body that is still up can be expected to earn as much again.
            walkers.scores[stopped] += max(0, walkers.scores[stopped].mean())
        elif stopped.any():
            weights = settings.discount ** walkers.times[stopped] * (-1 if settings.minimize else 1)
            walkers.scores[stopped] += weights * self._context.simulator.estimate(walkers.states[stopped])

    def run(self, *, show_pbar: bool = False) -> Path:
        """Run the remaining epochs, and return the best path."""
        context = self._context
        with progress_bar(show_pbar, context.budget, "step") as bar:
            while self._step_or_restart():
                bar.update(context.spent - bar.n)
            bar.total = context.spent
        return self.best_path()

    def _step_or_restart(self) -> bool:
        context = self._context
        try:
            return self.step()
        except Stale as stale:
            context.spent += stale.steps
            root = context.simulator.renew(self._root)
            self._start(root, episode_guide(context, root, spent=context.spent))
            self._spent_before = 0
            return True

    def best_path(self) -> Path:
        """The highest-scoring path so far, finished or not."""
        if self.epoch == 0:
            raise RuntimeError("the swarm has no path yet: call step() or run() first")
        return self._finalists().best_path()

    def _standings(self) -> tuple[Flags, Integers, Floats]:
        """Which places hold a banked path that beats their walker; those with any path; and its score."""
        walkers, bank = self.walkers, self._bank
        banked = bank.scores > walkers.scores
        # A walker that the budget never let move carries no action.
        places = np.flatnonzero(banked | (walkers.times > 0))
        return banked, places, np.maximum(bank.scores, walkers.scores)[places]

    def _survey(self) -> Survey:
        return Survey(
            self._depth, float(self._n_endings / max(1, self._n_endings + self._n_survivors)), self.tree
        )

    def _finalists(self) -> Finalists:
        """One path for each walker's place: the walker's own, or a better one that finished there."""
        walkers, bank, recorder, survey = self.walkers, self._bank, self._recorder, self._survey()
        banked, places, values = self._standings()
        ballot = Ballot(np.where(banked[:, None], bank.first_actions, walkers.first_actions)[places], values)

        def path(finalist: int) -> Path:
            place = places[finalist]
            if recorder is not None:
                return recorder.tree.branch(
                    int((recorder.banked if banked[place] else recorder.places)[place])
                )
            if banked[place]:
                return self._history.path(bank.epochs[place], place)
            return self._history.path(self.epoch - 1, walkers.parents[place])

        def expected(finalist: int) -> float:
            if self._context.simulator.estimates:
                return float(-values[finalist] if self._context.settings.minimize else values[finalist])
            return self._context.worth(path(finalist).rewards)

        ends = self._last_features[walkers.parents[places]]
        return Finalists(ballot, path, expected, survey, self._first_features, ends)


@kernel
def _allot(
    wanted: Integers, most: int, times: Integers, ended: Flags, horizon: int, budget: int
) -> tuple[Integers, int]:
    """The steps that each walker may take, within the horizon and the budget, and their total."""
    lengths, total = np.zeros(len(wanted), dtype=np.int64), 0
    for walker in range(len(wanted)):
        if not ended[walker]:
            lengths[walker] = min(wanted[walker], most, horizon - times[walker], budget - total)
            total += lengths[walker]
    return lengths, total
