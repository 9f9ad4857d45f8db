"""What all agents that plan have in common: a private simulator, checked, and a budget."""

import copy
import dataclasses
import math
import sys
import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stepswarm.agents.advice import read_advice
from stepswarm.agents.base import Agent
from stepswarm.agents.twin import Sync, Twin
from stepswarm.envs.inspection.conventions import COST, MASK, read_costs, read_mask
from stepswarm.envs.inspection.observations import fill_missing, has_missing
from stepswarm.envs.inspection.wrappers import read_stack, sampling_space
from stepswarm.envs.simulators.advice import Adviser, Function
from stepswarm.envs.simulators.base import (
    OBSERVATIONS,
    PRESENT_STATE,
    Env,
    Info,
    NotCopyable,
    Options,
    StaleRoot,
)
from stepswarm.envs.simulators.choice import build_simulator, fit_options, simulator_class
from stepswarm.envs.simulators.compiled.simulator import CompilingSimulator
from stepswarm.envs.simulators.copy.features import stack_features
from stepswarm.envs.simulators.guard import Guard, WrongSimulator
from stepswarm.envs.simulators.model import ModelSimulator
from stepswarm.planner import Plan, Root, Settings, Simulator
from stepswarm.planner.cost_limits import CostLimiter, Planner
from stepswarm.planner.decision import TUNING as DECISIONS
from stepswarm.planner.decision import Outlook
from stepswarm.planner.forecast.plan import Limits
from stepswarm.planner.limits.constraints import Constraints
from stepswarm.planner.limits.wrappers import Constrained, Priced
from stepswarm.planner.settings.sizing import decision_budget
from stepswarm.planner.support.checks import check_integer, check_real, check_seed
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.progress import Watch
from stepswarm.planner.toolkit import Intention

MAX_WORKERS, MAX_SCENARIOS, MAX_EVALUATED = 256, 10**5, 10**5
MOST_NAMED = 6  # Hidden attributes in the line that announces them.
PREDICTIONS = 16  # Of the next observation, under chance.
MAX_COSTS = 64
CostLimit = float | Mapping[str, float] | None


@dataclasses.dataclass(frozen=True)
class Plant:
    """What a user has said about the real system: its limits, and how a twin follows it."""

    constraints: Any = None
    cost_limit: CostLimit = None
    risk: float | None = None
    sync: Sync | None = None
    adapt: Mapping[str, tuple[float, float]] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.cost_limit, Mapping):
            limits = dict(self.cost_limit)
            if not (0 < len(limits) <= MAX_COSTS and all(isinstance(name, str) for name in limits)):
                raise UserValueError(f"cost_limit must map 1 to {MAX_COSTS} keys of info to their limits")
            for name, limit in limits.items():
                check_real(f"cost_limit[{name!r}]", limit, minimum=0)
            object.__setattr__(self, "cost_limit", limits)
        elif self.cost_limit is not None:
            check_real("cost_limit", self.cost_limit, minimum=0)
        if self.risk is not None:
            check_real("risk", self.risk, minimum=0, maximum=1)
        if self.adapt is not None and self.sync is None:
            raise UserValueError(
                "adapt changes the env that is planned on, so that must be a twin: give sync too"
            )

    @property
    def limits_costs(self) -> bool:
        return self.cost_limit is not None or self.risk is not None

    @property
    def cost_names(self) -> tuple[str, ...]:
        return tuple(self.cost_limit) if isinstance(self.cost_limit, Mapping) else (COST,)

    @property
    def limits(self) -> Limits:
        cost = dict(self.cost_limit) if isinstance(self.cost_limit, Mapping) else self.cost_limit
        return Limits(cost=cost, risk=self.risk)


