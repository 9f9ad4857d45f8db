"""The walker that a planner drives when it runs on its own, in the real env's place."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stepswarm.planner.decision import Decision
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Root, Stale
from stepswarm.planner.support.arrays import Floats, States
from stepswarm.planner.support.checks import check_flag, check_integer, check_real
from stepswarm.planner.support.errors import UserTypeError
from stepswarm.planner.support.progress import progress_bar
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.tree import Tree


@dataclass(frozen=True, eq=False)
class RootWalker:
    """Where a run stands. Give it to `run` to go on from there.

    Attributes:
        root: Its state, as a search takes it.
        observation: What the env would show.
        score: The sum of its rewards, undiscounted; or without `accumulate_rewards`, the last one.
        time: The steps that it has taken.
        id: How many moves it has made. A move of `StepToBest` is many steps.
        ended: Whether the episode has ended, other than by its time limit.
    """

    root: Root = field(repr=False)
    observation: Any = None
    score: float = 0.0
    time: int = 0
    id: int = 0
    ended: bool = False

    @property
    def state(self) -> States:
        """(1, ...) in the simulator's format."""
        return self.root.state


@dataclass(frozen=True, eq=False)
class Run:
    """What a planner did on its own.

    Attributes:
        path: The steps of this run.
        root_walker: Where they led.
        epochs: How many searches it made.
        simulated_steps: All of them, the root walker's included.
        stopped_by: "ending", "time_limit" (the episode's), "reward_limit", "max_epochs" or "callback".
        tree: The path with the searches that branch off it, if the setting `history` asks for it.
    """

    path: Path = field(repr=False)
    root_walker: RootWalker
    epochs: int
    simulated_steps: int
    stopped_by: str
    tree: Tree | None = field(repr=False)


Callback = Callable[[RootWalker, Decision], object]
Chooser = Callable[[Root], tuple[Decision, Floats]]  # Also gives the actions (steps, width) to move by.


