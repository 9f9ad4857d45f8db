"""The three ways in which `stepswarm search` finds an episode in the simulator."""

import argparse
import threading
from contextlib import closing
from typing import Any, NamedTuple

from tqdm import tqdm

from stepswarm.agents.evaluation.entries.notation import load_functions
from stepswarm.agents.planning import MAX_WORKERS
from stepswarm.envs import make_simulator
from stepswarm.envs.inspection.conventions import reset_env
from stepswarm.envs.simulators.base import Env
from stepswarm.planner import Path, Root, Settings, StepSwarm, StepToBest, Swarm
from stepswarm.planner.settings.sizing import decision_budget
from stepswarm.planner.support.checks import check_integer
from stepswarm.scripts.cli.shared.arguments import SIMULATOR_OPTIONS, given_settings
from stepswarm.scripts.cli.shared.output import catching_interrupt


class Found(NamedTuple):
    """A search's result. `actions` are the env's own, and `random` says whether a step depends on chance."""

    actions: list[Any]
    total_reward: float
    simulator: str
    random: bool
    simulated_steps: int
    epochs: int
    stopped_by: str


def find_episode(env: Env, method: str, seed: int, arguments: argparse.Namespace) -> Found:
    """Reset `env` with `seed`, and search from there. Ctrl-C ends the search with what it has."""
    keywords = ({} if arguments.budget is None else {"budget": arguments.budget}) | load_functions(
        given_settings(arguments)
    )
    options = {name: keywords.pop(name) for name in SIMULATOR_OPTIONS if name in keywords}
    workers = keywords.pop("workers", None)
    settings = Settings.from_keywords(keywords)
    observation, info = reset_env(env, seed)
    with closing(make_simulator(env, **options)) as simulator, catching_interrupt() as interrupt:
        if workers is not None:
            simulator.use_workers(check_integer("workers", workers, minimum=1, maximum=MAX_WORKERS))
        checks = simulator.verify(decision_budget(settings, simulator) // 4, observation, info)
        root = simulator.capture(observation, info)
        if method == "swarm":
            swarm = Swarm(simulator, root, settings, seed=seed)
            reason = _drive(swarm, root, settings, arguments, interrupt)
            path, spent, epochs = swarm.best_path(), swarm.simulated_steps, swarm.epoch
        else:
            planner = (
                StepToBest(simulator, settings, seed=seed, only_improving=arguments.only_improving)
                if method == "step-to-best"
                else StepSwarm(simulator, settings, seed=seed)
            )
            run = planner.run(
                root,
                max_epochs=arguments.max_epochs,
                reward_limit=arguments.reward_limit,
                show_pbar=True,
                callback=lambda *_: interrupt.is_set(),
            )
            path, spent, epochs = run.path, run.simulated_steps, run.epochs
            reason = "interrupt" if run.stopped_by == "callback" else run.stopped_by
        actions, about = simulator.codec.decode_all(path.actions), (simulator.name, bool(simulator.random))
        return Found(actions, path.total_reward, *about, checks + spent, epochs, reason)


def _drive(
    swarm: Swarm, root: Root, settings: Settings, arguments: argparse.Namespace, interrupt: threading.Event
) -> str:
    """`Swarm.run`, with the limits that the other methods have. Returns why it stopped."""
    limit = arguments.reward_limit
    with tqdm(total=swarm.budget, unit="step", unit_scale=True, leave=False) as bar:
        while swarm.step():
            bar.set_postfix(epoch=swarm.epoch, refresh=False)
            bar.update(swarm.simulated_steps - bar.n)
            if limit is not None and _reaches(swarm.best_path(), limit, settings):
                return "reward_limit"
            if swarm.epoch == arguments.max_epochs:
                return "max_epochs"
            if interrupt.is_set():
                return "interrupt"
    path = swarm.best_path()
    return "ending" if path.ended else "time_limit" if len(path.actions) == root.steps_left else "budget"


def _reaches(path: Path, limit: float, settings: Settings) -> bool:
    score = path.total_reward if settings.accumulate_rewards else float(path.rewards[-1])
    return score <= limit if settings.minimize else score >= limit
