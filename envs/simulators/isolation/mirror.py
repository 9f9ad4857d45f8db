"""Keeping the child's env like the user's.

An update sends the attributes of the env and its wrappers. It also sends whatever has changed among the
globals, class attributes, functions and objects that their code can reach. All of it is only read here.
"""

import linecache
import os
import sys
import types
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym

from stepswarm.envs.inspection.reach import (
    ATOMS,
    MISSING,
    STEPPING,
    Binding,
    Reach,
    attributes_of,
    is_users,
    module_of,
    package_of,
    set_attribute,
)
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import Env, SimulatorError
from stepswarm.envs.simulators.copy.engine import Call, Engine, Export
from stepswarm.envs.simulators.copy.hooks import HookedEngine, hooked_layer
from stepswarm.envs.simulators.copy.outside import Outside
from stepswarm.envs.simulators.copy.recipe import MIRRORED, REMEDY, Mirrored
from stepswarm.envs.simulators.isolation import files
from stepswarm.envs.simulators.isolation.host import Host
from stepswarm.envs.simulators.isolation.transport import LABELLED, Namespace, Rules, Unavailable, digest

# The kinds of entry: a name in a class or a module, a function, an object, the text of a notebook's cell, and
# the process's own settings.
NAME, FUNCTION, OBJECT, SOURCE, SETTINGS = range(5)


class Entry(NamedTuple):
    """One thing outside the env's attributes, and what the child is to give it."""

    kind: int
    target: Any
    name: str
    value: Any

    @property
    def key(self) -> tuple[int, int, str]:
        return self.kind, id(self.target.names if type(self.target) is Namespace else self.target), self.name


class Version(NamedTuple):
    """An entry as it was at one time.

    Attributes:
        mark: Equal for equal values.
        met: By label, the objects in it that have one.
        unpicklable: Those among them that cannot be pickled, so that their changes cannot be seen.
    """

    entry: Entry
    mark: Any
    met: dict[Any, Any]
    unpicklable: Sequence[Any] = ()


@dataclass
class Survey:
    """The env at one moment.

    Attributes:
        layers: It and its wrappers, outermost first.
        contents: For each of those, the attributes to send.
        hook_state: What `get_state()` gave, if the engine uses that.
        last: Calls for the child to make once it has the attributes.
        versions: By key, the entries.
        reach: What its code can reach.
        needs_fork: Whether the user's own steps reach something that only a new fork would bring up to date.
    """

    layers: list[Any]
    contents: list[dict[str, Any]]
    hook_state: Any
    last: list[Any]
    rules: Rules
    versions: dict[Any, Version]
    reach: Reach
    needs_fork: bool

    def packages(self) -> set[str]:
        """Those that the env's code names, and those of all that it holds."""
        objects = [
            *self.reach.objects,
            *(each for version in self.versions.values() for each in version.met.values()),
        ]
        with suppress(Exception):  # Sending the env will report it.
            objects += digest(self.contents, self.rules)[1].met.values()
        modules = {module_of(each) for each in objects}
        modules |= {each.__module__ for each in objects if isinstance(each, (type, types.FunctionType))}
        modules |= {each.__name__ for each in objects if isinstance(each, types.ModuleType)}
        return set(map(package_of, modules)) | self.reach.names

    def env_call(self) -> tuple[Any, ...]:
        # Which code is reached depends on the names that it mentions, and on the classes and functions met.
        kinds = (
            each.__code__ if type(each) is types.FunctionType else type(each) for each in self.reach.objects
        )
        outline = hash((frozenset(self.versions), frozenset(self.reach.names), frozenset(map(id, kinds))))
        return set_env, (self.layers, self.contents, self.hook_state, outline, self.last)


