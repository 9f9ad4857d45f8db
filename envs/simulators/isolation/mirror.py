"""Reading the user's env, to keep the child's like it. `updates.py` applies what is read.

An update sends the attributes of the env and its wrappers. It also sends whatever has changed among the
globals, class attributes, functions and objects that their code can reach. All of it is only read here.
"""

import enum
import functools
import linecache
import sys
import types
from collections.abc import Iterable, Sequence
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
)
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import Env, SimulatorError
from stepswarm.envs.simulators.copy.copy_options import REMEDY
from stepswarm.envs.simulators.copy.engine import Call, Engine, Export
from stepswarm.envs.simulators.copy.hooks import HookedEngine, hooked_layer
from stepswarm.envs.simulators.copy.outside import Outside
from stepswarm.envs.simulators.isolation.settings import read_settings
from stepswarm.envs.simulators.isolation.transport import (
    LABELLED,
    Namespace,
    Packer,
    Rules,
    Unavailable,
    digest,
)
from stepswarm.envs.simulators.isolation.updates import (
    FUNCTION,
    IMPORTED,
    LOG,
    NAME,
    OBJECT,
    SETTINGS,
    SOURCE,
    Entry,
    set_env,
)

CACHED = type(functools.cache(abs))


class Version(NamedTuple):
    """An entry as it was at one time.

    Attributes:
        mark: Equal for equal values.
        met: By label, the objects in it that have one.
        unpicklable: Those among them that cannot be pickled, so that their changes cannot be seen.
        closures: The functions in it that have no label.
    """

    entry: Entry
    mark: Any
    met: dict[Any, Any]
    unpicklable: Sequence[Any] = ()
    closures: Sequence[types.FunctionType] = ()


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

    def unreached(self, objects: Iterable[Any], closures: Iterable[types.FunctionType]) -> dict[int, Any]:
        """By the id of a class or of code, the user's code among these that `reach` has missed.

        It does not look inside a library's objects, nor far into a long list.
        """
        reach = self.reach
        found = {}
        for each in objects:
            if _is_users_code(each) and not reach.has_met(each):
                found[id(each if isinstance(each, type) else each.__code__)] = each
        for each in closures:
            if not reach.has_met(each) and is_users(each.__globals__.get("__name__")):
                # Only its code and its globals matter. Its state is sent with it.
                cells = tuple(types.CellType() for _ in each.__code__.co_freevars)
                found[id(each.__code__)] = types.FunctionType(each.__code__, each.__globals__, closure=cells)
        return found

    def caches(self) -> list[Any]:
        """The user's functions under `functools.lru_cache`."""
        return [each for each in self.reach.objects if type(each) is CACHED and is_users(each.__module__)]

    def env_call(self) -> tuple[Any, ...]:
        # Which code is reached depends on the names that it mentions, and on the classes and functions met.
        kinds = (
            each.__code__ if type(each) is types.FunctionType else type(each) for each in self.reach.objects
        )
        outline = hash((frozenset(self.versions), frozenset(self.reach.names), frozenset(map(id, kinds))))
        return set_env, (self.layers, self.contents, self.hook_state, outline, self.last)


def survey(env: Env, engine: Engine, others: list[Any], refused: dict[int, tuple[Any, str]]) -> Survey:
    """`others` are further functions and classes of the user's that the child may call."""
    stack = read_stack(env, whole=True)
    is_hooked = isinstance(engine, HookedEngine)
    # The child builds a second env for the handles that the hooks cover.
    entries = (*STEPPING, "reset", "__init__") if is_hooked else (*STEPPING, "reset")
    reach = Reach(stack.simulated, entries, others, thorough=True)
    layers = set(map(id, stack.layers))
    objects = [each for each in Outside(reach).instances if id(each) not in layers] + _members_of_enums(reach)
    export = engine.export(env.unwrapped)
    kept = layers | set(map(id, [*objects, *reach.functions]))
    rules = Rules(kept, layers, refused, export.rebuilt, export.regions)
    versions = {entry.key: _version(entry, rules) for entry in _entries(reach, objects)}
    unseen = [each.entry for each in versions.values() if _may_change_unseen(each, reach, rules)]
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


def _is_users_code(value: Any) -> bool:
    if not (isinstance(value, (type, types.FunctionType)) and is_users(value.__module__)):
        return False
    # A compiled class may name a module that does not exist.
    classes = value.__mro__ if isinstance(value, type) else ()
    members = (member for base in classes for member in vars(base).values())
    return not classes or any(isinstance(member, (types.FunctionType, property)) for member in members)


