"""Episodes as a Minari data set.

Each episode is replayed in the real env, so that the data set holds nothing that was only simulated.
Minari's own collector needs JAX, and so its buffers are filled here.
"""

import copy
import shutil
import string
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from stepswarm.agents.evaluation.episodes import Episode
from stepswarm.agents.evaluation.replays import replay, same_return
from stepswarm.envs.inspection.conventions import require_env
from stepswarm.envs.simulators.base import Env
from stepswarm.planner.simulation.actions import Space
from stepswarm.planner.support.errors import UserTypeError, UserValueError
from stepswarm.planner.support.extras import import_extra

LONGEST_TEXT = 10_000


def export_minari(
    env: Env,
    episodes: Iterable[Episode | tuple[int, Sequence[Any]]],
    dataset_id: str,
    *,
    algorithm_name: str | None = None,
    description: str | None = None,
) -> Any:
    """Replay `episodes` in `env`, store them under Minari's root, and return the `MinariDataset`.

    An existing data set is never overwritten, and an error leaves no part of a new one.

    Args:
        episodes: Each is an `Episode`, whose return must recur; or (seed, actions), played until they run
            out or the env ends. The last step of an episode that has not ended is marked as truncated.
        dataset_id: Such as "cartpole/swarm-v0".
        algorithm_name, description: For the data set's metadata.
    """
    folder = check_export(env, dataset_id)
    episodes = [episodes] if isinstance(episodes, Episode) else list(episodes)
    if not episodes:
        raise UserValueError("episodes is empty: there is nothing to export")
    minari = import_extra("minari", "minari")
    with warnings.catch_warnings():
        # Minari asks for an author, a link and more, which only the user can know.
        warnings.filterwarnings("ignore", r"`\w+` is set to None|env_spec is None")
        dataset = minari.create_dataset_from_buffers(
            dataset_id,
            [],
            env=env if _has_storable_spec(env) else None,
            observation_space=_storable(env.observation_space),
            action_space=_storable(env.action_space),
            algorithm_name=algorithm_name,
            description=description,
            jpeg_encoding=False,  # It would change observations that are pictures.
        )
    try:
        # One episode at a time is in memory.
        dataset.storage.update_episodes(_buffer(env, episode) for episode in episodes)
    except BaseException:
        shutil.rmtree(folder)
        raise
    return minari.load_dataset(dataset_id)


def check_export(env: Env, dataset_id: str) -> Path:
    """The folder that the data set would get, or an error that says why it cannot be made."""
    require_env(env)
    for package in ("minari", "h5py", "PIL"):
        import_extra(package, "minari")
    try:
        import_extra("minari.dataset.minari_dataset", "minari").parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise UserValueError(
            f"a data set's id has the form NAME-v0 or NAMESPACE/NAME-v0, not {dataset_id!r}"
        ) from None
    locate = import_extra("minari.storage", "minari").get_dataset_path
    folder = Path(locate(dataset_id))
    if folder.exists():
        raise FileExistsError(f"the data set {dataset_id!r} already exists, in {folder}: choose another id")
    for namespace in Path(dataset_id).parents[:-1]:
        if (locate(str(namespace)) / "data").exists():
            raise UserValueError(f"{dataset_id!r} would lie inside the data set {str(namespace)!r}")
    for space in (env.observation_space, env.action_space):
        try:
            import_extra("minari.serialization", "minari").serialize_space(_storable(space))
        except NotImplementedError:
            raise UserValueError(f"Minari cannot store the space {space}") from None
    return folder


def _has_storable_spec(env: Env) -> bool:
    """Whether the env's registration is plain data, from which Minari can make the env again."""
    try:
        return env.spec is not None and bool(env.spec.to_json())
    except (TypeError, ValueError):
        return False


def _storable(space: Space) -> Space:
    """`space`, with `Text` for any other space of strings, such as MiniGrid's missions."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _storable(part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_storable, space))
    if space.dtype is not None and space.dtype.kind == "U" and not isinstance(space, spaces.Text):
        return spaces.Text(LONGEST_TEXT, min_length=0, charset=string.printable)
    return space


def _buffer(env: Env, episode: Episode | tuple[int, Sequence[Any]]) -> Any:
    if not (isinstance(episode, Episode) or (isinstance(episode, (tuple, list)) and len(episode) == 2)):
        raise UserTypeError(f"each of episodes must be an Episode or (seed, actions), not {episode!r:.80}")
    seed, actions = (episode.seed, episode.actions) if isinstance(episode, Episode) else episode
    if seed is None:
        raise UserValueError("an episode that was played with no seed cannot be replayed")
    # An env may return the same array at every step.
    moments = [
        moment._replace(observation=copy.deepcopy(moment.observation), info={})
        for moment in replay(env, seed, actions)
    ]
    steps = moments[1:]
    last = moments[-1]
    if not steps:
        raise UserValueError(f"the episode with seed {seed} has no actions")
    if isinstance(episode, Episode) and not (
        last.steps == episode.steps and same_return(last.total_reward, episode.total_reward)
    ):
        raise UserValueError(
            f"the episode with seed {seed} does not replay in this env: it earned {episode.total_reward:g} "
            f"in {episode.steps:,} steps, and now {last.total_reward:g} in {last.steps:,}"
        )
    return import_extra("minari.data_collector", "minari").EpisodeBuffer(
        seed=seed,
        observations=_stack(env.observation_space, [moment.observation for moment in moments]),
        actions=_stack(env.action_space, [step.action for step in steps]),
        rewards=[step.reward for step in steps],
        terminations=[step.terminated for step in steps],
        truncations=[step.truncated or (step is last and not step.terminated) for step in steps],
        infos={},
    )


def _stack(space: Space, values: list[Any]) -> Any:
    """The structure of `space`, with a first axis of steps at each leaf."""
    if isinstance(space, spaces.Dict):
        return {key: _stack(part, [value[key] for value in values]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_stack(part, [value[index] for value in values]) for index, part in enumerate(space))
    return values if isinstance(values[0], str) else np.asarray(values)
