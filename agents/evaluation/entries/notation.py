"""`name(key=value, ...)`, the way to give an env or an agent its settings; and settings as plain data."""

import ast
import dataclasses
import functools
import hashlib
import inspect
import math
import os
import pkgutil
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from stepswarm.agents.evaluation.entries.model_files import ModelFile
from stepswarm.envs.inspection.mentions import mentions_of
from stepswarm.envs.tabular.formats.archive import to_arrays
from stepswarm.envs.tabular.mdp import MDP
from stepswarm.planner.support.errors import UserValueError

FUNCTIONS = ("resample", "policy", "value", "model", "sync", "constraints")
SPELLINGS = {"true": True, "false": False, "none": None, "null": None}


def literal(text: str) -> Any:
    """A Python literal, or true, false or none in any case, or else the text itself."""
    try:
        return SPELLINGS[text.lower()] if text.lower() in SPELLINGS else ast.literal_eval(text)
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return text


def split_call(text: str) -> tuple[str, dict[str, Any]]:
    """The name and the settings in "cem(horizon=30)". Nothing is evaluated."""
    name, bracket, rest = text.strip().partition("(")
    if not bracket:
        return name, {}
    # Parsed as text, so that an unquoted value that is not Python, such as 8x8, is allowed.
    pairs = [part.partition("=") for part in split_commas(rest.removesuffix(")"))]
    if not rest.endswith(")") or not all(equals and key.strip().isidentifier() for key, equals, _ in pairs):
        raise UserValueError(f"{text!r} must have the form name(setting=value, ...)")
    return name.strip(), {key.strip(): literal(value.strip()) for key, _, value in pairs}


def split_commas(text: str) -> list[str]:
    """The parts of `text` between commas that are outside brackets and quotes."""
    parts = [""]
    depth = 0
    quote = ""
    for character in text:
        if character in "'\"" and quote in ("", character):
            quote = "" if quote else character
        elif not quote:
            depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0 and not quote:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def split_entries(entries: Iterable[str]) -> list[str]:
    """The parts of each of `entries`, as one list."""
    return [part for entry in entries for part in split_commas(entry)]


def labelled(what: str, given: Any) -> dict[str, Any]:
    """One item, several, or a mapping from labels to items, as the last."""
    if isinstance(given, Mapping):
        items = [(str(label), item) for label, item in given.items()]
    else:
        several = isinstance(given, Iterable) and not (isinstance(given, str) or callable(given))
        items = [(_label(item), item) for item in (given if several else [given])]
    found: dict[str, Any] = {}
    for label, item in items:
        if found.setdefault(label, item) != item:
            raise UserValueError(f"two {what} are called {label!r}: give a dict from labels to {what}")
    if not found:
        raise UserValueError(f"there are no {what} to compare")
    return found


def _label(item: Any) -> str:
    if isinstance(item, functools.partial):
        return _label(item.func)
    if isinstance(item, (str, os.PathLike)):
        return str(item)
    return str(getattr(item, "__name__", type(item).__name__))


def search_current_folder() -> None:
    """Let imports find the user's modules, as with `python -m`; but last, so that they shadow nothing."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def load(what: str, name: str) -> Any:
    """The object that "module:name" stands for."""
    search_current_folder()
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # A user's module may raise anything as it is imported.
        raise UserValueError(f"cannot load {what} {name!r}: {error}") from error


def load_functions(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings`, with the function in place of its name where one is given as "module:name" or a .zip."""
    named = {key: settings[key] for key in FUNCTIONS if isinstance(settings.get(key), str)}
    return {
        **settings,
        **{
            key: ModelFile(name) if name.lower().endswith(".zip") else load(key, name)
            for key, name in named.items()
        },
    }


def describe(value: Any, depth: int = 6) -> Any:
    """A comparison's settings as JSON data, which is the same in every process.

    A function is known by its name, its constants and what it captured; any other object, by its class.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, (bool, int, str)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return f"array {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
    if isinstance(value, MDP):
        return describe(to_arrays(value._parts))
    name = getattr(value, "__qualname__", type(value).__qualname__)
    if depth == 0:
        return name
    if isinstance(value, Mapping):
        return {str(key): describe(part, depth - 1) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [describe(part, depth - 1) for part in value]
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords], depth - 1)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [name, describe(vars(value), depth - 1)]
    if type(value).__module__.startswith("scipy.optimize."):
        return [name, describe({key: part for key, part in vars(value).items() if key != "hess"}, depth - 1)]
    if inspect.isfunction(value):
        code = value.__code__
        captured = inspect.getclosurevars(value)
        # What a function assigns, and any list or dict, may be its own running record and no setting.
        mentions = mentions_of(value)
        assigned = mentions.assigned | mentions.modified
        held = {
            key: part
            for key, part in (captured.globals | captured.nonlocals).items()  # type: ignore[operator]
            if isinstance(part, (bool, int, float, str, tuple)) and key not in assigned
        }
        constants = [part for part in code.co_consts if not inspect.iscode(part)]
        return [name, *describe([code.co_names, constants, value.__defaults__, held], depth)]
    return name