def _members_of_enums(reach: Reach) -> list[Any]:
    """Those of the user's. A class that is sent by value loses their attributes."""
    kinds: list[Any] = [
        each for each in reach.objects if isinstance(each, enum.EnumType) and is_users(each.__module__)
    ]
    return [member for kind in kinds for member in kind.__members__.values()]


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
    entries = [Entry(SETTINGS, None, "", read_settings())]
    for binding in reach.bindings:
        owner, name = binding
        # A log that is only appended to may be long, and differs at each decision.
        is_log = (
            type(owner) is not types.CellType
            and type(binding.get()) is list
            and name in reach.modified
            and reach.only_tells(name)
        )
        if is_log and name not in reach.read:
            entries.append(Entry(LOG, Namespace(owner) if type(owner) is dict else owner, name, None))
        elif type(owner) is not types.CellType:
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


def _version(entry: Entry, rules: Rules) -> Version:
    value = entry.value
    target = entry.target
    met = {entry.key[1]: target.names if type(target) is Namespace else target}
    if type(value) in ATOMS or value is MISSING:
        return Version(entry, id(value), met)
    if isinstance(value, LABELLED) or id(value) in rules.kept:
        return Version(entry, id(value), met | {id(value): value})
    try:
        mark, packer = digest(value, rules)
        if _refuse_live_objects(entry, packer, rules):
            mark, packer = digest(value, rules)
    except Exception:  # Pickling may fail in any way.
        return Version(entry, id(value), met | {id(value): value}, [value])
    return Version(entry, mark, met | packer.met, packer.unpicklable, packer.closures)


def _refuse_live_objects(entry: Entry, packer: Packer, rules: Rules) -> bool:
    """Take a library's object that is tied to something live, as a widget is, for one that cannot be pickled.

    Its pickle may draw in much of the user's program. Returns whether there were any new ones.
    """
    n_before = len(rules.refused)
    if any(_may_change(each) and id(each) not in rules.refused for each in packer.unpicklable):
        for part in entry.data():
            if is_users(module_of(part)) or id(part) in rules.kept or isinstance(part, gym.Env):
                continue
            if live := list(filter(_may_change, digest(part, rules)[1].unpicklable)):
                rules.refused[id(part)] = part, f"a {type(live[0]).__name__} cannot be pickled"
    return len(rules.refused) > n_before


def _may_change_unseen(version: Version, reach: Reach, rules: Rules) -> bool:
    entry = version.entry
    if not any(_may_change(each) or id(each) in rules.refused for each in version.unpicklable):
        return False
    return _is_users(entry) and not (entry.kind == NAME and reach.only_tells(entry.name))


def _may_change(value: Any) -> bool:
    """False for an object that cannot be pickled, but holds no data: a function, or part of a thread."""
    is_function = callable(value) and hasattr(value, "__name__")
    return not (is_function or module_of(value) in ("_thread", "weakref"))


def _is_users(entry: Entry) -> bool:
    target = entry.target
    if type(target) is Namespace:
        return is_users(target.names.get("__name__"))
    return is_users(getattr(target, "__module__", "builtins"))


def _are_stepped(entries: list[Entry], layers: list[Any]) -> bool:
    """Whether `step` can reach any of `entries`."""
    reached = set(map(id, Reach(layers).objects))
    return any(id(each.value if each.kind == NAME else each.target) in reached for each in entries)


def for_spawned_child(version: Version) -> Entry | None:
    """The entry to send. Such a child does better with its own import of a library's code or handle."""
    kind, target, name, value = entry = version.entry
    if kind == FUNCTION:
        return entry if is_users(target.__globals__.get("__name__")) else None
    if kind != NAME:
        return entry
    if isinstance(target, type) and target.__module__ not in sys.modules and not _is_users_code(target):
        return None  # A compiled class that the child could not import.
    is_member = hasattr(type(value), "__get__") or isinstance(value, types.BuiltinFunctionType)
    if is_member and isinstance(target, type) and not is_users(target.__module__):
        is_patched = isinstance(value, types.FunctionType) and is_users(value.__globals__.get("__name__"))
        return entry if is_patched else None
    is_library_object = not (isinstance(value, (dict, list, tuple)) or is_users(module_of(value)))
    if version.unpicklable and is_library_object:
        return Entry(IMPORTED, target, name, (type(value).__name__, value))
    return entry


def withheld(value: Any, reason: str) -> Call:
    """What to send in place of an attribute that the child cannot receive."""
    return Call(Unavailable, (type(value).__name__, reason))
