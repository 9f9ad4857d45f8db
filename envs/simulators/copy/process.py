"""Which process the code of a copy finds itself in."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Process:
    """The facts that a child process sets as it starts.

    Attributes:
        is_child: False in the user's own process, where a copy is stepped only if it is to be unguarded.
        note_progress: Called at each step and reset, so that slow work is not taken for a hang.
    """

    is_child: bool = False
    note_progress: Callable[[], None] = lambda: None


PROCESS = Process()
