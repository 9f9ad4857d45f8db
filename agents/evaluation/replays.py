"""Playing known actions again, from the seed of their episode."""

import copy
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from stepswarm.agents.evaluation.seeding import seeded_globals
from stepswarm.envs.inspection.conventions import reset_env, step_env
from stepswarm.envs.simulators.base import Env, Info
from stepswarm.planner.simulation.actions import ARRAY_SPACES, Space
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.errors import UserValueError


class Moment(NamedTuple):
    """An episode after `steps` actions. At its start, `action` is None and the rewards are 0."""

    steps: int
    action: Any
    observation: Any
    info: Info
    reward: float = 0.0
    total_reward: float = 0.0
    terminated: bool = False
    truncated: bool = False

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated


def replay(env: Env, seed: int, actions: Iterable[Any]) -> Iterator[Moment]:
    """Reset `env`, and step it until the actions run out or it ends. It waits at each moment yielded."""
    with seeded_globals(check_integer("seed", seed, minimum=0)):
        moment = Moment(0, None, *reset_env(env, seed))
        yield moment
        for steps, plain in enumerate(actions, start=1):
            action = restore_action(env.action_space, plain)
            # An env may change the array that it is given.
            observation, reward, terminated, truncated, info = step_env(env, copy.deepcopy(action))
            total = moment.total_reward + reward
            moment = Moment(steps, action, observation, info, reward, total, terminated, truncated)
            yield moment
            if moment.ended:
                return


def same_return(first: float, second: float) -> bool:
    """Equal but for rounding, in single precision."""
    return math.isclose(first, second, rel_tol=1e-6, abs_tol=1e-9)


def restore_action(space: Space, action: Any) -> Any:
    """`action`, which may have been stored as numbers, lists and dicts, in the types of `space`."""
    try:
        return _restore(space, action)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        raise UserValueError(f"the action {action!r:.80} does not fit the action space {space}") from None


def _restore(space: Space, action: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {
            key: _restore(part, action[key if key in action else str(key)]) for key, part in space.items()
        }
    if isinstance(space, spaces.Tuple):
        return tuple(_restore(part, each) for part, each in zip(space, action, strict=True))
    if not isinstance(space, (spaces.Discrete, *ARRAY_SPACES)):
        return action
    given = np.reshape(action, space.shape or ())
    with np.errstate(all="ignore"):
        cast = given.astype(space.dtype)
    if np.array_equal(cast, given):
        return int(cast) if isinstance(space, spaces.Discrete) else cast
    if given.dtype.kind == cast.dtype.kind == "f":
        # A policy may play doubles in a space of singles. Rounding them would change the episode.
        return given.copy()
    raise UserValueError(action)
