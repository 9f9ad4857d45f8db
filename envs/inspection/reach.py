"""What an env's code can reach, found by following the names that it mentions.

A name stands for every method, attribute and global that is so called, in the classes and modules met on
the way. So the result errs towards too much. Libraries are not followed, except the env's own package.
Nor are branches that run only with a `render_mode`, since a copy of the env has none.
"""

import functools
import itertools
import sys
import types
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.mentions import mentions_of

ATOMS = frozenset(
    {bool, int, float, complex, str, bytes, type(None), range}
    | {kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_)}
)
STEPPING = ("step", "action_masks", "get_state", "set_state")
FRAMEWORKS = ("gymnasium", "stepswarm")  # Of these, only the modules of the env's classes are followed.
PLAIN_BASES = ("builtins", "abc", "enum", "typing", *FRAMEWORKS)  # These call no method that is not named.
SAMPLED_ITEMS = 64  # Of a container. The rest are taken to be of the same classes.
MISSING: Any = object()


class Binding(NamedTuple):
    """A name in a class, in a module's or an object's dictionary, or in a closure's cell."""

    owner: Any
    name: str

    def get(self) -> Any:
        """The value, or `MISSING`."""
        owner = self.owner
        if type(owner) is not types.CellType:
            return (vars(owner) if isinstance(owner, type) else owner).get(self.name, MISSING)
        try:
            return owner.cell_contents
        except ValueError:
            return MISSING

    def set(self, value: Any) -> None:
        owner, name = self
        if isinstance(owner, dict) and value is MISSING:
            del owner[name]
        elif isinstance(owner, dict):
            owner[name] = value
        else:
            name = name if isinstance(owner, type) else "cell_contents"
            delattr(owner, name) if value is MISSING else setattr(owner, name, value)

    def __str__(self) -> str:
        owner = self.owner
        home = owner.get("__name__") if isinstance(owner, dict) else getattr(owner, "__name__", None)
        return self.name if home is None else f"{home}.{self.name}"


