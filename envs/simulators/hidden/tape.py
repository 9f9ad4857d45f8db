"""Random generators whose draws can be replaced one at a time, to see what each of them changes.

Each call in the env's code that draws, a site, has a stream of its own. So replacing a draw, or making
more draws at one site, leaves those of all other sites as they were.
"""

import random
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.utils import seeding

from stepswarm.envs.inspection.calls import name_call
from stepswarm.envs.inspection.reach import Binding
from stepswarm.envs.simulators.copy import dice
from stepswarm.envs.simulators.copy.patches import Patches

Site = tuple[str, int]  # As `name_call` gives it.
Block = tuple[Site, int, int]  # The draws of a site from one number up to another.
SEPARATE, SHUFFLE, DISTINCT = range(3)  # How a site's draws depend on each other.
NOT_DRAWS = ("get_state", "getstate", "set_state", "setstate", "spawn")
VECTORS = ("dirichlet", "multinomial", "multivariate_hypergeometric", "multivariate_normal", "permuted")
NUMPY, LEGACY, PYTHON = range(3)  # As in `dice.GENERATORS`.
SALT = 0x5EC2E75  # Keeps these streams apart from that of any env with a small seed.
OURS = (__name__, dice.__name__, Patches.__module__)


class Tape:
    """The draws of one reset.

    Args:
        number: Tapes of the same number give the same draws, except for those in `replaced`.
        salt: Chooses the replacements.
        pinned: By site, values to give in place of its draws.

    Attributes:
        constant: Sites that seed a generator alike in every episode, so that its draws are no chance.
        untaped: The families of the stand-ins that such a site has seeded.
        draws: By site, the values given.
        kinds: By site, `SEPARATE`, `SHUFFLE` or `DISTINCT`.
        seeds: By site, what it seeded a generator with.
    """

    def __init__(
        self,
        number: int,
        replaced: Sequence[Block] = (),
        salt: int = 0,
        pinned: Mapping[Site, Any] | None = None,
    ) -> None:
        self.number, self._replaced, self._salt, self._pinned = number, replaced, salt, pinned or {}
        self.constant: set[Site] = set()
        self.draws: dict[Site, list[Any]] = {}
        self.kinds: dict[Site, int] = {}
        self.seeds: dict[Site, str] = {}
        self.untaped: set[int] = set()
        self._streams: dict[Any, Any] = {}

    def is_chance(self, seed: Any) -> bool:
        """Note that the env seeds a generator here, and say whether its draws differ between episodes."""
        site = _site()
        if seed is not None:
            self.seeds[site] = repr(getattr(seed, "state", seed))
        return seed is None or site not in self.constant

    def draw(self, family: int, name: str, arguments: Any, keywords: Any) -> Any:
        site = _site()
        drawn, kind = self.draws.setdefault(site, []), _kind(name, arguments, keywords)
        self.kinds[site], start = kind, len(drawn)
        spans = [(low - start, high - start) for other, low, high in self._replaced if other == site]
        if kind == SHUFFLE:
            items = arguments[0] if hasattr(arguments[0], "__len__") else np.arange(arguments[0])
            order = self._order(site, len(items), spans)
            drawn += order.tolist()
            return _arrange(family, name, items, order)

        def make(salt: int) -> Any:
            return getattr(self._stream(site, family, salt), name)(*arguments, **keywords)

        value = make(0)
        is_many = _is_many(family, name, arguments, value)
        entries = _listed(value, is_many)
        chosen = [index for low, high in spans for index in range(max(0, low), min(high, len(entries)))]
        originals, pinned = list(entries), self._pinned.get(site, ())
        for _ in range(12 if chosen else 0):
            fresh = _listed(make(self._salt), is_many)
            for index in chosen:
                entries[index] = fresh[index]
            if not (chosen := [index for index in chosen if _is_same(entries[index], originals[index])]):
                break
        entries[: max(0, len(pinned) - start)] = pinned[start : start + len(entries)]
        drawn += entries
        if not (spans or len(pinned)):
            return value
        if is_many and family != PYTHON:
            return np.array(entries, dtype=value.dtype).reshape(value.shape)
        return entries if is_many else entries[0]

    def _order(self, site: Site, count: int, spans: list[tuple[int, int]]) -> Any:
        order = self._stream(site, NUMPY, 0).permutation(count)
        places = [index for low, high in spans for index in range(max(0, low), min(high, count))]
        if places:
            fresh = self._stream(site, NUMPY, self._salt)
            # One item can only move by changing places with another.
            places += (
                [(places[0] + 1 + fresh.integers(max(1, count - 1))) % count] if len(places) == 1 else []
            )
            ring = fresh.permutation(places)
            order[ring] = order[np.roll(ring, 1)]
        return order

    def _stream(self, site: Site, family: int, salt: int) -> Any:
        if (key := (site, family, salt)) not in self._streams:
            seed = zlib.crc32(repr((SALT, self.number, key)).encode())
            kind: Any = dice.GENERATORS[family]
            self._streams[key] = kind(np.random.PCG64(seed) if family != PYTHON else seed)
        return self._streams[key]


