"""The full check of an env's simulator."""

import time
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass, field

from stepswarm.envs.inspection.conventions import require_env, reset_env
from stepswarm.envs.simulators.base import (
    PRESENT_STATE,
    SECRETS_TOO,
    Env,
    EnvSimulator,
    Info,
    Resample,
    SimulatorError,
    StaleRoot,
)
from stepswarm.envs.simulators.choice import build_simulator, make_simulator
from stepswarm.envs.simulators.referee import first_miss
from stepswarm.planner import Settings, StepSwarm

CHECK_BUDGET = 8192
PLAYED_STEPS = 30
TIMED_SECONDS = 0.3


@dataclass(frozen=True)
class CheckReport:
    """What the check found.

    Attributes:
        simulator: The name of the one chosen.
        exact: False if a simulated step can differ from a real one by more than rounding and noise.
        random: Whether a simulated step was seen to depend on noise.
        steps_per_second: Simulated, during a search.
        default_budget: Simulated steps a decision, unless the user names a budget.
        sees: What a planner knows: "observations", "present state", or "secrets too".
        hidden: By attribute, what is done about the hidden state.
        not_compiled: For an env that is copied, the line that stopped compilation, and what to write instead.
    """

    simulator: str
    exact: bool
    random: bool
    steps_per_second: float
    default_budget: int
    sees: str = PRESENT_STATE
    hidden: dict[str, str] = field(default_factory=dict)
    not_compiled: str | None = None

    def __str__(self) -> str:
        notes = [f"{name}: {note}" for name, note in self.hidden.items()]
        granted = "nothing" if self.sees != SECRETS_TOO else "nothing, apart from what has been granted"
        hidden = "\n           ".join(notes or [granted])
        return (
            f"simulator: {self.simulator}\n"
            f"fidelity:  {'exact' if self.exact else 'approximate'}\n"
            f"steps:     {'random' if self.random else 'deterministic'}\n"
            f"sees:      {self.sees}\n"
            f"hidden:    {hidden}\n"
            f"speed:     {self.steps_per_second:,.0f} steps a second\n"
            f"budget:    {self.default_budget:,} steps a decision by default"
        ) + (f"\nnot compiled: {self.not_compiled}" if self.not_compiled else "")


def check_simulator(
    env: Env,
    info: Info | None = None,
    *,
    play: bool = False,
    sees: str = "shown",
    known: Collection[str] = (),
    resample: Resample | None = None,
    tolerance: float = 0.0,
    simulator: str = "auto",
) -> CheckReport:
    """Verify and time the simulator that an agent would get for `env`, or raise `SimulatorError`.

    Args:
        env: It must have been reset, and is not changed; unless `play`.
        info: That of the env's last step or reset, if it has action masks.
        play: Also reset and step `env` itself, and compare its steps with the simulator's predictions.
        sees, known, resample, tolerance, simulator: As for `StepSwarmAgent`.
    """
    require_env(env)
    observation, info = reset_env(env, 0) if play else (None, info)
    chosen = make_simulator(
        env, sees=sees, known=known, resample=resample, tolerance=tolerance, simulator=simulator
    )
    try:
        return _report(chosen, observation, info, play)
    except SimulatorError as error:
        options = chosen.options.after(error)
    return _report(build_simulator(env, options, fast=False), observation, info, play)


def _report(simulator: EnvSimulator, observation: object, info: Info | None, play: bool) -> CheckReport:
    with closing(simulator):
        simulator.verify(CHECK_BUDGET, observation, info)
        rate = _measure(simulator, observation, info)
        if play and (difference := first_miss(simulator, observation, info, PLAYED_STEPS).difference):
            raise SimulatorError(difference)
        facts = simulator.name, simulator.exact, bool(simulator.random), rate, simulator.default_budget
        return CheckReport(*facts, simulator.sees, simulator.hidden, simulator.not_compiled)


def _measure(simulator: EnvSimulator, observation: object, info: Info | None) -> float:
    """Steps a second, in the quickest of searches that grow towards the default budget."""
    budget = 32
    rate = 0.0
    elapsed = 0.0
    while elapsed < TIMED_SECONDS:
        timings: list[float] = []
        # The first search of each size may have to compile, or to load what was compiled.
        while len(timings) < 2:
            planner = StepSwarm(simulator, Settings(budget=budget), seed=0)
            root = simulator.capture(observation, info)
            started = time.perf_counter()
            with suppress(StaleRoot):
                planner.decide(root)
                timings.append(time.perf_counter() - started)
        elapsed = elapsed + 2 * min(timings)
        rate = max(rate, planner.spent / min(timings))
        budget = min(4 * budget, simulator.default_budget)
    return rate