def survey(env: Env, engine: Engine, others: list[Any]) -> Survey:
    """`others` are further functions of the user's that the child will call."""
    stack = read_stack(env, whole=True)
    is_hooked = isinstance(engine, HookedEngine)
    # The child builds a second env for the handles that the hooks cover.
    entries = (*STEPPING, "reset", "__init__") if is_hooked else (*STEPPING, "reset")
    reach = Reach(stack.simulated, entries, others, thorough=True)
    layers = set(map(id, stack.layers))
    objects = [each for each in Outside(reach).instances if id(each) not in layers]
    export = engine.export(env.unwrapped)
    rules = Rules(layers | set(map(id, [*objects, *reach.functions])), layers, export.rebuilt, export.regions)
    versions = {entry.key: _version(entry, rules) for entry in _entries(reach, objects)}
    unseen = [
        each.entry
        for each in versions.values()
        if any(map(_may_change, each.unpicklable)) and _is_users(each.entry)
    ]
    return Survey(
        stack.layers,
        _contents(stack.layers, stack.simulated, export),
        _hook_state(stack.simulated) if is_hooked else None,
        export.last,
        rules,
        versions,
        reach,
        needs_fork=bool(unseen) and _are_stepped(unseen, stack.simulated),
    )


def digest_of(env: Env) -> bytes:
    """Of the attributes of an env that has no engine, and of its wrappers."""
    stack = read_stack(env)
    layers = set(map(id, stack.layers))
    return digest([attributes_of(layer) for layer in stack.simulated], Rules(layers, layers))[0]


def _contents(layers: list[Any], simulated: list[Any], export: Export) -> list[dict[str, Any]]:
    contents = [dict(attributes_of(layer)) for layer in layers]
    for layer, attributes in zip(layers, contents, strict=True):
        if not any(layer is each for each in simulated):
            # A wrapper that only watches may hold every frame of a video.
            for name, value in attributes.items():
                if type(value) not in ATOMS and not isinstance(value, (gym.Env, gym.Space)):
                    attributes[name] = None
    contents[-1] |= export.attributes
    return contents


def _hook_state(layers: list[Any]) -> Any:
    try:
        return hooked_layer(layers).get_state()
    except Exception as error:  # The env's own code may raise anything.
        raise SimulatorError(f"the env's get_state() failed with {error!r}. {REMEDY}") from error


def _entries(reach: Reach, objects: list[Any]) -> list[Entry]:
    entries = [Entry(SETTINGS, None, "", _settings())]
    for binding in reach.bindings:
        owner, name = binding
        if type(owner) is not types.CellType:
            entries.append(
                Entry(NAME, Namespace(owner) if type(owner) is dict else owner, name, binding.get())
            )
    for function in reach.functions:
        entries.append(Entry(FUNCTION, function, "__code__", function.__code__))
        cells = [Binding(cell, "").get() for cell in function.__closure__ or ()]
        parts = function.__defaults__, function.__kwdefaults__, vars(function), cells
        entries.append(Entry(FUNCTION, function, "", parts if any(parts) else None))
    for file in {function.__code__.co_filename for function in reach.functions}:
        # A text that has no time of modification is in no file.
        cached: Any = linecache.cache.get(file, ())
        if len(cached) > 1 and cached[1] is None:
            entries.append(Entry(SOURCE, None, file, cached))
    return entries + [Entry(OBJECT, each, "", dict(attributes_of(each))) for each in objects]


def _settings() -> tuple[str | None, dict[str, str], list[str]]:
    """The working folder, the environment variables and the path of modules."""
    folder, variables = None, dict(os.environ)
    with suppress(FileNotFoundError):
        folder = os.getcwd()
    if "jax" in sys.modules:
        variables["JAX_ENABLE_X64"] = str(int(sys.modules["jax"].config.jax_enable_x64))
        variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The user's process holds most of a GPU.
    return folder, variables, list(sys.path)


def _version(entry: Entry, rules: Rules) -> Version:
    value, target = entry.value, entry.target
    met = {entry.key[1]: target.names if type(target) is Namespace else target}
    if type(value) in ATOMS or value is MISSING:
        return Version(entry, id(value), met)
    if isinstance(value, LABELLED) or id(value) in rules.kept:
        return Version(entry, id(value), met | {id(value): value})
    try:
        mark, packer = digest(value, rules)
    except Exception:  # Pickling may fail in any way.
        return Version(entry, id(value), met | {id(value): value}, [value])
    return Version(entry, mark, met | packer.met, packer.unpicklable)


