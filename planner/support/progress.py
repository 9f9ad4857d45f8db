"""Progress bars: a widget in Jupyter, and a line on standard error elsewhere."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

SLOW_SECONDS = 5


def progress_bar(
    shown: bool | None, total: int | None, unit: str, *, leave: bool = True, delay: float = 0.0
) -> Any:
    """If `shown` is None, it is shown on a screen and not in a log. It appears after `delay` seconds."""
    # Imported late: in Jupyter this loads the widgets, and warns if they are not installed.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm
    return tqdm(
        total=total, unit=unit, disable=None if shown is None else not shown, leave=leave, delay=delay
    )


class Watch:
    """Shows a bar while a decision is slow, and says once what would be quicker. It changes no result."""

    def __init__(self) -> None:
        self._has_advised = False

    @contextmanager
    def decision(self) -> Iterator[None]:
        self._bar: Any = None
        self._started = time.perf_counter()
        self._rate = 0.0
        self._n_calls = 0
        token = WATCH.set(self)
        try:
            yield
        finally:
            WATCH.reset(token)
            if self._bar is not None:
                self._bar.close()

    def note(self, steps: int, seconds: float, spent: int, budget: int, usual: int) -> None:
        """Told of each call of the simulator. `usual` is the budget of a decision that borrows nothing."""
        # The best rate, since some calls have to compile.
        self._rate = max(self._rate, steps / max(seconds, 1e-9))
        self._n_calls = self._n_calls + (steps > 0)
        if self._bar is None:
            if (
                self._n_calls < 2
                or budget < SLOW_SECONDS * self._rate
                or time.perf_counter() < self._started + 1
            ):
                return
            if not self._has_advised and usual >= SLOW_SECONDS * self._rate:
                self._has_advised = True
                affordable = max(1, int(float(f"{self._rate:.2g}")))
                warnings.warn(
                    f"a decision of {usual:,} simulated steps takes about {usual / self._rate:,.0f} s "
                    f"on this env. budget={affordable} or time_limit=1 would take one second.",
                    stacklevel=2,
                )
            self._bar = progress_bar(None, budget, "step", leave=False)
        self._bar.total = max(self._bar.total, budget)
        self._bar.update(spent - self._bar.n)


WATCH: ContextVar[Watch | None] = ContextVar("watch", default=None)