class Reach:
    """All that the methods called `entries` of an env's `layers`, and any `others`, can reach.

    Args:
        thorough: Also take all members of the user's classes and modules that may be used without being
            named: those that a library calls, as PyTorch calls `forward`, and those found by `getattr`.

    Attributes:
        names: The attributes, globals and strings that their code mentions.
        assigned: The attributes and globals that it assigns.
        modified: Those that it changes in place, as by `append` or by setting an item.
        read: Those that it loads for any purpose but to add to them.
        bindings: Those outside the env's own attributes: on classes, in modules and in closures.
        defaults: The default arguments and the attributes of its functions, by function.
        functions: Those whose code was read, but for the closures that the env owns.
    """

    def __init__(
        self,
        layers: list[Any],
        entries: Iterable[str] = STEPPING,
        others: Iterable[Any] = (),
        *,
        thorough: bool = False,
    ) -> None:
        self.names, self.assigned = set(entries), set[str]()
        self.modified, self.read, self._consulted = set[str](), set[str](), set[str]()
        self._loaded = set[str]()
        self.bindings: list[Binding] = []
        self.defaults: list[tuple[str, Any]] = []
        self.functions: list[types.FunctionType] = []
        self._is_thorough = thorough
        self._skipped = {"__init__", "__post_init__", "reset"} - self.names
        self._modules = {kind.__module__ for layer in layers for kind in type(layer).__mro__}
        self._packages = {package_of(name) for name in self._modules} - {*FRAMEWORKS}
        self._namespaces: list[Any] = []
        self._seen: dict[Any, Any] = {}
        self._is_dynamic = False
        self._functions: list[types.FunctionType] = []
        # A copy clears the render mode of the innermost layer alone.
        self._all_render = any(map(_has_render_mode, layers[:-1]))
        self._rendering_classes: set[str] = set()
        for layer in layers:
            self._seen[id(layer)] = layer
        for layer in layers:
            self._visit(type(layer))
            self._visit_parts(attributes_of(layer).values(), owned=True)
        self._visit_parts(others, owned=False)
        self._open_all()
        # Some functions may have been read before it was known that they render.
        if self._all_render or self._rendering_classes:
            for function in list(self._functions):
                self._follow_mentions(function)
            self._open_all()

    @property
    def objects(self) -> list[Any]:
        """All that was met, the values of the env's attributes included."""
        return list(self._seen.values())

    def reads(self, name: str) -> bool:
        """Whether the code may read an attribute of this name."""
        return self._is_dynamic or name in self.names

    def only_writes(self, name: str) -> bool:
        """Whether the code sets or adds to what has this name, as to a running total, and never uses it."""
        is_written = name in self.assigned or name in self.modified
        return is_written and not (self._is_dynamic or name in self._loaded)

    def only_tells(self, name: str) -> bool:
        """Whether the code only calls methods of what has this name, for no result, as of a progress bar."""
        return not self._is_dynamic and name in self.names and name not in self._consulted

    def has_met(self, value: Any) -> bool:
        return id(value) in self._seen

    def follows(self, module: str | None) -> bool:
        package = package_of(module)
        if package in sys.stdlib_module_names and not is_users(module):
            return False
        return module in self._modules or package in self._packages or is_users(module)

    def _open_all(self) -> None:
        n_seen = 0
        while n_seen != (n_seen := len(self._seen) + len(self.names) + len(self.assigned)):
            for owner in self._namespaces:
                self._open(owner)

    def _open(self, owner: Any) -> None:
        members = vars(owner) if isinstance(owner, type) else owner
        names = (self.names & members.keys()) | self.assigned
        if self._is_thorough and self._has_unnamed_uses(owner):
            names |= {name for name in members if name[:1] != "_" or callable(members[name])}
        if isinstance(owner, type):
            names |= {name for name in members if name[:2] == "__" and callable(members[name])}
            names -= self._skipped if issubclass(owner, gym.Env) else {"__dict__"}
        for name in sorted(names):
            self._bind(Binding(owner, name))

    def _has_unnamed_uses(self, owner: Any) -> bool:
        if not isinstance(owner, type):
            return self._is_dynamic and is_users(owner.get("__name__"))
        if not is_users(owner.__module__):
            return False
        bases = (base for base in owner.__mro__ if package_of(base.__module__) not in PLAIN_BASES)
        return self._is_dynamic or not all(self.follows(base.__module__) for base in bases)

    def _bind(self, binding: Binding) -> None:
        if (key := (id(binding.owner), binding.name)) not in self._seen:
            self._seen[key] = binding
            self.bindings.append(binding)
            self._visit(binding.get())

    def _visit(self, value: Any, *, owned: bool = False) -> None:
        """Find the classes, modules and functions in `value`. What the env `owned` is copied with it."""
        kind = type(value)
        if kind in ATOMS or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if kind is types.FunctionType:
            self._read(value, owned)
        elif isinstance(value, type):
            for base in value.__mro__:
                if self.follows(getattr(base, "__module__", "builtins")) and not any(
                    base is known for known in self._namespaces
                ):
                    self._namespaces.append(base)
        elif kind is types.ModuleType:
            if self.follows(value.__name__):
                self._namespaces.append(vars(value))
        elif isinstance(value, (list, tuple, set, frozenset, deque, dict)):
            self._visit(kind)
            items = value.values() if isinstance(value, dict) else value
            self._visit_parts(itertools.islice(items, SAMPLED_ITEMS), owned=owned)
        elif self.follows(module_of(value)):
            if _has_render_mode(value):
                self._all_render |= isinstance(value, gym.Env)
                self._rendering_classes.update(base.__name__ for base in kind.__mro__)
            self._visit(kind)
            self._visit_parts(attributes_of(value).values(), owned=owned)
        elif callable(value) or isinstance(value, (property, classmethod, functools.cached_property)):
            wrapped = ("__func__", "__self__", "__wrapped__", "fget", "fset", "func", "args", "keywords")
            self._visit_parts(
                (getattr(value, name, None) for name in wrapped if name in dir(value)), owned=owned
            )

    def _visit_parts(self, parts: Iterable[Any], *, owned: bool) -> None:
        for part in list(parts):
            self._visit(part, owned=owned)

    def _read(self, function: types.FunctionType, owned: bool) -> None:
        module = function.__globals__.get("__name__")
        if not self.follows(module):
            self._visit(vars(function).get("__wrapped__"), owned=owned)
            return
        if not (owned and (function.__closure__ or "<" in function.__qualname__)):
            self.functions.append(function)
        self._functions.append(function)
        self._follow_mentions(function)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if owned:
                self._visit(Binding(cell, name).get(), owned=True)
            else:
                self._bind(Binding(cell, name))
        defaults = function.__defaults__, function.__kwdefaults__, vars(function)
        self._visit(defaults, owned=owned)
        if any(defaults) and not owned:
            self.defaults.append((f"the defaults of {function.__qualname__}", defaults))

    def _follow_mentions(self, function: types.FunctionType) -> None:
        code = function.__code__
        renders = self._all_render or not self._rendering_classes.isdisjoint(code.co_qualname.split("."))
        mentions = mentions_of(function, renders=renders)
        self._all_render |= "render_mode" in mentions.assigned and code.co_name != "__init__"
        self.names |= mentions.names
        self.assigned |= mentions.assigned
        self.modified |= mentions.modified
        self.read |= mentions.read
        self._loaded |= mentions.loaded
        self._consulted |= mentions.consulted
        if not mentions.names.isdisjoint(("getattr", "vars", "__dict__")):
            self._is_dynamic |= is_users(function.__globals__.get("__name__"))
        for name in mentions.globals:
            if name in function.__globals__ or name in mentions.assigned:
                self._bind(Binding(function.__globals__, name))
        self._visit_parts((sys.modules.get(name) for name in mentions.imports), owned=False)


