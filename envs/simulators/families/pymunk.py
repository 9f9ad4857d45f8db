"""Envs with a Pymunk space whose bodies neither come nor go, approximately.

Pickling a space takes longer than most steps. So poses and velocities are carried across instead, which loses
the solver's memory of its last impulses.
"""

import functools
import sys
from typing import Any, cast

from stepswarm.envs.inspection.holdings import OURS, holdings, holds
from stepswarm.envs.inspection.reach import Reach
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.hooks import HookedEngine
from stepswarm.envs.simulators.copy.serializer import Serializer
from stepswarm.envs.simulators.general import GeneralSimulator

# The angle comes first, since setting it turns the body about its centre of gravity.
MOTION = ("angle", "position", "velocity", "angular_velocity", "force", "torque")
PARTS = ("Space", "Body", "Shape", "Constraint")


class PymunkEngine(Engine):
    name = "pymunk"
    exact = False
    default_budget = 2048
    repeats = False

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        base = wrapped.unwrapped
        kind = cast(Any, type(wrapped.unwrapped))
        return holds(base, "pymunk", "Space") and not HookedEngine.applies(wrapped) and _only_moves(kind)

    def for_resets(self) -> Engine:
        return Engine(self.wrapped)

    def owns(self, real: Any) -> set[str]:
        return {OURS}

    def attach(self, real: Any, env: Any, serializer: Serializer) -> None:
        spaces = [chain[-1] for chain in holdings(env, sys.modules["pymunk"].Space)]
        setattr(
            env,
            OURS,
            (spaces, [body for space in spaces for body in space.bodies if body.body_type != body.STATIC]),
        )

    def managed(self, env: Any) -> list[Any]:
        spaces, _ = own = getattr(env, OURS)
        parts = (
            (space, space.static_body, *space.bodies, *space.shapes, *space.constraints) for space in spaces
        )
        return [own, *(part for each in parts for part in each)]

    def save(self, env: Any) -> Any:
        return [[getattr(body, name) for name in MOTION] for body in getattr(env, OURS)[1]]

    def load(self, env: Any, state: Any) -> None:
        for body, values in zip(getattr(env, OURS)[1], state, strict=True):
            # This spends the push out of an overlap that the last walker's step left for the next.
            type(body).update_position(body, 0.0)
            for name, value in zip(MOTION, values, strict=True):
                setattr(body, name, value)


@functools.lru_cache(maxsize=64)
def _only_moves(kind: type) -> bool:
    """Whether its steps set nothing of Pymunk's but motion. If not, the whole space is copied."""
    reach = Reach([object.__new__(kind)])
    pymunk = sys.modules["pymunk"]
    classes = [getattr(pymunk, name) for name in PARTS]
    classes += [each for base in classes for each in base.__subclasses__()]
    settable = {
        name for each in classes for name, member in vars(each).items() if isinstance(member, property)
    }
    return reach.names.isdisjoint(("add", "remove")) and reach.assigned & settable <= {*MOTION}


class PymunkSimulator(GeneralSimulator):
    engine_class = PymunkEngine
