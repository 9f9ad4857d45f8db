"""Progress bars: a widget in Jupyter, and a line on standard error elsewhere."""

import warnings
from typing import Any


def progress_bar(shown: bool, total: int | None, unit: str) -> Any:
    # Imported late: in Jupyter this loads the widgets, and warns if they are not installed.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm
    return tqdm(total=total, unit=unit, disable=not shown)
