"""One swarm's search from one root, and what it puts to the vote."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from stepswarm.planner.settings import sources
from stepswarm.planner.settings.sizing import check_memory
from stepswarm.planner.simulation.compiled import as_compiled
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.checks import refuse_rewards
from stepswarm.planner.support.compiler import call_as
from stepswarm.planner.swarm.epoch import MOVING, NOT_FINITE, compiled_epochs, run_epochs
from stepswarm.planner.swarm.guide import Guide
from stepswarm.planner.swarm.history import Path, new_history
from stepswarm.planner.swarm.recorder import Recorder
from stepswarm.planner.swarm.records import (
    EPOCH,
    SPENT,
    new_archive,
    new_records,
    read_scoring,
    read_standings,
)
from stepswarm.planner.swarm.tree import Tree
from stepswarm.planner.swarm.values import has_terminal_value
from stepswarm.planner.swarm.walkers import CompiledWalkers, Walkers, compiled_walkers
from stepswarm.planner.vote.voting import Ballot


class Coverage(NamedTuple):
    """What a search covered. `Decision` explains it."""

    depth: int
    n_endings: int
    n_survivors: int
    tree: Tree | None = None

    @property
    def ended_share(self) -> float:
        return self.n_endings / max(1, self.n_endings + self.n_survivors)


class PartialPolicy(Protocol):
    """What a search would do later on, as far as it knows."""

    def __call__(self, times: Integers, keys: Integers | None) -> tuple[Floats, Flags]:
        """For walkers so far from the root, in those states: (walkers, width) actions, and which it knows."""


class OpenLoop(NamedTuple):
    """Takes `actions` (steps, width) in order."""

    actions: Floats

    def __call__(self, times: Integers, keys: Integers | None) -> tuple[Floats, Flags]:
        return self.actions.take(times, axis=0, mode="clip"), times < len(self.actions)


class Finalists(NamedTuple):
    """What a search puts to the vote, with a way to get the path behind each entry of the ballot.

    Attributes:
        expected: The return that a finalist's first action leads to, as far as the search has looked.
        starts: (features, walkers) where the search's first epoch led, if that was asked for.
        ends: (features, finalists) where each path stands, unless it has ended.
        errors: Computes (finalists,) the standard errors of the ballot's values, if they were measured.
        policy: From a search that has no paths.
        source: What proposed the paths.
        is_whole: Whether `expected` covers the whole episode; or None, if each path tells.
    """

    ballot: Ballot
    path: Callable[[int], Path]
    expected: Callable[[int], float]
    coverage: Coverage
    starts: Floats | None = None
    ends: Floats | None = None
    errors: Callable[[], Floats] | None = None
    policy: PartialPolicy | None = None
    source: str = sources.PLAN
    is_whole: bool | None = None

    @classmethod
    def of_path(cls, path: Path, expected: float, coverage: Coverage, source: str) -> "Finalists":
        """The result of a search whose only finalist is `path`, with the return `expected`."""
        ballot = Ballot(path.actions[:1], np.zeros(1))
        return cls(ballot, lambda _: path, lambda _: expected, coverage, source=source)

    @property
    def is_flat(self) -> bool:
        """Whether all paths score alike."""
        values = self.ballot.values
        return bool(values[values.argmin()] == values[values.argmax()])

    def best_path(self) -> Path:
        return self.path(int(self.ballot.values.argmax()))


class Search:
    """Runs the epochs of a swarm that `guide` steers, on the random streams and budget of its context."""

    def __init__(self, root: Root, guide: Guide) -> None:
        context = guide.context
        count = guide.n_walkers
        settings = context.settings
        width = context.codec.width
        context.check_mask(root)
        check_memory(context, root, count, guide.history_shape[1])
        self._guide = guide
        self._context = context
        rules = guide.horizon, guide.n_epochs, guide.shares_noise
        self._records = records = new_records(read_scoring(settings, guide.discount), *rules, count, width)
        self._archive = new_archive(settings.uses("archive"), count, width)
        self._recorder = Recorder(context, root, self._archive) if settings.history else None
        # A recorder's tree takes the place of the history.
        shape, sequences = ((0, 0), None) if settings.history else (guide.history_shape, guide.sequences)
        history = new_history(*shape, count, width, sequences)
        needs_python = settings.history or guide.core is None or has_terminal_value(context)
        compiled = None if needs_python else as_compiled(context.simulator)
        if compiled is not None and (compiled.gives_masks or root.mask is not None) and not guide.core_obeys:
            compiled = None
        self.walkers: Walkers | CompiledWalkers = (
            Walkers(context, root, records, history, self._recorder)
            if compiled is None
            else compiled_walkers(compiled, root, context, guide.stride, records, history)
        )

    @property
    def epoch(self) -> int:
        """Epochs run so far."""
        return int(self._records.counts[EPOCH])

    def step(self, *, leap: bool = False) -> bool:
        """Run one epoch; or with `leap`, all that can be run at once.

        Returns False, and does nothing, once epochs, budget, time or walkers have run out.
        """
        guide = self._guide
        context = self._context
        walkers = self.walkers
        epoch = self.epoch
        if epoch >= guide.n_epochs or (epoch > 0 and context.overdue):
            return False
        counts = self._records.counts
        spent = int(counts[SPENT])
        shared = (self._archive, guide.cloning)
        budget = spent + context.remaining
        if isinstance(walkers, CompiledWalkers):
            stop = guide.n_epochs if leap and context.settings.time_limit is None else epoch + 1
            kinds = walkers.address, type(guide.core)
            status: int = call_as(compiled_epochs, kinds, walkers, guide.core, *shared, stop, budget)
            context.spent += int(counts[SPENT]) - spent
            context.simulator.check_faults()
        else:
            status = run_epochs(walkers, guide, *shared, epoch + 1, budget)
        if status == NOT_FINITE:
            refuse_rewards(walkers.rewards)
        return status == MOVING

    def finish(self) -> None:
        while self.step(leap=True):
            pass

    @property
    def tree(self) -> Tree | None:
        """The search so far, if the setting `history` asks for it."""
        recorder = self._recorder
        if recorder is None:
            return None
        recorder.prune()
        archived, places, values, *_ = read_standings(self._records, self._archive, self.walkers.features)
        if len(places):
            tips = np.where(archived, recorder.archived, recorder.places)[places]
            recorder.tree.chosen = recorder.tree.lineage(int(tips[values.argmax()]))
        return recorder.tree

    def coverage(self) -> Coverage:
        _, _, depth, n_endings, n_survivors = self._records.counts.tolist()
        return Coverage(depth, n_endings, n_survivors, self.tree)

    def finalists(self, starts: Floats | None = None) -> Finalists:
        """One path for each walker's place: the walker's own, or a better one that finished there."""
        records = self._records
        archive = self._archive
        recorder = self._recorder
        context = self._context
        archived, places, values, first_actions, ends = read_standings(
            records, archive, self.walkers.features
        )
        coverage = self.coverage()
        history = self.walkers.history
        last_epoch = self.epoch - 1
        paths: dict[int, Path] = {}

        def path(finalist: int) -> Path:
            if finalist not in paths:
                paths[finalist] = trace(places[finalist])
            return paths[finalist]

        def trace(place: int) -> Path:
            if recorder is not None:
                tips = recorder.archived if archived[place] else recorder.places
                return recorder.tree.branch(int(tips[place]))
            if archived[place]:
                return history.path(archive.epochs[place], place)
            return history.path(last_epoch, records.parents[place])

        def expected(finalist: int) -> float:
            if context.simulator.estimates:
                return float(values[finalist] * records.scoring.sign)
            return float(context.settings.worth(path(finalist).rewards))

        return Finalists(Ballot(first_actions, values), path, expected, coverage, starts, ends)
