"""Reading an MDP from a table with one row for each outcome."""

import dataclasses
import itertools
import os
import re
import warnings
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from stepswarm.envs.sheets import Sheet, read_sheets
from stepswarm.envs.tabular.table import TOLERANCE, Outcomes, check_size
from stepswarm.planner.arrays import Flags, Floats, Integers

COLUMNS = ("state", "action", "next_state", "probability", "reward")
CHUNK_ROWS = 100_000  # Cells as text take ten times the memory of the numbers that they become.
YES, NO = ("true", "t", "yes", "y", "1", "1.0", "1,0", "x"), ("false", "f", "no", "n", "0", "0.0", "0,0", "")
LIKE_TERMINAL = ("terminated", "done", "is_terminal", "end", "ends", "final")


class Listed(NamedTuple):
    outcomes: Outcomes
    states: tuple[str, ...]
    actions: tuple[str, ...]
    first_state: int


class Numbering(NamedTuple):
    """`numbers` (spellings,) gives each spelling in the file its place in `names`."""

    names: tuple[str, ...]
    numbers: Integers


def read_csv(path: str | os.PathLike[str], decimal: str | None, encoding: str) -> Listed:
    state_codes: dict[str, int] = {}
    action_codes: dict[str, int] = {}
    next_codes: dict[str, int] = {}
    parts: list[list[Any]] = [[] for _ in range(6)]
    for sheet in read_sheets(path, COLUMNS, CHUNK_ROWS, decimal=decimal, encoding=encoding):
        state, action, next_state, probability, reward = map(sheet.require, COLUMNS)
        chunk = (
            _encode(sheet.texts(state), state_codes),
            _encode(sheet.texts(action), action_codes),
            _encode(sheet.texts(next_state), next_codes),
            _shares(sheet, probability),
            sheet.numbers(reward),
            _endings(sheet),
        )
        for part, column in zip(parts, chunk, strict=True):
            part.append(column)
    origins, moves, reached, shares, rewards, ends = (np.concatenate(parts.pop(0)) for _ in range(6))
    # States are numbered as their own rows come, and then those that have none.
    reached = np.array([state_codes.setdefault(text, len(state_codes)) for text in next_codes], np.int32)[
        reached
    ]
    del next_codes

    # "Home" and "home" are one state, unless each has outcomes of its own for some action.
    options = itertools.product(_numberings(list(state_codes)), _numberings(list(action_codes)))
    for states, actions in options:
        check_size(len(states.names), len(actions.names))
        pairs = states.numbers[origins] * len(actions.names) + actions.numbers[moves]
        if np.bincount(pairs, shares).max() <= 1 + TOLERANCE:
            break
    for numbering, codes in ((states, state_codes), (actions, action_codes)):
        if len(numbering.names) < len(codes):
            read = zip(codes, (numbering.names[number] for number in numbering.numbers), strict=True)
            spelling, name = next((spelling, name) for spelling, name in read if spelling != name)
            warnings.warn(f"{path}: {spelling!r} is read as {name!r}", stacklevel=1)
    outcomes = Outcomes(pairs, shares, states.numbers[reached], rewards, ends)
    return Listed(outcomes, states.names, actions.names, int(states.numbers[origins[0]]))


def _encode(texts: Any, codes: dict[str, int]) -> Any:
    """(rows,) a code for each text. New ones are added to `codes`."""
    places, distinct = texts.factorize()
    return np.array([codes.setdefault(text, len(codes)) for text in distinct.tolist()], np.int32)[places]


def _numberings(spellings: list[str]) -> list[Numbering]:
    """With near spellings merged, if there are any; and as they stand."""
    first: dict[str, str] = {}
    merged = [
        first.setdefault(re.sub(r"^(\d+)\.0+$", r"\1", normalize("NFKC", text).casefold()), text)
        for text in spellings
    ]
    return [_number(texts) for texts in ([merged] if len(first) == len(spellings) else [merged, spellings])]


def _number(texts: list[str]) -> Numbering:
    """In order of appearance; or by value, if all are whole numbers, so that state "3" can be state 3."""
    names = list(dict.fromkeys(texts))
    if all(name.isdecimal() and len(name) < 20 for name in names):
        names.sort(key=int)
    places = {name: place for place, name in enumerate(names)}
    return Numbering(tuple(names), np.array([places[text] for text in texts], dtype=np.int64))


def _shares(sheet: Sheet, name: str) -> Floats:
    """(rows,) probabilities, which people also type as 80% or 1/3."""
    texts = sheet.texts(name)
    if not any("%" in text or "/" in text for text in texts.unique()):
        return sheet.numbers(name)
    parts = texts.str.replace(r"\s*%$", "/100", regex=True).str.extract(r"^(.*?\d)\s*/\s*([1-9]\d*)$")
    above = dataclasses.replace(sheet, cells=sheet.cells.assign(**{name: parts[0].fillna(texts)}))
    return np.asarray(above.numbers(name) / parts[1].fillna("1").astype(float))


def _endings(sheet: Sheet) -> Flags:
    if (name := sheet.find("terminal")) is None:
        # Ignoring such a column would give wrong values in silence.
        if alike := next(filter(None, map(sheet.find, LIKE_TERMINAL)), None):
            raise ValueError(f"{sheet.path} has a column {alike!r}: if it marks endings, call it 'terminal'")
        return np.zeros(len(sheet.cells), dtype=np.bool_)
    words = sheet.cells[name].str.lower()
    if (unknown := ~words.isin(YES + NO)).any():
        raise ValueError(f"{sheet.where(unknown, name)} is {words[unknown].iloc[0]!r}, not true or false")
    return np.asarray(words.isin(YES), dtype=np.bool_)