class PlanningAgent(Agent):
    """Gives a planner the env's present state at each `act`. `StepSwarmAgent` explains the arguments."""

    def __init__(
        self,
        env: Env,
        settings: Settings,
        options: Options,
        plant: Plant,
        seed: int | None,
        workers: int | None,
        model: Function | None,
        value: Any = None,
        policy: Any = None,
    ) -> None:
        super().__init__(env)
        if model is not None and (
            options.resample is not None or options.known or options.tolerance or options.simulator != "auto"
        ):
            raise UserValueError(
                "simulator, known, resample and tolerance need a copy of the env: with a model there is none"
            )
        if workers is not None:
            check_integer("workers", workers, minimum=1, maximum=MAX_WORKERS)
        policy, value = read_advice(policy, value, env)
        if model is not None and plant.sync is not None:
            raise UserValueError(
                "sync is for a twin of the plant: a model plans from the observation as it is"
            )
        observes = any(each is not None for each in (policy, value, plant.sync)) or callable(
            plant.constraints
        )
        keeps_history = settings.history is not None
        options = dataclasses.replace(
            options,
            observes=observes,
            horizon=settings.horizon,
            keeps_history=keeps_history,
            is_twin=plant.sync is not None,
            costs=plant.cost_names,
        )
        options, self._is_fast = fit_options(env, options) if model is None else (options, False)
        self._plant, self._twin = (
            plant,
            None if plant.sync is None else Twin(env, plant.sync, plant.adapt, options.is_isolated),
        )
        self.settings, self._options, self._workers = settings, options, workers
        self._guard = Guard()
        self._announced: set[str] = set()
        self._model, self._advice, self._watch = model, (policy, value), Watch()
        self._build(seed)
        if self._twin is not None:
            self._twin.reset(self._next_seed)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A duplicate keeps its learning and belief, but no states that were in a child or on a device."""
        vars(self).update(state)
        if self._simulator.transient:
            self._guard = Guard()
            self._planner.reset()

    @property
    def exact(self) -> bool:
        """False if the simulator only approximates the env."""
        return self._simulator.exact

    @abstractmethod
    def _make_planner(self, simulator: Simulator, seed: int | None) -> Planner: ...

    def _build(self, seed: int | None) -> None:
        self._next_seed = int(np.random.SeedSequence(check_seed(seed)).generate_state(1)[0])
        self._simulator = (
            build_simulator(self.env, self._options, fast=self._is_fast)
            if self._model is None
            else ModelSimulator(self.env, self._model, self._options.tensors)
        )
        if self._model is not None:
            self._simulator.configure(self._options)
        (policy, value), space = self._advice, self.env.observation_space
        how = self._options.tensors, self._model is not None
        self._simulator.take_advice(
            None if policy is None else Adviser(policy, space, self._simulator.codec, *how),
            None if value is None else Adviser(value, space, None, *how),
        )
        self._note_sees()
        if self._workers is not None:
            self._simulator.use_workers(self._workers)
        self._limit(seed)

    def _note_sees(self) -> None:
        is_blind = self._twin is not None and self._simulator.sees == PRESENT_STATE
        self.sees = OBSERVATIONS if is_blind else self._simulator.sees

    def _announce(self) -> None:
        """Say once what is treated as unknown, and how to grant it; and what could not be hidden."""
        self._note_sees()
        for name in sorted(set(self._simulator.read_constructors) - self._announced):
            self._announced.add(name)
            print(
                f"stepswarm: {name}() could not be run again with the same arguments, or draws a large "
                "table, so the planner reads whatever it drew at random. To hide that, draw it in reset().",
                file=sys.stderr,
            )
        names = [name for name in self._simulator.hidden if name not in self._announced]
        self._announced.update(names)
        if names and self._simulator.marginals is not None and self._options.resample is None:
            listed = ", ".join(names[:MOST_NAMED]) + f" and {len(names) - MOST_NAMED} more" * (
                len(names) > MOST_NAMED
            )
            attribute = names[0].partition("[")[0].rpartition(".")[2]
            print(
                f"stepswarm: the env has not shown {listed}, so the planner treats that as unknown. "
                f'known=("{attribute}",) grants an attribute, and sees="state" all.',
                file=sys.stderr,
            )

    def _limit(self, seed: int | None) -> None:
        """Make the planner, on the simulator as it is within the plant's limits."""
        plant, sign = self._plant, self.settings.sign
        limited: Simulator = self._simulator
        if plant.constraints is not None:
            limited.codec.constraints = constraints = Constraints(plant.constraints, limited.codec)
            limited = Constrained(limited, constraints, sign)
        self._limited = limited = (
            Priced(limited, sign, len(plant.cost_names)) if plant.limits_costs else limited
        )
        self._planner, self._limiter = self._make_planner(limited, seed), None
        if isinstance(limited, Priced):
            self._limiter = CostLimiter(self._planner, limited, self.settings, plant.limits, seed)

    def act(self, obs: Any, info: Info | None = None, *, played: Any = None) -> Any:
        """`played` is the action that the env or the plant last took, if that was not the one advised."""
        if played is not None:
            self._simulator.note_played(played)
        if self._limited.is_quick or self.settings.time_limit is not None:
            return self._act(obs, info, played)
        with self._watch.decision():
            return self._act(obs, info, played)

    def _act(self, obs: Any, info: Info | None, played: Any) -> Any:
        if self._twin is None and self._model is None:
            return self._decide(obs, info, 0, {})
        obs, spent, facts = self._measure(obs, played)
        try:
            return self._decide(obs, info, spent, facts)
        except ValueError as error:
            if not has_missing(obs):
                raise
            raise UserValueError(
                f"the observation {obs!r:.200} has a missing measurement (NaN), and no prediction can stand "
                "in for it, as at an episode's first step. Give an estimate in its place."
            ) from error

    def _decide(self, obs: Any, info: Info | None, spent: int, facts: dict[str, Any]) -> Any:
        if self._is_outdated():
            self._rebuild(self._next_seed)
        budget = decision_budget(self.settings, self._limited)
        allowance = max(0, min(budget // 4, budget - self.settings.least_budget) - spent)
        root, more = self._capture(obs, info, allowance)
        uncharged = 0
        if self._simulator.marginals is not None or self._simulator.read_constructors:
            self._announce()
        if self._simulator.marginals is not None:
            facts = facts | {"belief": self._simulator.marginals}
            # What the checks took may depend on what is hidden, so the search gets the same whatever it was.
            uncharged, more = more - allowance, allowance
        simulator, limiter, spent = self._simulator, self._limiter, spent + more
        planner: Planner = limiter or self._planner
        if limiter is not None:
            self._inform(limiter, info, facts.get("parameters"))
        while True:
            entered = root if limiter else self._limited.enter(root)
            budget = decision_budget(self.settings, self._limited)
            # Checks that cannot be cut short may overrun a small budget, but they never leave no search.
            excess = max(0, spent - (budget - min(budget, max(budget // 4, self.settings.least_budget))))
            try:
                decision = planner.decide(entered, spent=spent - excess)
                break
            except StaleRoot as stale:
                spent = planner.spent + excess + stale.steps
                self._planner.reset()
                if limiter is not None:
                    limiter.note_change()
                root = simulator.capture(obs, info)
        if excess or facts:
            decision = dataclasses.replace(
                decision, simulated_steps=decision.simulated_steps + excess + uncharged, **facts
            )
        if limiter is not None and self._plant.cost_limit is not None and not limiter.has_seen_costs:
            entries = " or ".join(f'info["{name}"]' for name in self._plant.cost_names)
            warnings.warn(
                f"cost_limit was given, but no simulated step has reported an {entries}", stacklevel=4
            )
        self.last_decision = decision
        simulator.advised(decision.action)
        self._guard.advised(simulator, root, decision.action)
        # An env may change the action that it is given.
        return decision.action if type(decision.action) is int else copy.deepcopy(decision.action)

    def _inform(self, limiter: CostLimiter, info: Info | None, parameters: dict[str, float] | None) -> None:
        """Tell `limiter` what the last step has cost, and whether the twin has been fitted anew."""
        costs = read_costs(info, self._plant.cost_names)
        if costs is not None and math.isfinite(sum(costs)):
            limiter.note_costs(costs)
        if self.last_decision is not None and parameters != self.last_decision.parameters:
            limiter.note_change()

    def _measure(self, obs: Any, played: Any) -> tuple[Any, int, dict[str, Any]]:
        """Compare `obs` with its prediction, and set any twin.

        Returns `obs` with the prediction in place of each NaN, the steps simulated, and facts to report.
        """
        last, twin = self.last_decision, self._twin
        action = None if last is None else last.action if played is None else played
        budget = decision_budget(self.settings, self._limited)
        spare = min(budget // 8, budget - self.settings.least_budget)
        predicted, spent = None, 0
        if last is not None and last.outlook is not None and (count := min(PREDICTIONS, spare)):
            plan = self._what_if(last.outlook, [action]).plan(count)
            predicted, spent = (plan.observations or [None])[0], plan.simulated_steps
        error = None if predicted is None else _prediction_error(predicted, obs)
        filled = obs if predicted is None else fill_missing(obs, predicted)
        if twin is None:
            return filled, spent, {"prediction_error": error}
        is_wrong = error is None or not error <= 1e-6 * abs(stack_features([filled])).max(initial=0)
        spent += twin.follow(action, obs, filled, spare - spent, is_wrong)
        return filled, spent, {"prediction_error": error, "parameters": twin.fit and dict(twin.fit.values)}

    def evaluate(
        self,
        actions: Sequence[Any],
        obs: Any = None,
        info: Info | None = None,
        *,
        scenarios: int = DECISIONS.plan_scenarios,
    ) -> Plan:
        """What would follow if `actions` were played, as they are. It changes no later decision.

        They start from the env's present state, which shows `obs` and `info`. With `sync`, or with a `model`
        and no `obs`, they start where the last decision did.
        """
        check_integer("scenarios", scenarios, minimum=1, maximum=MAX_SCENARIOS)
        outlook = None if self.last_decision is None else self.last_decision.outlook
        if self._twin is not None and (outlook is None or obs is not None):
            raise UserValueError(
                "with sync, evaluate() starts where the last decision did: call act() first, and give no obs"
            )
        elapsed = read_stack(self.env).elapsed
        is_unknown = self._twin is not None or (obs is None and self._model is not None)
        if obs is None and self._simulator.hidden and not is_unknown:
            is_unknown = outlook is not None and elapsed is not None and elapsed == outlook.root.elapsed
            if not is_unknown:
                raise UserValueError(
                    "the env has secrets, so evaluate() needs obs, to know what has been shown"
                )
        if outlook is not None and is_unknown:
            return self._what_if(outlook, actions).plan(scenarios)
        if self._is_outdated():
            self._rebuild(self._next_seed)
        while True:
            self._simulator.root_observation = obs
            root = self._simulator.capture(obs, info).within(self.settings.horizon)
            simulator = self._limited.unconstrained().frozen()
            present = Outlook(
                simulator,
                simulator.enter(root),
                Intention(None, 0),
                outlook.limits if outlook else self._plant.limits,
            )
            try:
                return self._what_if(present, actions).plan(scenarios)
            except StaleRoot:
                continue

    def _what_if(self, outlook: Outlook, actions: Sequence[Any]) -> Outlook:
        """`outlook`, for `actions` as they are, with no repair."""
        codec, root = outlook.simulator.codec, outlook.root
        most = MAX_EVALUATED if root.steps_left is None else root.steps_left
        if not 1 <= len(actions) <= most:
            raise UserValueError(f"actions must be a list of 1 to {most:,} actions, not of {len(actions):,}")
        rows = np.empty((len(actions), codec.width))
        for step, action in enumerate(actions):
            try:
                rows[step] = codec.encode(action).reshape(codec.width)
            except (TypeError, ValueError, LookupError):
                rows[step] = np.nan
            # A number typed by hand may pass a single's bound by rounding.
            row = codec.snap(rows[step])
            if not (codec.contains(row) and np.allclose(row, rows[step], 1e-6, 0)):
                raise UserValueError(f"action {step}, {action!r}, is not in {codec.space}")
        simulator = outlook.simulator.unconstrained()
        return outlook._replace(simulator=simulator, intention=Intention.of_actions(codec.snap(rows)))

    def _is_outdated(self) -> bool:
        """Whether the action space, or an option that decides the simulator, has been changed."""
        simulator = self._simulator
        if not simulator.codec.describes(sampling_space(self.env)):
            return True
        if self._model is not None or self._options.simulator == "fork":
            return False
        if simulator.compiled is not None:
            return False  # A compiled step notices any change by itself.
        return simulator_class(self.env, fast=self._is_fast) is not type(simulator)

    def _capture(self, obs: Any, info: Info | None, budget: int) -> tuple[Root, int]:
        """The env's present state, in a checked simulator; and the steps that the checks took."""
        simulator, guard = self._simulator, self._guard
        simulator.root_observation = obs
        try:
            with simulator.standing_still():
                spent = simulator.verify(budget, obs, info)
                root = simulator.capture(obs, info)
                guard.review(simulator, root, obs, info, budget - spent)
        except NotCopyable as error:
            self._options = self._options.after(error)
            self._rebuild(self._next_seed)
            return self._capture(obs, info, budget)
        except WrongSimulator as error:
            spent += guard.steps
            if isinstance(simulator, CompilingSimulator):
                simulator.give_up(f"The compiled step differs from the env's: {error}.")
                self._planner.reset()
            else:
                self._is_fast = False
                self._rebuild(self._next_seed)
            root, more = self._capture(obs, info, max(0, budget - spent))
            return root, spent + more
        if self._options.observes and root.observation is None:
            root = dataclasses.replace(root, observation=obs)
        # A caller may forbid actions of an env that has no masks of its own.
        if info and MASK in info and (mask := read_mask(simulator.codec, None, info, None)) is not None:
            root = dataclasses.replace(root, mask=mask if root.mask is None else mask & root.mask)
        return root, spent + guard.steps

    def reset(self, seed: int | None = None) -> None:
        self.last_decision = None
        self._guard.forget()
        self._simulator.note_reset()
        if seed is None:
            (self._limiter or self._planner).reset()
        else:
            self._rebuild(seed)
        if self._twin is not None:
            self._twin.reset(None if seed is None else self._next_seed)

    def _rebuild(self, seed: int) -> None:
        self._guard.forget()
        earlier = self._simulator
        self._build(seed)
        self._simulator.take_over(earlier)

    def close(self) -> None:
        self._simulator.close()
        self._guard.close()
        if self._twin is not None:
            self._twin.close()


def _prediction_error(predicted: Any, observation: Any) -> float | None:
    """The root of the mean square over the numbers that were measured; or None, if there are none."""
    expected, measured = (stack_features([each])[0] for each in (predicted, observation))
    if expected.shape != measured.shape or np.isnan(measured).all():
        return None
    return float(np.sqrt(np.mean((expected - measured)[~np.isnan(measured)] ** 2)))
