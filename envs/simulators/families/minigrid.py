"""MiniGrid and BabyAI."""

from collections.abc import Hashable
from typing import Any

from stepswarm.envs.inspection.reach import package_of
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.copy.engine import Engine, family_of
from stepswarm.envs.simulators.general import GeneralSimulator

FIXED = ("wall", "floor", "goal", "lava")
WHOLE_VIEWS = {"FullyObsWrapper", "RGBImgObsWrapper", "SymbolicObsWrapper"}
HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))


class MiniGridEngine(Engine):
    """Objects keep their identity, so that obstacle lists and missions go on pointing at the right ones.

    A state is the number of the object in each cell, and the attributes of those that can change.
    """

    name = "minigrid"
    attributes = ("gen_obs", "_things", "_numbers", "_movable")
    shows_observation = False

    def __init__(self, wrapped: Env) -> None:
        super().__init__(wrapped)
        # These show the whole grid. Objects that look alike, in another order, would pass for hidden state.
        self.resets = WHOLE_VIEWS.isdisjoint(type(layer).__name__ for layer in read_stack(wrapped).layers)

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        # A user's own step may create objects, which only a full copy would follow.
        base = wrapped.unwrapped
        if not family_of(wrapped, "minigrid.minigrid_env") or "step" in vars(base):
            return False
        return package_of(getattr(type(base).step, "__globals__", {}).get("__name__")) == "minigrid"

    def for_resets(self) -> Engine:
        return Engine(self.wrapped)

    def is_reset(self, real: Any) -> bool:
        return real.agent_pos is not None

    def complete(self, env: Any, is_alone: bool) -> None:
        things = [None]
        for thing in [*env.grid.grid, env.carrying, *getattr(env, "obstacles", ())]:
            while thing is not None and not any(thing is known for known in things):
                things.append(thing)
                thing = thing.contains
        # Sorted, so that an object has the same number wherever it has been carried.
        env._things = [None, *sorted(things[1:], key=_description)]
        env._numbers = {id(thing): number for number, thing in enumerate(env._things)}
        env._movable = [thing for thing in env._things[1:] if thing.type not in FIXED]
        if is_alone:
            # Drawing the agent's view is most of a step's cost, and nothing here looks at it.
            env.gen_obs = dict

    def managed(self, env: Any) -> list[Any]:
        return [env.grid, *env._things[1:]]

    def save(self, env: Any) -> Any:
        cells = tuple(map(env._numbers.__getitem__, map(id, env.grid.grid)))
        # A box's contents never change, and must not be pickled with it.
        return cells, [{**vars(thing), "contains": None} for thing in env._movable]

    def load(self, env: Any, state: Any) -> None:
        env.grid.grid = list(map(env._things.__getitem__, state[0]))
        for thing, attributes in zip(env._movable, state[1], strict=True):
            vars(thing).update(attributes, contains=thing.contains)

    def identity(self, state: Any) -> Hashable:
        return state[0], *(
            (attributes.get("is_open"), attributes.get("is_locked")) for attributes in state[1]
        )

    def clock(self, env: Any) -> tuple[str, int] | None:
        # The goal pays less the later it is reached, but the shortest way there is the best at any time.
        return "step_count", env.max_steps

    def features(self, env: Any, observation: Any) -> Any:
        doors = [thing.is_open for thing in env._movable if thing.type == "door"]
        # What lies ahead is all that a learnt policy needs to know of things that move.
        x, y = env.agent_pos
        across, down = HEADINGS[env.agent_dir]
        ahead = env.grid.grid[((y + down) * env.grid.width + x + across) % len(env.grid.grid)]
        is_blocked = ahead is not None and not ahead.can_overlap()
        return [x, y, across, down, is_blocked, env.carrying is not None, *doors]


def _description(thing: Any) -> tuple[str, str]:
    return thing.type, thing.color


class MiniGridSimulator(GeneralSimulator):
    engine_class = MiniGridEngine
