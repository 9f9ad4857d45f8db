"""Reading an MDP from a table with one row for each outcome."""

import dataclasses
import os
import re
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from stepswarm.envs.cells import Sheet
from stepswarm.envs.sheets import read_sheets
from stepswarm.envs.tabular.table import TOLERANCE, Outcomes, check_size
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.errors import UserValueError

COLUMNS = ("state", "action", "next_state", "probability", "reward")
CRAAM_COLUMNS = ("idstatefrom", "idaction", "idstateto", "probability", "reward")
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
    for sheet in read_sheets(path, COLUMNS + CRAAM_COLUMNS, CHUNK_ROWS, decimal=decimal, encoding=encoding):
        names = CRAAM_COLUMNS if sheet.find(CRAAM_COLUMNS[0]) and not sheet.find(COLUMNS[0]) else COLUMNS
        state, action, next_state, probability, reward = map(sheet.require, names)
        chunk = (
            _encode(sheet.texts(state), state_codes),
            _encode(sheet.texts(action), action_codes),
            _encode(sheet.texts(next_state), next_codes),
            _shares(sheet, probability),
            sheet.numbers(reward, minus_infinity=True),
            _endings(sheet),
        )
        for part, column in zip(parts, chunk, strict=True):
            part.append(column)
        check_size(len(state_codes), len(action_codes))
    origins, moves, reached, shares, rewards, ends = (np.concatenate(parts.pop(0)) for _ in range(6))
    # States are numbered as their own rows come, and then those that have none.
    reached = np.array([state_codes.setdefault(text, len(state_codes)) for text in next_codes], np.int32)[
        reached
    ]
    del next_codes

    states = _number(list(state_codes))
    actions = _number(list(action_codes))
    check_size(len(states.names), len(actions.names))
    origins = states.numbers[origins]
    reached = states.numbers[reached]
    pairs = origins * len(actions.names) + actions.numbers[moves]
    # "Aa" and "aa" are two states, if each is complete. Otherwise one may be a slip for the other.
    is_whole = np.isin(np.arange(len(states.names)), np.append(reached, origins[0]))
    is_whole[np.setdiff1d(reached[~ends], origins)] = False
    sums = np.bincount(pairs, shares)
    broken = np.flatnonzero((sums > 0) & (abs(sums - 1) > TOLERANCE))
    is_whole[broken // len(actions.names)] = False
    _refuse_slips(path, "states", states.names, np.flatnonzero(~is_whole))
    _refuse_slips(path, "actions", actions.names, broken % len(actions.names))
    outcomes = Outcomes(pairs, shares, reached, rewards, ends)
    return Listed(outcomes, states.names, actions.names, int(origins[0]))


def _refuse_slips(path: object, what: str, names: tuple[str, ...], incomplete: Integers) -> None:
    """Raise if one of the `incomplete` differs from another name only in case."""
    suspects = {names[place].casefold(): names[place] for place in incomplete.tolist()}
    for name in names if suspects else ():
        if (twin := suspects.get(name.casefold(), name)) != name:
            raise UserValueError(
                f"{path}: the {what} {name!r} and {twin!r} differ only in case, and {twin!r} lacks rows that "
                "it would need by itself. If they are one, spell them alike."
            )


def _encode(texts: Any, codes: dict[str, int]) -> Any:
    """(rows,) a code for each text. New ones are added to `codes`."""
    places, distinct = texts.factorize()
    return np.array([codes.setdefault(text, len(codes)) for text in distinct.tolist()], np.int32)[places]


def _number(spellings: list[str]) -> Numbering:
    """In order of appearance; or by value, if all are whole numbers, so that state "3" can be state 3."""
    first: dict[str, str] = {}
    # pandas writes 3.0 for 3, and an accented letter has two encodings.
    texts = [
        first.setdefault(re.sub(r"^(\d+)\.0+$", r"\1", normalize("NFC", text)), text)
        for text in map(_plain, spellings)
    ]
    names = list(dict.fromkeys(texts))
    if all(name.isdecimal() and len(name) < 20 for name in names):
        names.sort(key=int)
    places = {name: place for place, name in enumerate(names)}
    return Numbering(tuple(names), np.array([places[text] for text in texts], dtype=np.int64))


def _plain(text: str) -> str:
    """3 for 3.000000000000000000e+00, as `numpy.savetxt` writes it."""
    is_whole = re.fullmatch(r"\d\.\d+e\+\d\d", text) and float(text).is_integer()
    return str(int(float(text))) if is_whole else text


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
            raise UserValueError(
                f"{sheet.path} has a column {alike!r}: if it marks endings, call it 'terminal'"
            )
        return np.zeros(len(sheet.cells), dtype=np.bool_)
    words = sheet.cells[name].str.lower().str.replace(r"\.0+e\+00$", "", regex=True)
    if (unknown := ~words.isin(YES + NO)).any():
        raise UserValueError(f"{sheet.where(unknown, name)} is {words[unknown].iloc[0]!r}, not true or false")
    return np.asarray(words.isin(YES), dtype=np.bool_)
