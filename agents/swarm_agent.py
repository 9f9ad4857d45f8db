"""`StepSwarm` behind the agent interface."""

import copy
import dataclasses
import math
import os
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np

from stepswarm.agents import knowledge
from stepswarm.agents.exporting import Exporter, measuring_steps
from stepswarm.agents.feedback_policy import FeedbackPolicy
from stepswarm.agents.performance import Performance
from stepswarm.agents.planning import CostLimit, PlanningAgent, Plant
from stepswarm.agents.rules.rule import MAX_OPERATIONS, Rule, feature_names
from stepswarm.agents.twin import Sync
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.advice import Function
from stepswarm.envs.simulators.base import Env, Info, Options, Resample, StaleRoot
from stepswarm.envs.simulators.copy.features import stack_features
from stepswarm.envs.simulators.start_pool import first_of, simulate_starts
from stepswarm.planner import Root, Settings, Simulator, StepSwarm
from stepswarm.planner.forecast.episodes import UNLIMITED
from stepswarm.planner.limits.wrappers import Wrapper
from stepswarm.planner.support.checks import check_flag, check_integer, check_real
from stepswarm.planner.support.errors import UserTypeError, UserValueError
from stepswarm.planner.support.progress import progress_bar

PREPARING_CHUNK = 2**17  # Steps between two looks at the clock and the progress bar, where steps are quick.
MEASURING_SHARE = 0.1  # Of the steps and seconds of `prepare`, for choosing and measuring the policy.
CALIBRATING_SHARE = 0.4  # The same under limits on costs.
EXACT_EPISODES = 16  # With no noise, enough to choose among the policies and to measure one.


