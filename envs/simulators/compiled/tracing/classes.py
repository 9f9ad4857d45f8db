"""Noticing a change to a class that a traced step depends on, though it called nothing there.

A trace also rests on what a class lacks: with no `__bool__` its instances are true, and with no property of
that name an attribute is the instance's own. So the reader checks which methods each class has.
"""

import types
from collections.abc import Iterator
from typing import Any

from stepswarm.envs.inspection.reach import package_of
from stepswarm.envs.simulators.compiled.library.sequences import is_constant
from stepswarm.envs.simulators.compiled.symbolic.layouts import Layout
from stepswarm.envs.simulators.compiled.tracing.inputs import EQUAL, LENGTH, SAME, STATE, TYPE, Read, Reader
from stepswarm.envs.simulators.compiled.tracing.objects import is_library

METHODS = frozenset({types.FunctionType, property, staticmethod, classmethod})
GENERATED = ("__new__", "__init__", "__eq__")


def with_class_checks(reader: Reader) -> Reader:
    """`reader`, which then also checks the classes of all that it reads, other than those of libraries."""
    kinds = [*reader.kinds, *(kind for read in reader.reads for kind in _classes_read(read))]
    bases = dict.fromkeys(base for kind in dict.fromkeys(kinds) for base in kind.__mro__)
    checks = [
        Read(0, _outline, base, EQUAL, _outline(None, base))
        for base in bases
        if not is_library(base.__module__) and package_of(base.__module__) != "gymnasium"
    ]
    return reader._replace(reads=[*reader.reads, *checks])


def _classes_read(read: Read) -> Iterator[type]:
    if read.check in (TYPE, LENGTH):
        yield read.detail[0]
    elif read.check == SAME:
        yield read.detail if isinstance(read.detail, type) else type(read.detail)
    elif read.check == STATE:
        yield from _classes_in(read.detail)


def _classes_in(layout: Layout) -> Iterator[type]:
    for form in layout.forms:
        if isinstance(form.type, type):
            yield form.type
        for part in form.parts:
            yield from _classes_in(part)


def _outline(_: Any, kind: type) -> dict[str, Any]:
    """By name, what kind of method `kind` has; and the code of those that Python may have generated."""
    members = vars(kind)
    outline: dict[str, Any] = {name: type(each) for name, each in members.items() if type(each) in METHODS}
    # Those of a dataclass or a named tuple are imitated, and not traced.
    for name in GENERATED:
        if name in outline:
            function = getattr(members[name], "__func__", members[name])
            defaults = getattr(function, "__defaults__", None) or ()
            constants = [each for each in defaults if is_constant(each)]
            outline[name] = (getattr(function, "__code__", None), constants)
    return outline
