"""`--render`, `--video`, `--explain` and `--minari`.

All of them replay finished episodes from their seeds, in envs of their own. So they cannot change a
result, and they work wherever the episodes were played: in other processes, or in an earlier run.
"""

import argparse
import dataclasses
import os
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from tqdm import tqdm

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.datasets import check_export, export_minari
from stepswarm.agents.evaluation.entries.agents import AgentEntry
from stepswarm.agents.evaluation.entries.envs import EnvEntry, reseed_env
from stepswarm.agents.evaluation.episodes import Episode, plain_action
from stepswarm.agents.evaluation.replays import replay, same_return
from stepswarm.agents.evaluation.reports.tables import format_number
from stepswarm.agents.evaluation.seeding import AGENT, derived_seed
from stepswarm.envs.simulators.base import Env
from stepswarm.planner.support.extras import import_extra
from stepswarm.scripts.cli.shared.arguments import UsageError
from stepswarm.scripts.cli.shared.files import check_output
from stepswarm.scripts.cli.shared.output import note
from stepswarm.scripts.cli.shared.screens import (
    VIDEO_SUFFIXES,
    Window,
    compose,
    is_headless,
    open_video,
    require_display,
)

DEFAULT_FPS = 30
FASTEST_EXPLAINED = 5  # Decisions a second, so that each can be read.


class Take(NamedTuple):
    """An episode to replay, with the budget at which it was played."""

    episode: Episode
    budget: int | None = None