class StepSwarmAgent(PlanningAgent):
    """Plans each action in a private simulator of `env`, which it never changes.

    Args:
        env: The env to play. Its state is read afresh at each `act`.
        seed: Makes the agent's choices repeatable.
        workers: Cores to use: processes for a copied env, and threads otherwise. It changes no result.
        model: (observations, actions) -> (next observations, rewards[, terminated[, costs]]), for a batch, in
            NumPy or PyTorch. The agent then plans from the observation, and never copies `env`.
        value: observation -> the return expected from there on. It is the search's terminal value.
        policy: observation -> action. The agent plays no worse than it, beyond sampling error. Both take one
            observation or a batch, and may be PyTorch modules. A Stable-Baselines3 model gives both.
        tensors: Call those three with PyTorch tensors. A `torch.nn.Module` always gets them.
        sees: "shown" plans on a belief about whatever has been drawn and not shown, and continues a recorded
            series from its past. "state" grants the planner the env's whole state.
        known: The names of attributes to grant, such as a tariff that is published in advance.
        resample: `(env, rng)` rewrites what is hidden in a private copy of the env, in place of our belief.
        tolerance: For an env that can be restored only nearly, the difference to accept in any number, both
            relative and absolute. The simulator then counts as approximate.
        simulator: "auto" compiles the env's step if it can, else steps a copy, and else steps forks of this
            process. "compiled", "copy" and "fork" force that choice. The copy runs in a child process;
            "unguarded" runs it in this one, for a debugger, where nothing stops its writes.
        constraints: SciPy's `LinearConstraint`, `NonlinearConstraint` or `Bounds` on an action's numbers, a
            list of them, or a function of the observation that returns those. No other action is tried.
        cost_limit: The most that an episode's `info["cost"]` may add up to, on average; or a dict of
            such limits, by keys of `info`.
        risk: The most that the chance may be of an episode with any cost, or with a bad ending.
        sync: `(env, obs)` sets `env` from a measurement. `env` is then a twin of the plant, and the
            agent's own: the agent resets it, and has it take each action that the plant takes.
        adapt: With `sync`: attributes of the twin, with their bounds, to fit to the plant while playing.
        load: A file that `save` wrote, to start from.
        **settings: Any of `Settings`: `budget`, `horizon`, `n_walkers`, `step_epochs`, and so on.
    """

    def __init__(
        self,
        env: Env,
        *,
        seed: int | None = None,
        workers: int | None = None,
        model: Function | None = None,
        value: Any = None,
        policy: Any = None,
        tensors: bool = False,
        sees: str = "shown",
        known: Collection[str] = (),
        resample: Resample | None = None,
        tolerance: float = 0.0,
        simulator: str = "auto",
        constraints: Any = None,
        cost_limit: CostLimit = None,
        risk: float | None = None,
        sync: Sync | None = None,
        adapt: Mapping[str, tuple[float, float]] | None = None,
        load: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        options = Options(sees, resample, tolerance, tensors, simulator, known=known)
        plant = Plant(constraints, cost_limit, risk, sync, adapt)
        self._prepared = knowledge.Knowledge({}, {})
        self._last_seen: tuple[Root, Any] | None = None
        super().__init__(
            env, Settings.from_keywords(settings), options, plant, seed, workers, model, value, policy
        )
        if load is not None:
            self._prepared = knowledge.load(load, env)
            try:
                self._swarm.restore(self._prepared.arrays)
            except (LookupError, TypeError, ValueError) as error:
                raise UserValueError(f"cannot load {load}: it is damaged ({error})") from None
            self.training_steps = self._prepared.steps

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._simulator.transient:
            self._swarm.start = self._swarm.opening = None

    def _make_planner(self, simulator: Simulator, seed: int | None) -> StepSwarm:
        self._swarm, self._last_seen = StepSwarm(simulator, self.settings, seed=seed), None
        if self._prepared.arrays and self._prepared.spaces == knowledge.describe_spaces(
            self.env.observation_space, self.env.action_space
        ):
            self._swarm.restore(self._prepared.arrays)
        return self._swarm

    def prepare(
        self,
        obs: Any = None,
        info: Info | None = None,
        *,
        steps: int | None = None,
        seconds: float | None = None,
        progress: bool = True,
    ) -> Performance | None:
        """Learn from the env's present state and simulated resets, for at most `steps` and `seconds`.

        Returns what the best policy so far earns alone; or None, if too little was left to measure that.
        Ctrl-C stops it, and keeps what it has. `obs` and `info` are as for `act`: a model, a twin, secrets
        and masks need them.
        """
        if steps is None and seconds is None:
            raise UserTypeError("prepare() needs steps or seconds")
        most = math.inf if steps is None else check_integer("steps", steps, minimum=1)
        allowed = math.inf if seconds is None else check_real("seconds", seconds, minimum=0)
        started = time.perf_counter()
        steps_before = self.training_steps
        share = CALIBRATING_SHARE if self._plant.limits_costs else MEASURING_SHARE
        performance = None
        with closing(progress_bar(progress, steps, "step")) as bar, suppress(KeyboardInterrupt):
            root = self._with_starts(self._start(obs, info, most, "prepare"))
            measuring = int(min(share * most, measuring_steps(self._limited, root)))
            deadline = started + (1 - share) * allowed
            self._train(root, info, steps_before + most - measuring, deadline, bar)
            # Only training shows whether a copy draws any noise. If not, one episode measures a policy.
            if not self._limited.random and self._limiter is None and root.steps_left and not root.starts:
                measuring = min(measuring, EXACT_EPISODES * root.steps_left)
                self._train(root, info, steps_before + most - measuring, deadline, bar)
            if self._swarm.shortlist.candidates() and measuring >= 16 * min(root.steps_left or 1, 64):
                exporter = self._exporter()
                choice = exporter.choose(True, measuring, share * allowed / 2)
                self.training_steps += exporter.sampler.spent
                bar.update(exporter.sampler.spent)
                performance = exporter.report(choice.episodes)._replace(is_improving=choice.is_improving)
                bar.set_postfix_str(str(performance))
        (self._limiter or self._swarm).reset()
        self.training_seconds += time.perf_counter() - started
        self._prepared = self._knowledge()._replace(performance=performance)
        self._last_seen = None
        return performance

    def _start(self, obs: Any, info: Info | None, most_steps: float, caller: str) -> Root:
        """The env's present state, as the start of an episode that is only simulated."""
        if obs is None and (self._model is not None or self._twin is not None or self._simulator.hidden):
            raise UserValueError(f"{caller}() needs obs, to know where to start")
        if self._twin is not None:
            self._twin.set(obs)
        root, spent = self._capture(obs, info, int(min(most_steps, self._simulator.default_budget)) // 4)
        self.training_steps += spent
        if root.steps_left == 0:
            raise UserValueError(f"the episode is over: call env.reset() before {caller}()")
        if self._limiter is not None:
            self._limiter.reset()
        self._last_seen = self._limited.enter(root), obs
        return root

    def _with_starts(self, root: Root) -> Root:
        """`root`, with any starts to train from. If their states have another shape, one replaces it."""
        assert self._last_seen is not None
        obs = self._last_seen[1]
        if (starts := simulate_starts(self._simulator, root, self._next_seed)) is not None:
            root = dataclasses.replace(root, starts=starts)
            if starts.states.shape[1:] != root.state.shape[1:]:
                root = first_of(starts, root)
                obs = root.observation
                self.last_decision = None
        self._last_seen = self._limited.enter(root), obs
        return root

    def _train(self, root: Root, info: Info | None, stop_at: float, deadline: float, bar: Any) -> None:
        """Until `training_steps` reaches `stop_at`, or the clock `deadline`."""
        swarm = self._swarm
        # Under chance, each chunk ends in a trial, which must be large enough to choose a leader.
        chunk = PREPARING_CHUNK // (1 if self._limited.is_quick else 8)

        def train(entered: Root, budget: int) -> int:
            swarm.train(entered, budget, deadline - time.perf_counter(), stop_at - self.training_steps)
            return swarm.spent

        while self.training_steps < stop_at and time.perf_counter() < deadline:
            assert self._last_seen is not None
            entered, obs = self._last_seen
            budget = int(min(chunk, stop_at - self.training_steps))
            try:
                more = self._limiter.train(root, train, budget) if self._limiter else train(entered, budget)
            except StaleRoot as stale:
                more = swarm.spent + stale.steps
                root = self._with_starts(self._simulator.capture(obs, info))
                swarm.reset()
            except KeyboardInterrupt:
                self.training_steps += swarm.spent
                raise
            self.training_steps += more
            bar.update(more)
            if more == 0 or 2 * more < budget < chunk:
                break

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store what has been prepared and learnt in play, as an `.npz` file for `load=`."""
        learnt = self._learnt()
        if self._swarm.start is not None:
            exporter = self._exporter()
            choice = exporter.choose(True)
            performance = exporter.report(choice.episodes)._replace(is_improving=choice.is_improving)
            learnt = self._knowledge()._replace(performance=performance)
        knowledge.save(path, learnt)

    def to_policy(
        self, obs: Any = None, info: Info | None = None, *, clock: bool = True, check: bool = True
    ) -> FeedbackPolicy:
        """The best of the learnt policies, alone: a function of what was shown, with `predict`.

        They are measured from simulated resets; or failing that, from where the last episode began.

        Args:
            obs, info: As for `act`, to have the env's present state stand for where that episode began.
            clock: Whether it may count the steps of an episode, where that earns more.
            check: Refuse a policy that is far below the planner's own play, or that breaks its limits.
        """
        check_flag("clock", clock)
        check_flag("check", check)
        learnt = self._exportable(obs, info, "to_policy")
        if self._swarm.start is None:
            feedback = self._swarm.shortlist.candidates()[0]
            performance = learnt.performance if clock or not feedback.has_clock else None
            feedback = feedback if clock else feedback.without_clock()
            if check and self._plant.limits_costs:
                raise UserValueError("to_policy() needs obs, to measure from there whether the limits hold")
        else:
            exporter = self._exporter()
            choice = exporter.choose(clock)
            feedback = choice.feedback
            performance = exporter.report(choice.episodes)._replace(is_improving=choice.is_improving)
            performance = exporter.checked(choice, performance) if check else performance
        space = self.env.observation_space
        return FeedbackPolicy(feedback, space, self._plant.constraints, performance, learnt.has_masks)

    def to_rule(
        self,
        obs: Any = None,
        info: Info | None = None,
        *,
        names: Sequence[str] | None = None,
        max_operations: int = 15,
        seconds: float = 20.0,
    ) -> Rule:
        """A policy that a person can read: short formulas that imitate the network, tuned on their returns.

        Args:
            obs, info: As for `to_policy`.
            names: One for each number of an observation, in the order of its space.
            max_operations: The most arithmetic operations in one formula.
            seconds: For the search for formulas. Tuning their constants takes about as long again.
        """
        from stepswarm.agents.rules.distilling import distil  # The program search is slow to import.

        columns = feature_names(self.env.observation_space, names)
        check_integer("max_operations", max_operations, minimum=1, maximum=MAX_OPERATIONS)
        check_real("seconds", seconds, minimum=1e-3)
        self._exportable(obs, info, "to_rule")
        if self._swarm.start is None:
            raise UserValueError("to_rule() needs obs, to know where to start")
        return distil(self._exporter(), self.env, self._plant.constraints, columns, max_operations, seconds)

    def _exportable(self, obs: Any, info: Info | None, caller: str) -> knowledge.Knowledge:
        """What has been learnt, if it can act alone. With `obs`, it is to be measured from there."""
        learnt = self._learnt()
        if not learnt.is_observed:
            raise UserValueError(
                "the policy was not learnt from this env's observations: the simulator leaves out wrappers "
                "that only change them, and reads an emulator's or a grid's own state. Take such wrappers off"
            )
        if obs is not None:
            root = self._start(obs, info, math.inf, caller)
            if self._limiter is not None:
                self._limiter.survey(root, self._simulator.default_budget)
            self._swarm.begin_at(self._limited.enter(root))
            learnt = learnt._replace(has_masks=learnt.has_masks or root.mask is not None)
        return learnt

    def _exporter(self) -> Exporter:
        allowance = UNLIMITED if self._limiter is None else self._limiter.whole_allowance
        assert self._swarm.start is not None
        start = self._swarm.start
        frozen = self._limited.frozen()
        inner: Any = frozen
        while isinstance(inner, Wrapper):
            inner = inner.inner
        # The seed gives other starts than those of training.
        if (starts := simulate_starts(inner, start[1], self._next_seed + 1)) is not None:
            start = frozen, frozen.enter(first_of(starts, start[1])).within(self.settings.horizon)
        return Exporter(self._swarm, start, self.settings, self._plant.limits, allowance, self._next_seed)

    def _learnt(self) -> knowledge.Knowledge:
        if not (learnt := self._knowledge()).arrays:
            raise UserValueError(
                "the agent has learnt no policy yet: call prepare(steps=...) with more steps first"
            )
        return learnt

    def _knowledge(self) -> knowledge.Knowledge:
        outlook = self.last_decision and self.last_decision.outlook
        seen = (outlook.root, outlook.root.observation) if outlook else self._last_seen
        is_observed = self._prepared.is_observed and (seen is None or self._is_observed(*seen))
        spaces = knowledge.describe_spaces(self.env.observation_space, self.env.action_space)
        start = self._swarm.start
        has_masks = self._prepared.has_masks or (start is not None and start[1].mask is not None)
        facts = self.training_steps, is_observed, self._prepared.performance, has_masks
        return knowledge.Knowledge(self._swarm.stored(), spaces, *facts)

    def _is_observed(self, root: Root, obs: Any) -> bool:
        """Whether the simulator's features are the player's observations."""
        features = self._swarm.features(root)
        if obs is not None and features.size and np.isfinite(features).all():
            shown = stack_features([obs])
            return shown.shape == features.shape and bool(
                np.isclose(shown, features, 1e-3, 1e-3).mean() > 0.9
            )
        whole, simulated = (read_stack(self.env, whole=each).simulated for each in (True, False))
        size = stack_features([copy.deepcopy(self.env.observation_space).sample()]).size
        return (self._options.observes or len(whole) == len(simulated)) and features.size in (0, size)
