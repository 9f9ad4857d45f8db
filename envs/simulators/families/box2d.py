"""LunarLander and BipedalWalker, approximately.

A Box2D world cannot be copied, so we build one like it and copy poses and velocities across. What is
lost is the solver's memory of its last impulses. docs/environments.md gives the drift that this causes.
"""

import importlib
import itertools
import math
import sys
from functools import cache, partial
from typing import Any

import numpy as np

from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import ROUNDING, Env
from stepswarm.envs.simulators.copy.engine import Engine, Export, family_of
from stepswarm.envs.simulators.copy.serializer import Serializer
from stepswarm.envs.simulators.families.box2d_scene import Scene, add_body, add_joint, scene_of
from stepswarm.envs.simulators.general import GeneralSimulator
from stepswarm.planner.support.arrays import Floats

# Box2D's rule: bodies fall asleep once all have been slower than this for half a second.
STILL_SPEED = 0.01
STILL_SPIN = math.radians(2)
SECONDS_TO_SLEEP = 0.5
# Below this speed, a jolt from restoring could decide whether a lander comes to rest.
SLOW_SPEED = 0.5
SETTLING_STEPS = 3
LANDER_ITERATIONS = 180, 60  # Of the solver, for velocities and for positions, as in the env's step.
WIND, WIND_PHASES = ("wind_idx", "torque_idx"), 9999  # The lander draws each phase from within so many steps.
# In metres, around a lander's hull. A plan that only just avoids a crash would not survive the drift.
MARGIN = 0.15
COURSE_SEED = 2**61 - 1  # No user is likely to play this one.
LIDAR_RANGE, LEG_REACH = 160 / 30, 0.5  # In metres. A lander stands a little higher than the second.


class World:
    """A private copy of a world, as the env sees it.

    The lander's bonus is paid when it falls asleep. Box2D's timer for that cannot be saved, and would run
    on from one restored state to the next, so sleeping is off and we keep the timer ourselves.

    Attributes:
        twins, joints: Ours, in the order of the scene.
        moving: Our dynamic bodies.
        still_for: The timer, in seconds.
    """

    def __init__(self, scene: Scene) -> None:
        self.world: Any = importlib.import_module("Box2D").b2World(gravity=scene.gravity, doSleep=False)
        self.twins = [add_body(self.world, body) for body in scene.bodies]
        self.joints = [add_joint(self.world, joint, self.twins) for joint in scene.joints]
        self.moving = [body for body in self.twins if body.mass > 0]
        self.still_for = 0.0
        self.listener: Any = None

    def replace_outside(self, left: float, right: float, sample: Floats | None) -> None:
        """Replace all that is fixed and lies beyond those two places by level ground.

        Args:
            sample: (points, 2) other ground to take instead, which is joined to the known ground gradually.
        """
        beyond: dict[int, list[Any]] = {-1: [], 1: []}
        for body in (body for body in self.twins if body.mass == 0):
            for fixture in body.fixtures:
                points = sorted(fixture.shape.vertices)
                if side := (points[0][0] > right - ROUNDING) - (points[-1][0] < left + ROUNDING):
                    beyond[side] += [(*point, fixture.friction) for point in points if len(points) == 2]
                    body.DestroyFixture(fixture)
        for side, points in beyond.items():
            if points:
                (x, y, friction), *_, (end, _, _) = sorted(points)[::side]
                ground = np.array([(x, y), (end, y)])
                if sample is not None:
                    ground = sample[sample[:, 0] > x - ROUNDING]
                    ground[:, 1] += (y - ground[0, 1]) * np.exp((x - ground[:, 0]) / LIDAR_RANGE)
                body = self.world.CreateStaticBody()
                for edge in itertools.pairwise(ground.tolist()):
                    body.CreateEdgeFixture(vertices=edge, friction=friction)

    def add_margin(self, body: Any) -> None:
        """Report a contact of `body` as soon as it comes near the ground. Its motion stays as it was.

        The margin is at most half of its present distance, so that no state begins with such a contact.
        """
        box2d = importlib.import_module("Box2D")
        own = body.fixtures[0]
        distances = (
            box2d.b2Distance(
                shapeA=own.shape, transformA=body.transform, shapeB=fixture.shape, transformB=other.transform
            ).distance
            for other in self.world.bodies
            if other.mass == 0
            for fixture in other.fixtures
        )
        shape = box2d.b2PolygonShape(vertices=own.shape.vertices)
        shape.radius = min(MARGIN, min(distances) / 2)
        body.CreateFixture(shape=shape, isSensor=True, filter=own.filterData)

    def Step(self, seconds: float, velocity_iterations: int, position_iterations: int) -> None:
        self.world.Step(seconds, velocity_iterations, position_iterations)
        self.world.warmStarting = True
        self.still_for = (
            float(np.float32(self.still_for) + np.float32(seconds)) if is_still(self.moving) else 0.0
        )
        if self.still_for >= SECONDS_TO_SLEEP:
            for body in self.moving:
                body.awake = False

    def save(self) -> Any:
        poses = [
            (*body.position, body.angle, *body.linearVelocity, body.angularVelocity) for body in self.moving
        ]
        return poses, self.still_for

    def load(self, state: Any) -> None:
        poses, self.still_for = state
        # Switching a body off destroys its contacts, which belong to whatever state was here before.
        for body, pose in zip(self.moving, poses, strict=True):
            body.active = False
            _place(body, *pose)
            body.active = body.awake = True
        self.world.contactManager.FindNewContacts()
        self.world.warmStarting = False

    def settle(self, state: Any, seconds: float) -> None:
        """Let the solver find again the impulses that hold slow bodies on the ground, without moving them.

        With none, the first steps after `load` jolt a lander at rest, and its timer never runs out.
        """
        if not self.world.contactCount or any(math.hypot(*pose[3:5]) > SLOW_SPEED for pose in state[0]):
            return
        for _ in range(SETTLING_STEPS):
            self.world.Step(seconds, *LANDER_ITERATIONS)
            self.world.warmStarting = True
            for body, pose in zip(self.moving, state[0], strict=True):
                _place(body, *pose)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.world, name)