def _has_render_mode(thing: Any) -> bool:
    own = attributes_of(thing).get("render_mode", getattr(type(thing), "render_mode", None))
    return own is not None and not isinstance(own, property)


def module_of(value: Any) -> str:
    """The module of a value's class. Some compiled classes name none."""
    return getattr(type(value), "__module__", "builtins")


def package_of(module: str | None) -> str:
    return str(module).partition(".")[0]


@functools.lru_cache(maxsize=1024)
def is_users(module: str | None) -> bool:
    """Whether a module is the user's own: not part of Python, nor of a package that pip has put in place."""
    package = package_of(module)
    if package in FRAMEWORKS or package in sys.builtin_module_names:
        return False
    file = getattr(sys.modules.get(str(module)), "__file__", None)
    if file is None:
        return package not in sys.stdlib_module_names and not hasattr(sys.modules.get(package), "__path__")
    path = Path(file)
    folder = path.parents[min(str(module).count(".") + (path.stem == "__init__"), len(path.parents) - 1)]
    # With `pip install --target`, the user's own modules may lie beside the packages.
    is_installed = folder.name in ("site-packages", "dist-packages") or any(
        folder.glob(f"{package}-*.dist-info")
    )
    # Python's own extension modules, such as `math`, may lie in a folder of their own.
    is_pythons = (folder / "os.py").exists() or folder.name in ("lib-dynload", "DLLs")
    return not (is_installed or (package in sys.stdlib_module_names and is_pythons))


@functools.lru_cache(maxsize=1024)
def slots_of(kind: type) -> tuple[str, ...]:
    """The names under which instances of `kind` keep values in `__slots__`."""
    members = (item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return tuple(name for name, member in members if type(member) is types.MemberDescriptorType)


def attributes_of(thing: Any) -> Mapping[str, Any]:
    """An object's attributes, those in slots included."""
    own = getattr(thing, "__dict__", {})
    kind = type(thing)
    if not (slots := slots_of(kind)):  # type: ignore[arg-type]
        return own
    return {name: value for name, value in own.items() if name not in slots} | {
        name: getattr(thing, name) for name in slots if hasattr(thing, name)
    }


def set_attribute(thing: Any, name: str, value: Any) -> None:
    """Set what `attributes_of` reads, even on a frozen dataclass."""
    if name in slots_of(type(thing)):  # type: ignore[arg-type]
        object.__setattr__(thing, name, value)
    else:
        vars(thing)[name] = value
