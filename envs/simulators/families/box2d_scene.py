"""A Box2D world as plain data, which can be pickled, and from which a world like it is built."""

import importlib
from typing import Any, NamedTuple

BODY = ("type", "position", "angle", "linearDamping", "angularDamping", "gravityScale", "fixedRotation")
MOTION = ("linearVelocity", "angularVelocity")
MASS = ("mass", "center", "I")
FIXTURE = ("density", "friction", "restitution")
FILTER = ("categoryBits", "maskBits", "groupIndex")
JOINT = ("motorEnabled", "limitEnabled", "limits", "motorSpeed")
Fields = dict[str, Any]


class Fixture(NamedTuple):
    kind: str
    shape: Fields
    fields: Fields


class Body(NamedTuple):
    fields: Fields
    fixtures: list[Fixture]
    mass: Fields
    motion: Fields


class Joint(NamedTuple):
    """A revolute joint between the two bodies that `ends` numbers."""

    ends: tuple[int, int]
    definition: Fields
    settings: Fields


class Scene(NamedTuple):
    """The world of a lander or a walker, without the particles of its exhaust.

    Attributes:
        named, legs, motors: The numbers of the bodies and joints that the env's attributes refer to.
        rays: The class of each lidar ray.
    """

    gravity: tuple[float, float]
    bodies: list[Body]
    joints: list[Joint]
    named: dict[str, int]
    legs: list[int]
    motors: list[int]
    rays: list[type]
    touches_ground: bool


def scene_of(env: Any) -> Scene:
    """Of a real env, a copy or a mirror."""
    if isinstance(env.world, Scene):
        return env.world
    world = getattr(env.world, "world", env.world)
    particles = getattr(env, "particles", [])
    bodies = [body for body in world.bodies if body not in particles]
    numbers = {body: number for number, body in enumerate(bodies)}
    return Scene(
        gravity=tuple(world.gravity),
        bodies=list(map(_read_body, bodies)),
        joints=[_read_joint(joint, numbers) for joint in world.joints],
        named={name: numbers[getattr(env, name)] for name in ("lander", "hull", "moon") if name in vars(env)},
        legs=[numbers[leg] for leg in env.legs],
        motors=[list(world.joints).index(joint) for joint in getattr(env, "joints", [])],
        rays=[type(ray) for ray in getattr(env, "lidar", [])],
        touches_ground=any(getattr(leg, "ground_contact", False) for leg in env.legs),
    )


def _read(owner: Any, names: tuple[str, ...]) -> Fields:
    """Vectors become tuples."""
    values = {name: getattr(owner, name) for name in names}
    return {name: getattr(value, "tuple", value) for name, value in values.items()}


def _read_body(body: Any) -> Body:
    fixtures = [_read_fixture(fixture) for fixture in body.fixtures if not fixture.sensor]
    if body.mass == 0:
        return Body(_read(body, BODY), fixtures, {}, {})
    return Body(_read(body, BODY), fixtures, _read(body.massData, MASS), _read(body, MOTION))


def _read_fixture(fixture: Any) -> Fixture:
    shape = fixture.shape
    outline = _read(shape, ("pos", "radius") if hasattr(shape, "pos") else ("vertices",))
    return Fixture(type(shape).__name__, outline, _read(fixture, FIXTURE) | _read(fixture.filterData, FILTER))


def _read_joint(joint: Any, numbers: dict[Any, int]) -> Joint:
    definition = {
        "localAnchorA": tuple(joint.GetLocalAnchorA()),
        "localAnchorB": tuple(joint.GetLocalAnchorB()),
        "referenceAngle": joint.GetReferenceAngle(),
        "maxMotorTorque": joint.GetMaxMotorTorque(),
    }
    return Joint((numbers[joint.bodyA], numbers[joint.bodyB]), definition, _read(joint, JOINT))


def add_body(world: Any, body: Body) -> Any:
    box2d = importlib.import_module("Box2D")
    made = world.CreateBody(**body.fields)
    for fixture in body.fixtures:
        made.CreateFixture(shape=getattr(box2d, fixture.kind)(**fixture.shape), **fixture.fields)
    if body.mass:
        made.massData = box2d.b2MassData(**body.mass)
    for name, value in body.motion.items():
        setattr(made, name, value)
    made.ground_contact = False
    return made


def add_joint(world: Any, joint: Joint, bodies: list[Any]) -> Any:
    first, second = joint.ends
    made = world.CreateRevoluteJoint(bodyA=bodies[first], bodyB=bodies[second], **joint.definition)
    for name, value in joint.settings.items():
        setattr(made, name, value)
    return made
