"""`StepSwarm` behind the agent interface."""

import copy
import math
import os
import time
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np

from stepswarm.agents import knowledge
from stepswarm.agents.feedback_policy import FeedbackPolicy
from stepswarm.agents.planning import PlanningAgent, Plant
from stepswarm.agents.twin import Sync
from stepswarm.envs.inspection.wrappers import read_stack, sampling_space
from stepswarm.envs.simulators.advice import Function
from stepswarm.envs.simulators.base import Env, Info, Options, Resample, StaleRoot
from stepswarm.envs.simulators.copy.features import stack_features
from stepswarm.planner import Root, Settings, Simulator, StepSwarm
from stepswarm.planner.support.arrays import part
from stepswarm.planner.support.checks import NotApplicableError, check_integer, check_real
from stepswarm.planner.support.errors import UserTypeError, UserValueError
from stepswarm.planner.support.progress import progress_bar
from stepswarm.planner.toolkit import Controller, Filter

PREPARING_CHUNK = 2**17  # Steps between two looks at the clock and the progress bar, where steps are quick.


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
        simulator: "auto" compiles the env's step if it can, and else steps a copy. "copy" forces the copy,
            and "compiled" raises `SimulatorError` rather than use it. The copy runs in a child process;
            "unguarded" runs it in this one, for a debugger, where nothing stops its writes.
        constraints: SciPy's `LinearConstraint`, `NonlinearConstraint` or `Bounds` on an action's numbers, a
            list of them, or a function of the observation that returns those. No other action is tried.
        cost_limit: The most that an episode's `info["cost"]` may add up to, on average.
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
        cost_limit: float | None = None,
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
        if load is not None and plant.limits_costs:
            raise UserValueError(
                "load cannot be combined with cost_limit or risk, whose prices come from play"
            )
        if load is not None:
            self._prepared = knowledge.load(load, env)
            try:
                self._swarm.restore(self._prepared.arrays)
                self._memory(self._prepared, self._controller(self._prepared))
            except (LookupError, TypeError, ValueError) as error:
                raise UserValueError(f"cannot load {load}: it is damaged ({error})") from None
            self.training_steps = self._prepared.steps

    def _make_planner(self, simulator: Simulator, seed: int | None) -> StepSwarm:
        self._swarm, self._last_seen = StepSwarm(simulator, self.settings, seed=seed), None
        if self._prepared.arrays and self._prepared.spaces == knowledge.describe_spaces(self.env):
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
    ) -> None:
        """Learn from the env's present state, for at most so many simulated `steps`, and `seconds`.

        Ctrl-C stops it, and keeps what it has. `obs` and `info` are as for `act`: a model, a twin, secrets
        and masks need them.
        """
        if steps is None and seconds is None:
            raise UserTypeError("prepare() needs steps or seconds")
        most = math.inf if steps is None else check_integer("steps", steps, minimum=1)
        started, spent = time.perf_counter(), 0
        deadline = started + (math.inf if seconds is None else check_real("seconds", seconds, minimum=0))
        if self._plant.limits_costs:
            raise NotApplicableError(
                "prepare() cannot keep to cost_limit or risk, whose prices come from play"
            )
        if obs is None and (self._model is not None or self._twin is not None or self._simulator.hidden):
            raise UserValueError("prepare() needs obs, to know where to start")
        if self._twin is not None:
            self._twin.set(obs)
        with closing(progress_bar(progress, steps, "step")) as bar, suppress(KeyboardInterrupt):
            root, spent = self._capture(obs, info, int(min(most, self._simulator.default_budget)) // 4)
            if root.steps_left == 0:
                raise UserValueError("the episode is over: call env.reset() before prepare()")
            # Under chance, each chunk ends in a trial, which must be large enough to choose a leader.
            chunk = PREPARING_CHUNK // (1 if self._limited.is_quick else 8)
            while spent < most and (left := deadline - time.perf_counter()) > 0:
                budget = int(min(chunk, most - spent))
                try:
                    self._swarm.train(self._limited.enter(root), budget, left, most - spent)
                except StaleRoot as stale:
                    spent, root = spent + stale.steps, self._simulator.capture(obs, info)
                    self._swarm.reset()
                finally:
                    spent, self._last_seen = spent + (more := self._swarm.spent), (root, obs)
                bar.update(more)
                if more == 0 or 2 * more < budget < chunk:
                    break
        self._swarm.reset()
        self.training_steps += spent
        self.training_seconds += time.perf_counter() - started
        self._prepared = self._knowledge()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store what has been prepared and learnt in play, as an `.npz` file for `load=`."""
        knowledge.save(path, self._learnt())

    def to_policy(self) -> FeedbackPolicy:
        """The learnt policy alone, as it is now: a function of what was shown, with `predict`."""
        learnt, env = self._learnt(), self.env
        if not learnt.is_observed:
            raise UserValueError(
                "the policy was not learnt from this env's observations: the simulator leaves out wrappers "
                "that only change them, and reads an emulator's or a grid's own state. Take such wrappers off"
            )
        if self._plant.limits_costs:
            raise UserValueError("a policy alone cannot keep to cost_limit or risk")
        spaces = env.observation_space, sampling_space(env)
        controller = self._controller(learnt)
        return FeedbackPolicy(controller, *spaces, self._plant.constraints, self._memory(learnt, controller))

    def _memory(self, learnt: knowledge.Knowledge, controller: Controller) -> Filter | None:
        """The filter whose memory `controller` reads, if it reads any."""
        found = Filter.restored(part("memory", learnt.arrays), self._simulator.codec)
        n_inputs = controller.standard.shape[1] - 1
        if found is None or n_inputs == len(found.origin):
            return None
        if n_inputs != found.n_inputs:
            raise UserValueError("the policy's inputs and its memory do not agree")
        return found

    def _controller(self, learnt: knowledge.Knowledge) -> Controller:
        controller = Controller(**part("controller", learnt.arrays))
        if not controller.is_sound(self._simulator.codec.width):
            raise UserValueError("the shapes of the policy's arrays do not agree")
        return controller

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
        spaces = knowledge.describe_spaces(self.env)
        return knowledge.Knowledge(self._swarm.stored(), spaces, self.training_steps, is_observed)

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
