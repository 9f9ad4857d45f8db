"""Making a private copy of an env and its wrappers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepswarm.envs.inspection.reach import Reach, attributes_of, set_attribute
from stepswarm.envs.inspection.wrappers import Stack
from stepswarm.envs.simulators.base import NotCopyable
from stepswarm.envs.simulators.copy.buffers import Constants
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.hooks import HookedEngine, hooked_layer, set_state
from stepswarm.envs.simulators.copy.proxies import GeneratorProxies
from stepswarm.envs.simulators.copy.serializer import Serializer

Place = tuple[int, str]  # A layer's position, and the name of one of its attributes.
DESCRIPTIONS = frozenset({"spec", "_cached_spec", "_saved_kwargs", "metadata", "_metadata"})
REMEDY = "Give the env get_state() and set_state(state), or register a simulator: see docs/your-own-env.md."


@dataclass
class Mirrored:
    """What the child process is told of the user's env, besides the attributes of its mirror.

    Attributes:
        hook_state: What `get_state()` gave. The mirror has none of the env's handles.
        version: It stays the same while the env's code reaches the same things, with the same values.
        changed: By (id, name), the classes, namespaces, functions and objects that the user has changed.
        originals: By the id of a layer, its attributes as they were before their own pickling changed them.
    """

    hook_state: Any
    version: object = field(default_factory=object)
    changed: dict[tuple[int, str], Any] = field(default_factory=dict)
    originals: dict[int, dict[str, Any]] = field(default_factory=dict)


MIRRORED: dict[int, Mirrored] = {}  # By the id of the unwrapped mirror.


@dataclass
class CopyOptions:
    """How to copy one env.

    Attributes:
        sentinels: Objects that the env's code names, so that a copy must hold the very same.
        changing: Places that steps are known to modify in place; or None to assume no constants.
        conceals: Whether the engine is to take out the hidden state that it knows of.
    """

    engine: Engine
    proxies: GeneratorProxies
    constants: Constants
    changing: set[Place] | None
    conceals: bool = True
    reach: Reach = field(init=False)
    sentinels: list[Any] = field(default_factory=list)


def fill_layers(layers: list[Any], stack: Stack, copy_options: CopyOptions) -> list[Any]:
    """Make the empty `layers` copies of `stack.simulated`. Returns what their functions have captured."""
    engine = copy_options.engine
    base = layers[-1]
    hooked = hooked_layer(stack.simulated) if isinstance(engine, HookedEngine) else None
    copy_options.constants.begin()
    copier = Serializer(copy_options.proxies, copies_functions=True, constants=copy_options.constants)
    position = 0
    for value in copy_options.sentinels:
        copier.pin(value, value, id(value))
    for layer in stack.layers:
        # A wrapper that is left out is replaced by the next layer inside it.
        copier.pin(layer, layers[position], id(layer))
        position += layer is stack.simulated[position]
    real = stack.simulated[-1]
    contents = []
    engine.prepare(real, base, copier, copy_options.reach)
    for layer in stack.simulated:
        left_out = DESCRIPTIONS | (engine.owns(real) if layer is real else set())
        contents.append({name: value for name, value in attributes_of(layer).items() if name not in left_out})
    try:
        frozen = copier.freeze((contents, None if hooked is None else _hook_state(hooked, real)))
        copier.stand_ins |= copy_options.proxies.twins_among(copier.generators)
        copies, state = copier.thaw(frozen)
    except Exception as error:
        owners = zip(stack.simulated, contents, strict=True)
        names = [f"{type(layer).__name__}.{name}" for layer, own in owners for name in copier.uncopyable(own)]
        raise NotCopyable(
            f"{', '.join(names) or 'the state'} cannot be copied ({error}). {REMEDY}"
        ) from error
    for layer, original, attributes in zip(layers, stack.simulated, copies, strict=True):
        described = {name: value for name, value in attributes_of(original).items() if name in DESCRIPTIONS}
        for name, value in (attributes | described).items():
            set_attribute(layer, name, value)
    set_attribute(base, "render_mode", None)
    set_attribute(base, "_np_random_seed", -1)
    if not isinstance(getattr(base, "_np_random", None), np.random.Generator):
        set_attribute(base, "_np_random", copy_options.proxies.generator)
    engine.attach(real, base, copier)
    if hooked is not None:
        set_state(hooked_layer(layers), layers, state, [dict(attributes_of(layer)) for layer in layers])
    return [(function.__closure__, function.__defaults__) for function in copier.functions]


def _hook_state(hooked: Any, real: Any) -> Any:
    return MIRRORED[id(real)].hook_state if id(real) in MIRRORED else hooked.get_state()
