"""What all the searches of one planner share."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from stepswarm.planner.sampling.samplers import AdaptiveSampler, CheckedSampler, Sampler, SpaceSampler
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.simulation.simulator import Outcome, Root, Simulator
from stepswarm.planner.support.arrays import Floats, Integers, States
from stepswarm.planner.support.checks import check_integer, check_seed
from stepswarm.planner.support.compiler import in_place
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.penalties import mark_forbidden
from stepswarm.planner.support.progress import WATCH

NO_LIMIT = 2**62


class Context:
    """A simulator, settings, the random streams, and the count of simulated steps.

    Attributes:
        rng: The planner's stream.
        noise: The simulator's stream.
        redraws: The planner's stream for replacing forbidden actions, which a compiled search never needs.
        span, centre: (2, width) the sampling range of actions, which the sampler draws from, and its middle.
        spent: Steps simulated since the budget was last set.
        extra: Steps simulated since then, `apart` from that budget.
        charges: Some of all those, by the source that took them.
        deadline: When searches must stop, on `time.perf_counter`.
    """

    def __init__(self, simulator: Simulator, settings: Settings, seed: int | None) -> None:
        self.simulator = simulator
        self.codec = simulator.codec
        self.settings = settings
        if isinstance(settings.sampler, AdaptiveSampler):
            settings.sampler.check(self.codec)
        own = settings.sampler
        self.span = self.codec.span
        self.centre = self.codec.centre
        self.sampler: Sampler = CheckedSampler(own, self.codec) if callable(own) else SpaceSampler(self.codec)
        # Spawned streams differ from `default_rng(seed)`, which an env reset with the same seed uses.
        streams = np.random.default_rng(check_seed(seed)).spawn(6)
        self.rng, self.noise, self.redraws = streams[:3]
        self._side_streams = streams[3:]
        self._branch_streams: list[list[np.random.Generator]] = []
        self.spent = self.extra = self.budget = 0
        self.charges: dict[str, int] = {}
        self.deadline = math.inf

    def set_budget(self, budget: int, spent: int = 0) -> None:
        self.budget = budget
        self.spent = check_integer("spent", spent, minimum=0, maximum=budget)
        self.extra = 0
        self.charges = {}
        self.deadline = time.perf_counter() + (self.settings.time_limit or math.inf)

    @contextmanager
    def charged_to(self, source: str) -> Iterator[None]:
        """Count the block's steps for `source`, except those that an inner block has counted."""
        before = self.total - sum(self.charges.values())
        yield
        if steps := self.total - sum(self.charges.values()) - before:
            self.charges[source] = self.charges.get(source, 0) + steps

    @contextmanager
    def limited(self, steps: int) -> Iterator[None]:
        """Within the block, at most `steps` remain."""
        whole = self.budget
        self.budget = min(self.budget, self.spent + steps)
        try:
            yield
        finally:
            self.budget = whole

    @contextmanager
    def apart(self, steps: int, *, is_extra: bool = False) -> Iterator[None]:
        """The block has a budget of `steps` of its own. It draws on the present one, unless it `is_extra`."""
        budget = self.budget
        spent = self.spent
        self.extra += spent
        self.budget = steps
        self.spent = 0
        try:
            yield
        finally:
            total = self.total
            self.budget = budget
            self.spent = spent if is_extra else spent + self.spent
            self.extra = total - self.spent

    def forgo(self, steps: int) -> None:
        """Give up some of the budget for work that simulates nothing. The `total` stays as it is."""
        steps = min(steps, self.remaining)
        self.spent += steps
        self.extra -= steps

    @contextmanager
    def on_side_streams(self) -> Iterator[None]:
        """The block has random streams of its own, so that a search which loses leaves the play as it was."""
        usual = self.rng, self.noise, self.redraws
        self.rng, self.noise, self.redraws = self._side_streams
        try:
            yield
        finally:
            self.rng, self.noise, self.redraws = usual

    @contextmanager
    def within(self, span: Floats) -> Iterator[None]:
        """Within the block, actions are drawn from `span`."""
        usual = self.span
        try:
            self.set_span(span)
            yield
        finally:
            self.set_span(usual)

    def set_span(self, span: Floats) -> None:
        if span is not self.span:
            self.span = span
            self.sampler = SpaceSampler(self.codec, span)
            self.centre = self.codec.centre if span is self.codec.span else self.codec.snap(span.mean(axis=0))

    def branches(self, budgets: list[int]) -> list["Context"]:
        """For each of `budgets`, a context with a budget and streams of its own."""
        # Spawning is slow, so the streams are kept.
        while len(self._branch_streams) < len(budgets):
            self._branch_streams.append(self.rng.spawn(3))
        branches = [copy.copy(self) for _ in budgets]
        for branch, budget, streams in zip(branches, budgets, self._branch_streams, strict=False):
            branch.budget = budget
            branch.spent = 0
            branch.rng, branch.noise, branch.redraws = streams
        return branches

    @property
    def overdue(self) -> bool:
        return time.perf_counter() > self.deadline

    @property
    def luck_matters(self) -> bool:
        return self.simulator.random and self.simulator.luck_matters

    @property
    def reevaluates(self) -> bool:
        """Whether a plan must be judged by the mean of several rollouts."""
        return self.luck_matters and self.settings.uses("reevaluation")

    @property
    def total(self) -> int:
        return self.spent + self.extra

    @property
    def remaining(self) -> int:
        return self.budget - self.spent

    def check_mask(self, root: Root) -> None:
        if root.mask is not None:
            if root.mask.shape != (self.codec.n_choices,):
                raise UserValueError(f"the root's mask must have shape ({self.codec.n_choices},)")
            if not self.codec.has_action(root.mask[None])[0]:
                raise UserValueError("action_mask allows no action in the current state")

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        """`Simulator.advance`, counted. Every simulated step of a planner passes through here.

        Where the simulator repairs `actions`, they are changed in place, so that plans hold what was taken.
        """
        started = time.perf_counter()
        outcome = self.simulator.advance(states, actions, lengths, noise)
        count = (len(states),)
        if not (
            outcome.rewards.shape == noise.shape
            and outcome.steps.shape == outcome.ended.shape == outcome.features.shape[:-1] == count
            and (outcome.keys is None or outcome.keys.shape == count)
            and (outcome.masks is None or outcome.masks.shape == (*count, self.codec.n_choices))
        ):
            raise UserValueError(
                f"the {self.simulator.name} simulator returned arrays whose shapes break `Outcome`"
            )
        if (taken := _count_steps(outcome.steps, lengths)) < 0:
            raise UserValueError(f"the {self.simulator.name} simulator must take from 1 to `lengths` steps")
        self.spent += taken
        self.extra += outcome.n_trials
        if (watch := WATCH.get()) is not None and not self.simulator.is_quick:
            usual = self.settings.budget or max(self.simulator.default_budget, self.settings.least_budget)
            watch.note(taken, time.perf_counter() - started, self.spent, self.budget, usual)
        if outcome.actions is not None:
            actions[:] = outcome.actions
        mark_forbidden(outcome.rewards, self.settings.sign)
        return outcome


@in_place
def _count_steps(steps: Integers, lengths: Integers) -> int:
    """The total of `steps`, or -1 if a walker took too many, or none when it was asked to move."""
    for walker in range(len(steps)):
        if not min(1, lengths[walker]) <= steps[walker] <= lengths[walker]:
            return -1
    return int(steps.sum())
