"""What all agents that plan have in common: a private simulator, checked, and a budget."""

import copy
import dataclasses
from abc import abstractmethod
from typing import Any, Protocol

import numpy as np

from stepswarm.agents.advice import read_advice
from stepswarm.agents.base import Agent
from stepswarm.envs.inspection.conventions import MASK, read_mask
from stepswarm.envs.inspection.wrappers import sampling_space
from stepswarm.envs.simulators.advice import Adviser, Function
from stepswarm.envs.simulators.base import Env, EnvSimulator, Info, Options, StaleRoot
from stepswarm.envs.simulators.choice import allows_fast, build_simulator, simulator_class
from stepswarm.envs.simulators.guard import Guard, WrongSimulator
from stepswarm.envs.simulators.model import ModelSimulator
from stepswarm.planner import Decision, Root, Settings
from stepswarm.planner.settings.sizing import decision_budget
from stepswarm.planner.support.checks import check_integer, check_seed

MAX_WORKERS = 256


class Planner(Protocol):
    """Chooses actions at roots, as `StepSwarm` does."""

    @property
    def spent(self) -> int: ...

    def decide(self, root: Root, *, spent: int = 0) -> Decision: ...

    def reset(self) -> None: ...


class PlanningAgent(Agent):
    """Gives a planner the env's present state at each `act`. `StepSwarmAgent` explains the arguments."""

    def __init__(
        self,
        env: Env,
        settings: Settings,
        options: Options,
        seed: int | None,
        workers: int | None,
        model: Function | None,
        value: Any = None,
        policy: Any = None,
    ) -> None:
        super().__init__(env)
        if model is not None and (
            options.resample is not None or options.tolerance or options.simulator != "auto"
        ):
            raise ValueError(
                "simulator, resample and tolerance are for a copy of the env: with a model there is none"
            )
        if workers is not None:
            check_integer("workers", workers, minimum=1, maximum=MAX_WORKERS)
        policy, value = read_advice(policy, value, env)
        options = dataclasses.replace(options, observes=policy is not None or value is not None)
        self.settings, self._options, self._workers = settings, options, workers
        self._is_fast, self._guard = model is None and allows_fast(env, options), Guard()
        self._model, self._advice = model, (policy, value)
        self._build(seed)

    @property
    def exact(self) -> bool:
        """False if the simulator only approximates the env."""
        return self._simulator.exact

    @abstractmethod
    def _make_planner(self, simulator: EnvSimulator, seed: int | None) -> Planner: ...

    def _build(self, seed: int | None) -> None:
        self._next_seed = int(np.random.SeedSequence(check_seed(seed)).generate_state(1)[0])
        self._simulator = (
            build_simulator(self.env, self._options, fast=self._is_fast)
            if self._model is None
            else ModelSimulator(self.env, self._model, self._options.tensors)
        )
        (policy, value), space = self._advice, self.env.observation_space
        how = self._options.tensors, self._model is not None
        self._simulator.take_advice(
            None if policy is None else Adviser(policy, space, self._simulator.codec, *how),
            None if value is None else Adviser(value, space, None, *how),
        )
        self.sees = self._simulator.sees
        if self._workers is not None:
            self._simulator.use_workers(self._workers)
        self._planner = self._make_planner(self._simulator, seed)

    def act(self, obs: Any, info: Info | None = None) -> Any:
        if self._is_outdated():
            self.reset(self._next_seed)
        budget = decision_budget(self.settings, self._simulator)
        root, spent = self._capture(obs, info, min(budget // 4, budget - self.settings.least_budget))
        simulator = self._simulator
        while True:
            budget = decision_budget(self.settings, simulator)
            # Checks that cannot be cut short may overrun a small budget, but they never leave no search.
            excess = max(0, spent - (budget - min(budget, max(budget // 4, self.settings.least_budget))))
            try:
                decision = self._planner.decide(root, spent=spent - excess)
                break
            except StaleRoot as stale:
                spent = self._planner.spent + excess + stale.steps
                self._planner.reset()
                root = simulator.capture(obs, info)
        if excess:
            decision = dataclasses.replace(decision, simulated_steps=decision.simulated_steps + excess)
        self.last_decision = decision
        simulator.advised(decision.action)
        self._guard.advised(simulator, root, decision.action)
        # An env may change the action that it is given.
        return decision.action if type(decision.action) is int else copy.deepcopy(decision.action)

    def _is_outdated(self) -> bool:
        """Whether the action space, or an option that decides the simulator, has been changed."""
        simulator = self._simulator
        if not simulator.codec.describes(sampling_space(self.env)):
            return True
        if self._model is not None or simulator.compiled is not None:
            return False  # A compiled step notices any change by itself.
        return simulator_class(self.env, fast=self._is_fast) is not type(simulator)

    def _capture(self, obs: Any, info: Info | None, budget: int) -> tuple[Root, int]:
        """The env's present state, in a checked simulator; and the steps that the checks took."""
        simulator, guard = self._simulator, self._guard
        spent, simulator.root_observation = simulator.verify(budget, obs, info), obs
        root = simulator.capture(obs, info)
        try:
            guard.review(simulator, root, obs, info, budget - spent)
        except WrongSimulator:
            self._is_fast, spent = False, spent + guard.steps
            self.reset(self._next_seed)
            root, more = self._capture(obs, info, max(0, budget - spent))
            return root, spent + more
        # A caller may forbid actions of an env that has no masks of its own.
        if info and MASK in info and (mask := read_mask(simulator.codec, None, info, None)) is not None:
            root = dataclasses.replace(root, mask=mask if root.mask is None else mask & root.mask)
        return root, spent + guard.steps

    def reset(self, seed: int | None = None) -> None:
        self.last_decision = None
        self._guard.forget()
        if seed is None:
            self._planner.reset()
        else:
            self._simulator.close()
            self._build(seed)

    def close(self) -> None:
        self._simulator.close()