def _place(body: Any, x: float, y: float, angle: float, x_speed: float, y_speed: float, spin: float) -> None:
    body.transform = (x, y), angle
    body.linearVelocity = (x_speed, y_speed)
    body.angularVelocity = spin


def is_still(bodies: list[Any]) -> bool:
    return all(
        abs(body.angularVelocity) <= STILL_SPIN and body.linearVelocity.length <= STILL_SPEED
        for body in bodies
    )


class Box2DEngine(Engine):
    name = "box2d"
    exact = False
    default_budget = 2048
    luck_matters = False
    attributes = (
        *("world", "lander", "hull", "moon", "terrain", "legs", "joints"),
        *("particles", "drawlist", "lidar", "fd_polygon", "fd_edge"),
    )
    hidden = WIND
    repeats = False
    resets = False
    _still_since: int | None = None

    def __init__(self, wrapped: Env) -> None:
        super().__init__(wrapped)
        # Walking is a sustained motion, and a landing is not.
        if family_of(wrapped, "gymnasium.envs.box2d.bipedal_walker"):
            self.step_seconds = 1 / wrapped.unwrapped.metadata["render_fps"]

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        return any(
            family_of(wrapped, f"gymnasium.envs.box2d.{name}") for name in ("lunar_lander", "bipedal_walker")
        )

    def is_reset(self, real: Any) -> bool:
        return hasattr(real, "legs")

    def export(self, real: Any) -> Export:
        attributes = dict.fromkeys(vars(real).keys() & self.attributes)
        return Export(attributes | {"world": scene_of(real) if self.is_reset(real) else None})

    def attach(self, real: Any, env: Any, serializer: Serializer) -> None:
        scene = scene_of(real)
        world = env.world = World(scene)
        for name, number in scene.named.items():
            setattr(env, name, world.twins[number])
        env.legs = [world.twins[number] for number in scene.legs]
        env.particles = []
        env.joints = [world.joints[number] for number in scene.motors]
        env.lidar = [kind() for kind in scene.rays]
        home = next(kind.__module__ for kind in type(real).__mro__ if "box2d" in kind.__module__)
        # The world holds no reference of its own to its listener.
        world.world.contactListener = world.listener = sys.modules[home].ContactDetector(env)

        # The real timer is hidden. It has run at least as long as we have seen the bodies at rest.
        now = read_stack(self.wrapped).elapsed
        if now is None or not is_still(world.moving):
            self._still_since = None
        else:
            self._still_since = now if self._still_since is None else min(now, self._still_since)
            world.still_for = (now - self._still_since) / real.metadata["render_fps"]

    def conceal(self, env: Any) -> dict[str, str]:
        if hasattr(env, "hull"):
            env.world.replace_outside(*self._shown_ground(env), _sample_course())
            return {"terrain": "taken from another course, where it has not been sensed"}
        env.world.replace_outside(*self._shown_ground(env), None)
        notes = {"moon": "taken to be level, where it has not been sensed"}
        if not getattr(env, "enable_wind", False):
            return notes
        vars(env).update(dict.fromkeys(WIND), step=partial(_step_in_wind, env))
        return notes | dict.fromkeys(WIND, "drawn anew for the walkers")

    def complete(self, env: Any, is_alone: bool) -> None:
        if hasattr(env, "lander"):
            env.world.add_margin(env.lander)

    def _shown_ground(self, env: Any) -> tuple[float, float]:
        """From where to where a player knows the ground: by lidar; or the pad, and what a lander has met."""
        if hasattr(env, "hull"):
            return -math.inf, env.hull.position.x + LIDAR_RANGE
        x, y = env.lander.position
        if y < env.helipad_y + LEG_REACH or scene_of(self.wrapped.unwrapped).touches_ground:
            return min(env.helipad_x1, x - 2 * LEG_REACH), max(env.helipad_x2, x + 2 * LEG_REACH)
        return env.helipad_x1, env.helipad_x2

    def save(self, env: Any) -> Any:
        return env.world.save()

    def load(self, env: Any, state: Any) -> None:
        env.world.load(state)
        if hasattr(env, "lander"):
            env.world.settle(state, 1 / env.metadata["render_fps"])


@cache
def _sample_course() -> Floats:
    """(points, 2) the walker's ground on a seed of our own. A gait learnt on level ground would stumble."""
    env = importlib.import_module("gymnasium.envs.box2d.bipedal_walker").BipedalWalker()
    env.reset(seed=COURSE_SEED)
    return np.column_stack([env.terrain_x, env.terrain_y])


def _step_in_wind(env: Any, action: Any) -> Any:
    for name in WIND:
        if getattr(env, name) is None:
            setattr(env, name, env.np_random.integers(-WIND_PHASES, WIND_PHASES))
    return type(env).step(env, action)


class Box2DSimulator(GeneralSimulator):
    engine_class = Box2DEngine
    response_steps = 40
