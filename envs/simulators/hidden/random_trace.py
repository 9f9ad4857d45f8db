"""Random generators whose draws can be replaced one at a time, to see what each of them changes.

Each call in the env's code that draws, a site, has a stream of its own. So replacing a draw, or making
more draws at one site, leaves those of all other sites as they were.
"""

import random
import sys
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium.utils import seeding

from stepswarm.envs.inspection.calls import name_call
from stepswarm.envs.inspection.reach import Binding
from stepswarm.envs.simulators.copy import proxies
from stepswarm.envs.simulators.copy.patches import Patches

Site = tuple[str, int]  # As `name_call` gives it.
SEPARATE, SHUFFLE, DISTINCT = range(3)  # How a site's draws depend on each other.
NOT_DRAWS = ("get_state", "getstate", "set_state", "setstate", "spawn")
VECTORS = ("dirichlet", "multinomial", "multivariate_hypergeometric", "multivariate_normal", "permuted")
NUMPY, LEGACY, PYTHON = range(3)  # As in `proxies.GENERATORS`.
SALT = 0x5EC2E75  # Keeps these streams apart from that of any env with a small seed.
OURS = (__name__, proxies.__name__, Patches.__module__)
EXTREME_OF = 256  # An extreme draw is the least or the greatest of so many, and sets off a rare event.
MOST_EXTREME = 64  # Draws at one site. A loop that rejects extreme ones would never end.
REDRAWS = 12  # Tries at a replacement that differs from the original.


class Change(NamedTuple):
    """A replacement for one draw of a site, or with no `index` for all of them.

    Attributes:
        salt: Chooses the new value.
        share: How much of the way to it a real number moves.
    """

    site: Site
    position: int | None
    salt: int
    share: float = 1.0


class RandomTrace:
    """The draws of one reset or step.

    Args:
        number: Traces of the same number give the same draws, apart from their `changes`.
        extreme: -1 or 1 makes each draw of numbers very low or very high.

    Attributes:
        constant: Sites that seed a generator alike in every episode, so that its draws are not random.
        families: Those of the generators that have been drawn from.
        untraced: The families of the stand-ins that such a site has seeded.
        draws: By site, the values given.
        kinds: By site, `SEPARATE`, `SHUFFLE` or `DISTINCT`.
        seeds: By site, what it seeded a generator with.
    """

    def __init__(self, number: int, changes: Sequence[Change] = (), extreme: int = 0) -> None:
        self.number = number
        self.changes = changes
        self.extreme = extreme
        self.constant: set[Site] = set()
        self.draws: dict[Site, list[Any]] = {}
        self.kinds: dict[Site, int] = {}
        self.seeds: dict[Site, str] = {}
        self.families: set[int] = set()
        self.untraced: set[int] = set()
        self._streams: dict[Any, Any] = {}

    def changed(self, *changes: Change) -> "RandomTrace":
        """A trace that has not been played, with these further changes."""
        return RandomTrace(self.number, [*self.changes, *changes], self.extreme)

    def is_random(self, seed: Any) -> bool:
        """Note that the env seeds a generator here, and say whether its draws differ between episodes."""
        site = _site()
        if seed is not None:
            self.seeds[site] = repr(getattr(seed, "state", seed))
        return seed is None or site not in self.constant

    def draw(self, family: int, name: str, arguments: Any, keywords: Any) -> Any:
        site = _site()
        drawn = self.draws.setdefault(site, [])
        self.families.add(family)
        self.kinds[site] = _kind(name, arguments, keywords)
        changes = [change for change in self.changes if change.site == site]
        salt = next((change.salt for change in reversed(changes) if change.position is None), 0)
        if self.kinds[site] == SHUFFLE:
            items = arguments[0] if hasattr(arguments[0], "__len__") else np.arange(arguments[0])
            order = self._stream(site, NUMPY, salt).permutation(len(items))
            for place, change in _within(changes, len(drawn), len(items)):
                # One item can only move by changing places with another.
                other = (place + 1 + self._stream(site, NUMPY, change.salt).integers(len(items))) % len(items)
                order[[place, other]] = order[[other, place]]
            drawn += order.tolist()
            return _arrange(family, name, items, order)

        def make(salt: int) -> Any:
            return getattr(self._stream(site, family, salt), name)(*arguments, **keywords)

        value = make(salt)
        if (
            self.extreme
            and self.kinds[site] == SEPARATE
            and name not in VECTORS
            and len(drawn) < MOST_EXTREME
        ):
            value = _extreme(value, partial(make, salt), self.extreme)
        is_many = _is_many(family, name, arguments, value)
        entries = _listed(value, is_many)
        replaced = _within(changes, len(drawn), len(entries))
        for place, change in replaced:
            others = (_listed(make(change.salt), is_many)[place] for _ in range(REDRAWS))
            fresh = next((each for each in others if not _is_same(each, entries[place])), entries[place])
            if change.share < 1:
                fresh = entries[place] + change.share * (fresh - entries[place])
            entries[place] = fresh
        drawn += entries
        if not replaced:
            return value
        if is_many and family != PYTHON:
            return np.array(entries, dtype=value.dtype).reshape(value.shape)
        return entries if is_many else entries[0]

    def _stream(self, site: Site, family: int, salt: int) -> Any:
        if (key := (site, family, salt)) not in self._streams:
            seed = zlib.crc32(repr((SALT, self.number, key)).encode())
            kind: Any = proxies.GENERATORS[family]
            self._streams[key] = kind(np.random.PCG64(seed) if family != PYTHON else seed)
        return self._streams[key]


