"""The full check of an env's simulator."""

import math
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepswarm.envs.simulators.base import Env, EnvSimulator, Info, SimulatorError, StaleRoot
from stepswarm.envs.simulators.choice import make_simulator
from stepswarm.planner import Root, Settings, StepSwarm
from stepswarm.planner.samplers import SpaceSampler

CHECK_BUDGET = 2048
PLAYED_STEPS = 30
TIMED_SECONDS = 0.3


@dataclass(frozen=True)
class CheckReport:
    """What the check found.

    Attributes:
        simulator: The name of the one chosen.
        exact: False if a simulated step can differ from a real one by more than rounding and chance.
        random: Whether a simulated step was seen to depend on chance.
        steps_per_second: Simulated, during a search.
        default_budget: Simulated steps a decision, unless the user names a budget.
    """

    simulator: str
    exact: bool
    random: bool
    steps_per_second: float
    default_budget: int

    def __str__(self) -> str:
        return (
            f"simulator: {self.simulator}\n"
            f"fidelity:  {'exact' if self.exact else 'approximate'}\n"
            f"steps:     {'random' if self.random else 'deterministic'}\n"
            f"speed:     {self.steps_per_second:,.0f} steps a second\n"
            f"budget:    {self.default_budget:,} steps a decision by default"
        )


def check_simulator(env: Env, info: Info | None = None, *, play: bool = False) -> CheckReport:
    """Verify and time the simulator that an agent would get for `env`, or raise `SimulatorError`.

    Args:
        env: It must have been reset, and is not changed; unless `play`.
        info: That of the env's last step or reset, if it has action masks.
        play: Also reset and step `env` itself, and compare its steps with the simulator's predictions.
    """
    with closing(make_simulator(env)) as simulator:
        if play:
            info = env.reset(seed=0)[1]
        simulator.verify(CHECK_BUDGET, None, info)
        rate = _measure(simulator, info)
        if play:
            _compare_with_env(simulator, info)
        return CheckReport(
            simulator.name, simulator.exact, bool(simulator.random), rate, simulator.default_budget
        )


def _measure(simulator: EnvSimulator, info: Info | None) -> float:
    budget, rate, elapsed = 32, 0.0, 0.0
    while elapsed < TIMED_SECONDS:
        planner, root = StepSwarm(simulator, Settings(budget=budget), seed=0), simulator.capture(None, info)
        started = time.perf_counter()
        try:
            planner.decide(root)
        except StaleRoot:
            continue
        seconds = time.perf_counter() - started
        # The first search may have to compile.
        elapsed, rate = elapsed + seconds * (rate > 0), planner.spent / seconds
        budget = min(4 * budget, simulator.default_budget)
    return rate


def _compare_with_env(simulator: EnvSimulator, info: Info | None) -> None:
    """Predict each real step from the state that the simulator reached by itself."""
    codec, rng, played = simulator.codec, np.random.default_rng(0), 0
    root: Root = simulator.capture(None, info)
    states, mask = root.state, root.mask
    for row in SpaceSampler(codec)(PLAYED_STEPS, 1, rng)[0]:
        rows = row[None] if mask is None else codec.obey(mask[None], row[None], rng)
        try:
            outcome = simulator.advance(states, rows[None], np.ones(1, dtype=np.int64), rng.random((1, 1)))
        except StaleRoot:
            return
        if simulator.random or not simulator.exact:
            return
        result: tuple[Any, ...] = simulator.env.step(codec.decode(rows[0]))
        predicted, real, played = outcome.rewards.item(), float(result[1]), played + 1
        if result[3] or outcome.ended[0]:
            return
        if result[2] or not math.isclose(predicted, real, rel_tol=1e-4, abs_tol=1e-4):
            found = "ended" if result[2] else f"paid {real:g}, where the simulator predicted {predicted:g}"
            raise SimulatorError(
                f"at step {played} the env {found}. Some of its state is out of the {simulator.name} "
                "simulator's reach: see docs/your-own-env.md."
            )
        states, mask = outcome.states, None if outcome.masks is None else outcome.masks[0]