def _arrange(family: int, name: str, items: Any, order: Any) -> Any:
    """What a call that shuffles returns, having put `items` in `order`."""
    is_array = isinstance(items, np.ndarray) or (family != PYTHON and name != "shuffle")
    arranged = np.asarray(items)[order] if is_array else [items[index] for index in order]
    if name != "shuffle":
        return arranged
    for index, item in enumerate(arranged):
        items[index] = item
    return None


def _site() -> Site:
    frame: Any = sys._getframe(1)
    while frame.f_globals.get("__name__") in OURS:
        frame = frame.f_back
    return name_call(frame)


def _kind(name: str, arguments: Any, keywords: Any) -> int:
    if name in ("shuffle", "permutation") and len(arguments) == 1 and not keywords:
        return SHUFFLE
    replaces = keywords.get("replace", arguments[2] if len(arguments) > 2 else True)
    if not arguments or not (name == "sample" or (name == "choice" and not replaces)):
        return SEPARATE
    wanted = keywords.get("size", keywords.get("k", arguments[1] if len(arguments) > 1 else None))
    offered = len(arguments[0]) if hasattr(arguments[0], "__len__") else arguments[0]
    return SHUFFLE if wanted == offered and not {"p", "counts"} & keywords.keys() else DISTINCT


def _is_many(family: int, name: str, arguments: Any, value: Any) -> bool:
    """Whether `value` holds several draws, and is not one draw with several parts."""
    if family == PYTHON:
        return name in ("choices", "sample")
    is_row = name == "choice" and bool(arguments) and np.ndim(arguments[0]) > 1
    return isinstance(value, np.ndarray) and value.ndim > 0 and name not in VECTORS and not is_row


def _listed(value: Any, is_many: bool) -> list[Any]:
    return (
        [value] if not is_many else value.ravel().tolist() if isinstance(value, np.ndarray) else list(value)
    )


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (np.isscalar(first) and np.isscalar(second) and bool(first == second))


def _taped(family: int, base: type) -> type:
    """A subclass of `base` that draws from the tape while one is playing."""

    def taped(name: str) -> Callable[..., Any]:
        def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
            tape = PATCHES.local.context
            if tape is not None and name == "seed":
                is_chance = tape.is_chance(next(iter([*arguments, *keywords.values()]), None))
                tape.untaped = tape.untaped - {family} if is_chance else tape.untaped | {family}
            elif tape is not None and family not in tape.untaped:
                return tape.draw(family, name, arguments, keywords)
            return getattr(base, name)(self, *arguments, **keywords)

        return method

    names = [
        name
        for name in dir(base)
        if name[0] != "_" and callable(getattr(base, name)) and name not in NOT_DRAWS
    ]
    return type(base.__name__, (base,), {name: taped(name) for name in names})


class TapedDice(dice.Dice):
    """Dice whose stand-ins draw from a tape, inside `PATCHES.applied(tape)`."""

    classes: ClassVar[tuple[type, ...]] = tuple(_taped(*pair) for pair in enumerate(dice.Dice.classes))

    def __init__(self) -> None:
        super().__init__()
        # Made later, a stand-in would seed itself in the middle of a tape.
        for family in (LEGACY, PYTHON):
            self._own(family)

    def new_generator(self, original: Any, seed: Any = None) -> Any:
        tape = PATCHES.local.context
        return (
            super().new_generator(original, seed) if tape is None else _construct(NUMPY, tape, original, seed)
        )


def _construct(family: int, tape: Tape, original: Any, *arguments: Any, **keywords: Any) -> Any:
    """A generator that the env makes for itself."""
    if tape.is_chance(next(iter([*arguments, *keywords.values()]), None)):
        return dice.PATCHES.local.context._own(family)
    return original(*arguments, **keywords)


def _seed_env(tape: Tape, original: Any, seed: int | None = None) -> Any:
    return (dice.PATCHES.local.context.generator, seed) if tape.is_chance(seed) else original(seed)


PATCHES = Patches()
PATCHES.add(Binding(vars(seeding), "np_random"), _seed_env)
for _family, (_module, _name) in enumerate(
    ((np.random, "Generator"), (np.random, "RandomState"), (random, "Random"))
):
    PATCHES.add(Binding(vars(_module), _name), partial(_construct, _family))
