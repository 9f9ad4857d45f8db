"""Episodes as trees of options, and samples of them to learn from."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

NOWHERE = -1


@dataclass(eq=False)
class Option:
    """An attempt to reach the place `subgoal`, or else one primitive `action`.

    Attributes:
        begin, end: Steps of the episode. `end` is None while it runs.
        previous: The subgoal of the option that its parent ran before it, or NOWHERE.
        expected: The steps that it was thought to need.
    """

    subgoal: int
    begin: int
    previous: int = NOWHERE
    action: int | None = None
    expected: float = np.inf
    end: int | None = None
    children: list["Option"] = field(default_factory=list)


class Sample(NamedTuple):
    """An option and its parent, with the places that each went through.

    Both trajectories start at `initial`, where the child began. The child's ends at `midpoint`, and the
    parent's at `terminal`: where they really ended, whatever they aimed for.
    """

    child: Option
    child_trajectory: list[int]
    parent_trajectory: list[int]

    @property
    def initial(self) -> int:
        return self.child_trajectory[0]

    @property
    def midpoint(self) -> int:
        return self.child_trajectory[-1]

    @property
    def terminal(self) -> int:
        return self.parent_trajectory[-1]


class Tree:
    """A finished episode: its root option, and the `places` before each step and after the last."""

    def __init__(self, root: Option, places: list[int]) -> None:
        self.root = root
        self.places = places
        self.links: list[tuple[Option, Option]] = []
        waiting = [root]
        while waiting:
            parent = waiting.pop()
            self.links += [(parent, child) for child in parent.children]
            waiting += parent.children

    def sample(self, link: int) -> Sample:
        parent, child = self.links[link]
        assert child.end is not None
        assert parent.end is not None
        return Sample(
            child, self.places[child.begin : child.end + 1], self.places[child.begin : parent.end + 1]
        )


class OptionMemory:
    """Holds at most `capacity` options, and forgets the oldest episode first."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self.trees: deque[Tree] = deque()

    def add(self, tree: Tree) -> None:
        self.trees.append(tree)
        self.size += len(tree.links)
        while self.size > self.capacity:
            self.size -= len(self.trees.popleft().links)

    def sample(self, count: int, rng: np.random.Generator) -> list[Sample]:
        """Each from a random episode, and a random option in it."""
        trees = (
            [self.trees[index] for index in rng.integers(len(self.trees), size=count)] if self.trees else []
        )
        return [tree.sample(int(rng.random() * len(tree.links))) for tree in trees]