def _within(changes: list[Change], start: int, count: int) -> list[tuple[int, Change]]:
    """Those of `changes` that fall on the `count` draws from `start`, each with its place among them."""
    places = ((change.position - start, change) for change in changes if change.position is not None)
    return [(place, change) for place, change in places if 0 <= place < count]


def _extreme(value: Any, make: Callable[[], Any], sign: int) -> Any:
    """Like `value`, with the least or the greatest of many draws in each place, if those are numbers."""
    if (
        not isinstance(value, (int, float, np.number, np.ndarray))
        or np.asarray(value).dtype.kind not in "iuf"
    ):
        return value
    draws = [make() for _ in range(max(2, EXTREME_OF // max(1, np.size(value) // 16)))]
    if isinstance(value, np.ndarray):
        return np.max(draws, axis=0) if sign > 0 else np.min(draws, axis=0)
    return max(draws) if sign > 0 else min(draws)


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


def _traced(family: int, base: type) -> type:
    """A subclass of `base` that draws from the trace while one is playing."""

    def traced(name: str) -> Callable[..., Any]:
        def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
            trace = PATCHES.context
            if trace is not None and name == "seed":
                is_random = trace.is_random(next(iter([*arguments, *keywords.values()]), None))
                trace.untraced = trace.untraced - {family} if is_random else trace.untraced | {family}
            elif trace is not None and family not in trace.untraced:
                return trace.draw(family, name, arguments, keywords)
            return getattr(base, name)(self, *arguments, **keywords)

        return method

    names = [
        name
        for name in dir(base)
        if name[0] != "_" and callable(getattr(base, name)) and name not in NOT_DRAWS
    ]
    return type(base.__name__, (base,), {name: traced(name) for name in names})


class TracedGeneratorProxies(proxies.GeneratorProxies):
    """Proxies whose stand-ins draw from a trace, inside `PATCHES.applied(trace)`."""

    classes: ClassVar[tuple[type, ...]] = tuple(
        _traced(*pair) for pair in enumerate(proxies.GeneratorProxies.classes)
    )

    def __init__(self) -> None:
        super().__init__()
        # Made later, a stand-in would seed itself in the middle of a trace.
        for family in (LEGACY, PYTHON):
            self._own(family)

    def new_generator(self, original: Any, seed: Any = None) -> Any:
        trace = PATCHES.context
        return (
            super().new_generator(original, seed)
            if trace is None
            else _construct(NUMPY, trace, original, seed)
        )


def _construct(family: int, trace: RandomTrace, original: Any, *arguments: Any, **keywords: Any) -> Any:
    """A generator that the env makes for itself."""
    if trace.is_random(next(iter([*arguments, *keywords.values()]), None)):
        return proxies.PATCHES.context._own(family)
    return original(*arguments, **keywords)


def _seed_env(trace: RandomTrace, original: Any, seed: int | None = None) -> Any:
    return (proxies.PATCHES.context.generator, seed) if trace.is_random(seed) else original(seed)


PATCHES = Patches()
PATCHES.add(Binding(vars(seeding), "np_random"), _seed_env)
for _family, (_module, _name) in enumerate(
    ((np.random, "Generator"), (np.random, "RandomState"), (random, "Random"))
):
    PATCHES.add(Binding(vars(_module), _name), partial(_construct, _family))
