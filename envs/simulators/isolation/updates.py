"""The entries of an update, and the calls by which the child applies one to its mirror of the env."""

import linecache
import types
from contextlib import suppress
from typing import Any, NamedTuple

from stepswarm.envs.inspection.reach import (
    ATOMS,
    MISSING,
    Binding,
    attributes_of,
    set_attribute,
)
from stepswarm.envs.simulators.copy.copy_options import MIRRORED, Mirrored
from stepswarm.envs.simulators.isolation import files
from stepswarm.envs.simulators.isolation.host import Host
from stepswarm.envs.simulators.isolation.transport import (
    LABELLED,
    Namespace,
)

# The kinds of entry: a name in a class or a module, one for a list that is never read, a function, an
# object, the text of a notebook's cell, the process's own settings, and a name that an import may have set.
NAME, LOG, FUNCTION, OBJECT, SOURCE, SETTINGS, IMPORTED = range(7)


class Entry(NamedTuple):
    """One thing outside the env's attributes, and what the child is to give it."""

    kind: int
    target: Any
    name: str
    value: Any

    @property
    def key(self) -> tuple[int, int, str]:
        return self.kind, id(self.target.names if type(self.target) is Namespace else self.target), self.name

    def data(self) -> list[Any]:
        """The objects in it that are neither code nor plain containers."""
        found = []
        waiting = [self.value]
        seen = set[int]()
        while waiting:
            value = waiting.pop()
            if (
                type(value) in ATOMS
                or isinstance(value, (*LABELLED, types.FunctionType))
                or id(value) in seen
            ):
                continue
            seen.add(id(value))
            if type(value) in (dict, list, tuple, set):
                waiting += value.values() if type(value) is dict else value
            else:
                found.append(value)
        return found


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
    mirrored.hook_state = hook_state
    mirrored.originals = {}
    if host.objects.get("outline") != outline:
        host.objects["outline"] = outline
        mirrored.version = object()


def set_originals(host: Host, layers: list[Any], contents: list[dict[str, Any]]) -> None:
    MIRRORED[id(layers[-1])].originals = dict(zip(map(id, layers), contents, strict=True))


def set_entries(host: Host, entries: list[Entry]) -> None:
    for kind, target, name, value in entries:
        for mirrored in MIRRORED.values():
            mirrored.changed[id(target), name] = target
            mirrored.version = object()
        if kind == NAME:
            _set_name(Binding(target, name), value)
        elif kind == IMPORTED:
            if type(Binding(target, name).get()).__name__ != value[0]:
                _set_name(Binding(target, name), value[1])
        elif kind == LOG:
            Binding(target, name).set([])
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


def clear_caches(host: Host, caches: list[Any]) -> None:
    for cache in caches:
        cache.cache_clear()


def set_aliases(host: Host, aliases: list[tuple[Any, str]]) -> None:
    files.redirect([Binding(*alias) for alias in aliases])


def _set_name(binding: Binding, value: Any) -> None:
    if binding.get() is not value:
        with suppress(AttributeError, TypeError):  # A compiled class cannot be changed.
            binding.set(value)


def _fill(target: Any, attributes: dict[str, Any]) -> None:
    if hasattr(target, "__dict__"):
        vars(target).clear()
    for name, value in attributes.items():
        set_attribute(target, name, value)