def _may_change(value: Any) -> bool:
    """False for an object that cannot be pickled, but holds no data: a function, or part of a thread."""
    return not (callable(value) or module_of(value) in ("_thread", "weakref"))


def _is_users(entry: Entry) -> bool:
    target = entry.target
    if type(target) is Namespace:
        return is_users(target.names.get("__name__"))
    return is_users(getattr(target, "__module__", "builtins"))


def _are_stepped(entries: list[Entry], layers: list[Any]) -> bool:
    """Whether `step` can reach any of `entries`."""
    reached = set(map(id, Reach(layers).objects))
    return any(id(each.value if each.kind == NAME else each.target) in reached for each in entries)


def is_left_to_import(version: Version) -> bool:
    """Whether a spawned child does better with what it imports: a library's code, or a connection."""
    kind, target, _, value = version.entry
    if kind == FUNCTION:
        return not is_users(target.__module__)
    if kind != NAME or (type(target) is Namespace and target.names.get("__name__") == "__main__"):
        return False
    if isinstance(target, type) and not is_users(target.__module__) and hasattr(type(value), "__get__"):
        return not (isinstance(value, types.FunctionType) and is_users(value.__globals__.get("__name__")))
    if isinstance(target, type) and isinstance(value, types.BuiltinFunctionType):
        return not is_users(target.__module__)
    is_library_object = not (isinstance(value, (dict, list, tuple)) or is_users(module_of(value)))
    return bool(version.unpicklable) and is_library_object


def set_env(
    host: Host, layers: list[Any], contents: list[dict[str, Any]], hook_state: Any, outline: int, _: Any
) -> None:
    # What a fork has inherited is kept, since its finalizers may act on something of the user's.
    if "inherited" not in host.objects:
        host.objects["inherited"] = [dict(attributes_of(layer)) for layer in layers]
    for layer, attributes in zip(layers, contents, strict=True):
        _fill(layer, attributes)
    host.env = layers[0]
    mirrored = MIRRORED.setdefault(id(layers[-1]), Mirrored(None))
    mirrored.hook_state, mirrored.originals = hook_state, {}
    if host.objects.get("outline") != outline:
        host.objects["outline"], mirrored.version = outline, object()


def set_originals(host: Host, layers: list[Any], contents: list[dict[str, Any]]) -> None:
    MIRRORED[id(layers[-1])].originals = dict(zip(map(id, layers), contents, strict=True))


def set_settings(host: Host, folder: str | None, variables: dict[str, str], paths: list[str]) -> None:
    if folder is not None:
        os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:] = paths


def set_entries(host: Host, entries: list[Entry]) -> None:
    for kind, target, name, value in entries:
        for mirrored in MIRRORED.values():
            mirrored.changed[id(target), name] = target
            mirrored.version = object()
        if kind == NAME:
            if (binding := Binding(target, name)).get() is not value:
                with suppress(AttributeError, TypeError):  # A compiled class cannot be changed.
                    binding.set(value)
        elif kind == OBJECT:
            _fill(target, value)
        elif kind == SOURCE:
            linecache.cache[name] = value
        elif kind == FUNCTION and name:
            target.__code__ = value
        elif kind == FUNCTION and value is not None:
            target.__defaults__, target.__kwdefaults__, target.__dict__, cells = value
            for cell, content in zip(target.__closure__ or (), cells, strict=True):
                if content is not MISSING:
                    cell.cell_contents = content


def set_aliases(host: Host, aliases: list[tuple[Any, str]]) -> None:
    files.redirect([Binding(*alias) for alias in aliases])


def _fill(target: Any, attributes: dict[str, Any]) -> None:
    if hasattr(target, "__dict__"):
        vars(target).clear()
    for name, value in attributes.items():
        set_attribute(target, name, value)


def withheld(value: Any, reason: str) -> Call:
    """What to send in place of an attribute that the child cannot receive."""
    return Call(Unavailable, (type(value).__name__, reason))