class Recorder:
    """Refuses, as it is built, whatever would otherwise fail only after the episodes have been played.

    Args:
        label, entry: The env.
        agent: The one that plays, if `--explain` is given.
    """

    def __init__(
        self, arguments: argparse.Namespace, label: str, entry: EnvEntry, agent: AgentEntry | None = None
    ) -> None:
        self._label, self._entry = label, entry
        self._video, self._dataset_id, self._fps = arguments.video, arguments.minari, arguments.fps
        self._agent = None if agent is None else _keeping_history(agent)
        self._live = arguments.render or (agent is not None and self._video is None)
        self._mode: str | None = None
        self._is_reseeded = arguments.command == "run"  # As the envs of its episodes were.
        if self._fps is not None and not (self._live or self._video):
            raise UsageError("--fps needs --render or --video")
        if self._video is not None:
            check_output("--video", self._video, VIDEO_SUFFIXES, getattr(arguments, "out", None))
            for package in ("imageio", "imageio_ffmpeg"):
                import_extra(package, "pictures")
        if self._dataset_id is not None:
            with closing(entry.make()) as env:
                check_export(env, self._dataset_id)
        if self._live or self._video:
            with self._quiet_pygame():
                self._check_pictures(arguments.seed or 0)

    def record(self, takes: Sequence[Take], player: str) -> int:
        """Export and show `takes`, and return an exit code. A failure must not cost the user the result."""
        jobs: dict[str, Callable[[], None]] = {}
        if self._dataset_id is not None:
            jobs[f"export {self._dataset_id}"] = lambda: self._export(takes, player)
        if self._live or self._video:
            jobs[f"write {self._video}" if self._video else "show the episode"] = lambda: self._show(takes)
        exit_code = 0
        for name, job in jobs.items():
            try:
                job()
            except KeyboardInterrupt:
                note(f"stepswarm: interrupted, so did not {name}")
                return 130
            except Exception as error:  # A user's env may raise anything as it draws.
                note(f"stepswarm: error: cannot {name}: {' '.join(str(error).split())}")
                exit_code = 1
        return exit_code

    def _export(self, takes: Sequence[Take], player: str) -> None:
        with closing(self._entry.make()) as env:
            episodes, about = [take.episode for take in takes], f"{self._label}, played by {player}"
            dataset = export_minari(env, episodes, self._dataset_id, algorithm_name=player, description=about)
        note(f"Wrote the data set {self._dataset_id} to {dataset.storage.data_path.parent}")

    def _quiet_pygame(self) -> AbstractContextManager[Any]:
        """No greeting, no search for a sound card or an absent screen, and no catching of SIGTERM."""
        defaults = {"PYGAME_HIDE_SUPPORT_PROMPT": "1", "SDL_AUDIODRIVER": "dummy"}
        defaults |= {"SDL_NO_SIGNAL_HANDLERS": "1"}
        defaults |= {"SDL_VIDEODRIVER": "dummy"} if is_headless() and not self._live else {}
        return mock.patch.dict(os.environ, defaults | dict(os.environ))

    def _check_pictures(self, seed: int) -> None:
        with closing(self._entry.make()) as env:
            modes, own_fps = env.metadata.get("render_modes") or (), env.metadata.get("render_fps")
        needs_frames = self._video is not None or self._agent is not None
        usable = ("rgb_array",) if needs_frames else ("rgb_array", "ansi", "human")
        self._mode = next((mode for mode in usable if mode in modes), None)
        if self._mode is None and self._agent is None:
            remedy = "--render shows it as text" if "ansi" in modes else "it needs the render mode rgb_array"
            raise UsageError(f"{self._label} draws no pictures: {remedy}")
        if self._fps is None:
            self._fps = min(own_fps or DEFAULT_FPS, np.inf if self._agent is None else FASTEST_EXPLAINED)
        if self._agent is not None:
            import_extra("matplotlib", "pictures")
        if self._live and self._mode != "ansi":
            import_extra("PIL", "pictures")
            require_display()
        if self._mode in ("rgb_array", "ansi"):
            self._try_drawing(seed)

    def _try_drawing(self, seed: int) -> None:
        try:
            with warnings.catch_warnings(action="ignore"), closing(self._make_drawing_env()) as env:
                env.reset(seed=seed)
                picture = env.render()
                if self._mode == "rgb_array":
                    compose([picture], None)
        except Exception as error:  # A renderer may raise anything.
            raise UsageError(f"{self._label} cannot be drawn: {error}") from error

    def _make_drawing_env(self) -> Env:
        mode = {} if self._mode is None else {"render_mode": self._mode}
        return dataclasses.replace(self._entry, keywords=self._entry.keywords | mode).make()

    def _show(self, takes: Sequence[Take]) -> None:
        with self._quiet_pygame(), ExitStack() as stack:
            env = stack.enter_context(closing(self._make_drawing_env()))
            moments = stack.enter_context(closing(self._moments(env, takes)))
            if self._mode in ("ansi", "human"):
                for caption, _ in moments:
                    # In the mode "human", an env draws itself as it steps.
                    if self._mode == "ansi":
                        note(f"{caption}\n{env.render()}")
                        time.sleep(1 / self._fps)
                return
            add = self._video and stack.enter_context(open_video(self._video, self._fps))
            window = stack.enter_context(closing(Window(self._label, self._fps))) if self._live else None
            captioned = len(takes) > 1 or self._agent is not None
            total = sum(take.episode.steps + 1 for take in takes)
            bar = stack.enter_context(tqdm(moments, "drawing", total, leave=False, unit="frame"))
            for caption, explanation in bar:
                parts = [env.render()] if self._mode else []
                parts += [] if explanation is None else [explanation]
                frame = compose(parts, caption if captioned else None)
                if window is not None:
                    window.show(frame)
                if add:
                    add(frame)
                elif window is not None and not window.is_open:
                    break
        if self._video is not None:
            note(f"Wrote {self._video}")

    def _moments(self, env: Env, takes: Sequence[Take]) -> Generator[tuple[str, Any], None, None]:
        """Step `env` through `takes`. At each moment, yield a caption and the picture of the decision."""
        several_budgets = len({take.budget for take in takes}) > 1
        for episode, budget in takes:
            seed = episode.seed or 0
            title = (f"budget {budget:,}, " if several_budgets else "") + f"seed {seed}"
            if self._is_reseeded:
                reseed_env(env, seed)
            with closing(self._explanations(episode, budget)) as pictures:
                for moment in replay(env, seed, episode.actions):
                    caption = f"{title}, step {moment.steps:,}, return {format_number(moment.total_reward)}"
                    yield caption, next(pictures, None)
            if moment.steps != episode.steps or not same_return(moment.total_reward, episode.total_reward):
                note(
                    f"stepswarm: warning: the pictures of seed {seed} show a return of "
                    f"{moment.total_reward:g}, not {episode.total_reward:g}: the env does not repeat itself"
                )

    def _explanations(self, episode: Episode, budget: int | None) -> Generator[Any, None, None]:
        """Make the episode's decisions again, and draw each. The last also stands beside the final state."""
        if self._agent is None:
            return
        from stepswarm.agents.pictures import decision_frame

        seed, picture, faithful = episode.seed or 0, None, True
        own_seed = derived_seed(seed, AGENT)
        with (
            closing(self._entry.make(seed)) as env,
            self._agent.built(self._entry, env, own_seed, budget) as agent,
        ):
            for moment in replay(env, seed, episode.actions):
                if moment.steps == 0:
                    agent.reset(seed=own_seed)
                if moment.steps < episode.steps and not moment.ended:
                    advised = plain_action(agent.act(moment.observation, moment.info))
                    picture = decision_frame(agent.last_decision, env)
                    if faithful and advised != episode.actions[moment.steps]:
                        faithful = False
                        note(
                            f"stepswarm: warning: from step {moment.steps:,} of seed {seed}, the searches "
                            "in the pictures differ from those that chose the actions"
                        )
                yield picture
        while True:
            yield picture


def _keeping_history(agent: AgentEntry) -> AgentEntry:
    if agent.settings.get("prepare"):
        raise UsageError("--explain makes each decision again, so it cannot take --prepare: use --load")
    builder = agent.builder()
    kind = getattr(builder, "func", builder)
    if not (isinstance(kind, type) and issubclass(kind, StepSwarmAgent)):
        raise UsageError(
            f"--explain draws a swarm's walkers, and {agent.source} has none: use --agent stepswarm or fmc"
        )
    if agent.settings.get("time_limit") is not None:
        raise UsageError("--explain repeats each search, which time_limit makes impossible: use --budget")
    return AgentEntry(agent.source, agent.settings | {"history": "full"})