class Drive:
    """Moves a root walker by a planner's choices.

    Its steps draw on a stream of their own, as a real env's would, so no search can foresee them.
    """

    def __init__(
        self,
        context: Context,
        start: RootWalker,
        choose: Chooser,
        forget: Callable[[], None],
        only_improving: bool,
    ) -> None:
        self._context = context
        self._choose = choose
        self._only_improving = only_improving
        self._forget = forget
        self._start = self._walker = start
        self._chance = context.noise.spawn(1)[0]
        self._moves: list[tuple[Floats, Floats]] = []
        self._rewards: list[float] = []
        self._simulated_steps = 0
        self._tree = Tree(context.simulator, start.root) if context.settings.history else None

    def run(
        self,
        max_epochs: int | None,
        reward_limit: float | None,
        show_pbar: bool,
        report_interval: int,
        callback: Callback | None,
    ) -> Run:
        steps_left = self._start.root.steps_left
        epochs = 0
        if max_epochs is None:
            max_epochs = SIZING.endless_steps if steps_left is None else steps_left
        max_epochs = check_integer("max_epochs", max_epochs, minimum=0)
        limit = None if reward_limit is None else check_real("reward_limit", reward_limit)
        check_integer("report_interval", report_interval, minimum=1)
        if callback is not None and not callable(callback):
            raise UserTypeError(f"callback must be a function (root_walker, decision), not {callback!r}")

        total = min(max_epochs, steps_left or NO_LIMIT)
        with progress_bar(check_flag("show_pbar", show_pbar), total, "epoch") as bar:
            reason = self._reason_to_stop(limit)
            while reason is None and epochs < max_epochs:
                decision = self._epoch()
                epochs = epochs + 1
                asked = callback is not None and callback(self._walker, decision)
                reason = self._reason_to_stop(limit)
                if reason is None and isinstance(asked, (bool, np.bool_)) and asked:
                    reason = "callback"
                if epochs % report_interval == 0 or reason or epochs == max_epochs:
                    # An early stop completes the bar: Jupyter would paint it as a failure.
                    bar.total = epochs if reason else total
                    bar.set_postfix(score=f"{self._walker.score:.6g}", time=self._walker.time, refresh=False)
                    bar.update(epochs - bar.n)

        actions = np.vstack([np.zeros((0, self._context.codec.width)), *(move[0] for move in self._moves)])
        path = Path(actions, np.array(self._rewards), self._walker.ended)
        return Run(path, self._walker, epochs, self._simulated_steps, reason or "max_epochs", self._tree)

    def _reason_to_stop(self, limit: float | None) -> str | None:
        walker = self._walker
        if walker.ended or walker.root.steps_left == 0:
            return "ending" if walker.ended else "time_limit"
        # Before its first step a walker has no score to speak of.
        reached = limit is not None and walker.time > 0 and self._gain(limit, walker.score) >= 0
        return "reward_limit" if reached else None

    def _gain(self, before: float, after: float) -> float:
        return before - after if self._context.settings.minimize else after - before

    def _epoch(self) -> Decision:
        context = self._context
        stale = False
        while True:
            try:
                if stale:
                    self._retrace()
                try:
                    decision, actions = self._choose(self._walker.root)
                finally:
                    self._simulated_steps += context.spent
                self._move(actions, self._chance.random(len(actions)), decision.tree)
            except Stale as error:
                self._simulated_steps += error.steps
                stale = True
            else:
                return decision

    def _move(self, actions: Floats, noise: Floats, search: Tree | None) -> None:
        before = self._walker
        settings = self._context.settings
        steps = self._walk(before, actions, noise)
        scored = settings.accumulate_rewards or before.time > 0
        if self._only_improving and scored and self._gain(before.score, steps[-1][0].score) <= 0:
            steps = []
        if self._tree is not None:
            self._record(self._tree, search, actions, steps)
        if steps:
            self._walker = steps[-1][0]
            self._moves.append((actions[: len(steps)], noise))
            self._rewards += [reward for _, reward in steps]

    def _walk(self, start: RootWalker, actions: Floats, noise: Floats) -> list[tuple[RootWalker, float]]:
        """The walker and its reward after each of `actions`, up to an ending or a forbidden action."""
        context = self._context
        walker = start
        steps: list[tuple[RootWalker, float]] = []
        for action, draw in zip(actions, noise, strict=False):
            root = walker.root
            if steps and root.mask is not None and not root.mask[context.codec.mask_entries(action)].all():
                break
            one_step = action[None, None], np.ones(1, np.int64), np.full((1, 1), draw)
            outcome = context.advance(root.state, *one_step)
            self._simulated_steps += 1
            reward = check_real("a simulated step's reward", outcome.rewards.item())
            observation = context.simulator.observe(outcome.states)[0]
            ended = bool(outcome.ended[0])
            steps_left = None if root.steps_left is None else root.steps_left - 1
            mask = None if outcome.masks is None else outcome.masks[0]
            key = None if outcome.keys is None or root.key is None else int(outcome.keys[0])
            root = Root(outcome.states, steps_left, (root.elapsed or 0) + 1, mask, key, observation)
            score = walker.score * context.settings.accumulate_rewards + reward
            walker = RootWalker(root, observation, score, walker.time + 1, start.id + 1, ended)
            steps.append((walker, reward))
            if walker.ended or root.steps_left == 0:
                break
        return steps

    def _retrace(self) -> None:
        """Walk the path again, from a start that the simulator has corrected."""
        start = self._start
        self._forget()
        walker = replace(start, root=self._context.simulator.renew(start.root))
        self._walker = walker
        moves = self._moves
        self._moves = []
        self._rewards = []
        self._tree = None if self._tree is None else Tree(self._context.simulator, walker.root)
        for actions, noise in moves:
            if not self._walker.ended:
                self._move(actions, noise, None)

    def _record(
        self, tree: Tree, search: Tree | None, actions: Floats, steps: list[tuple[RootWalker, float]]
    ) -> None:
        settings = self._context.settings
        if settings.history == "pruned":
            tree._prune(tree.chosen[-1:])
        if search is not None:
            tree._graft(int(tree.chosen[-1]), search)
        for action, (walker, reward) in zip(actions, steps, strict=False):
            node = tree._add(
                parents=tree.chosen[-1:],
                actions=action,
                rewards=reward,
                states=walker.state,
                scores=self._gain(self._start.score * settings.accumulate_rewards, walker.score),
                times=walker.time - self._start.time,
                ended=walker.ended,
            )
            tree.chosen = np.append(tree.chosen, node)
