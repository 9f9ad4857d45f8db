"""Keeping objects shared between fields, when some of those fields are replaced by copies.

Otherwise a test such as `self.carrying is self.goal`, or a lookup such as `self.links[user]`, would fail.
"""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from stepswarm.envs.inspection.reach import ATOMS
from stepswarm.envs.simulators.hidden.contents import same_kind

CONTAINERS = (list, tuple, deque, set, frozenset)
Objects = dict[int, Any]  # By id.


class Held(NamedTuple):
    """The objects in a value, and the ids of those among them that are keys or members of sets."""

    objects: Objects
    keys: set[int]


class Sharing(NamedTuple):
    """Tells which object of an env a copy stands for.

    Attributes:
        mark: Equal for equal values.
        is_opaque: Whether an object holds none of the env's data.
    """

    mark: Callable[[Any], Hashable]
    is_opaque: Callable[[Any], bool]

    def held(self, value: Any, skipped: Iterable[Any] = ()) -> Held:
        found = Held({}, set())
        seen = set(map(id, skipped))
        pending = [(value, False)]
        while pending:
            value, is_key = pending.pop()
            if is_key:
                found.keys.add(id(value))
            if id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, dict):
                pending += [(key, True) for key in value if type(key) not in ATOMS]
                parts: Iterable[Any] = value.values()
            elif isinstance(value, CONTAINERS):
                is_key = is_key or isinstance(value, (set, frozenset))
                parts = value
            elif hasattr(value, "__dict__") and not self.is_opaque(value):
                found.objects[id(value)] = value
                is_key = False
                parts = vars(value).values()
            else:
                continue
            pending += [(part, is_key) for part in parts if type(part) not in ATOMS]
        return found

    def joined(self, attributes: list[Any], olds: Sequence[Any], news: Sequence[Any]) -> list[Any]:
        """`news`, which have replaced `olds` among an env's `attributes`, with the env's objects for copies.

        Such an object takes over its copy's attributes, unless the copy was only a key.
        """
        held = [self.held(new) for new in news]
        if not any(each.objects for each in held):
            return list(news)
        own = self.held(attributes, news).objects
        before = [self.held(old).objects for old in olds]
        n_holders = Counter(key for objects in (own, *before) for key in objects)
        joined = list(news)
        for place in sorted(range(len(news)), key=lambda place: bool(held[place].keys)):
            objects, keys = held[place]
            kinds = {type(each) for key, each in before[place].items() if n_holders[key] > 1}
            kinds |= {type(each) for key, each in objects.items() if key in keys}
            likes: Objects = {}
            for kind in kinds:
                copies = [each for key, each in objects.items() if type(each) is kind and key not in own]
                others = [each for key, each in own.items() if type(each) is kind and key not in objects]
                likes |= self._likes(copies, others, keys) if copies and others else {}
            if likes:
                joined[place] = _with_likes(news[place], likes)
                for key, each in objects.items():
                    each.__dict__.update(_with_likes(vars(each), likes))
                    if key in likes and key not in keys:
                        likes[key].__dict__.update(vars(each))
            own |= {key: each for key, each in objects.items() if key not in likes}
        return joined

    def _likes(self, copies: list[Any], others: list[Any], keys: set[int]) -> Objects:
        """By a copy's id, its equal among `others`; or its like by an attribute that tells all apart."""
        equal = _paired(copies, others, keys, self.mark)
        for name in vars(others[0]) if len(equal) < len(copies) else ():
            if all(type(vars(each).get(name, ...)) in (int, str) for each in (*copies, *others)):
                named = _paired(copies, others, keys, attrgetter(name))
                if len(named) == len(copies) and len({*map(attrgetter(name), others)}) == len(others):
                    return named
        return equal


def _paired(copies: list[Any], others: list[Any], keys: set[int], mark: Callable[[Any], Hashable]) -> Objects:
    """By a copy's id, the one of `others` with its `mark`. Only `keys` may have the same one."""
    unpaired = {mark(each): each for each in others}
    likes = {}
    for each in copies:
        if (wanted := mark(each)) in unpaired:
            likes[id(each)] = unpaired[wanted] if id(each) in keys else unpaired.pop(wanted)
    return likes


def _with_likes(value: Any, likes: Objects) -> Any:
    """`value` with `likes` in place of their copies. Only a container that holds one is made anew."""
    if not isinstance(value, (dict, *CONTAINERS)):
        return likes.get(id(value), value)
    parts = list(value.items() if isinstance(value, dict) else value)
    changed = [_with_likes(part, likes) for part in parts]
    if all(new is old for new, old in zip(changed, parts, strict=True)):
        return value
    if not isinstance(value, dict):
        return same_kind(value, changed)
    made = value.copy()
    made.clear()
    for key, part in changed:
        made[key] = part
    return made
