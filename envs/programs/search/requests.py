"""A request to `synthesize`, carried out: a given form, or a search in one process or several."""

import contextlib
import math
import signal
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import effective_n_jobs
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from stepswarm.envs.programs.admission import Nesting
from stepswarm.envs.programs.data import Data
from stepswarm.envs.programs.fitting.units import with_scales
from stepswarm.envs.programs.forms import fit_form, read_form
from stepswarm.envs.programs.front import score
from stepswarm.envs.programs.listing import Listing
from stepswarm.envs.programs.noise import check_loss
from stepswarm.envs.programs.operations import Repertoire
from stepswarm.envs.programs.program import Program
from stepswarm.envs.programs.search.synthesis import RATED_ROWS, Findings, Synthesis
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_integer, check_real
from stepswarm.planner.support.errors import UserValueError


class Request(NamedTuple):
    """The estimators' arguments, as they describe them."""

    time_limit: float | None
    max_rounds: int | None
    operations: Repertoire
    max_size: int
    nesting: Nesting | None
    n_jobs: int | None
    seed: int | None
    loss: str = "auto"
    form: str | None = None
    initial_form: str | None = None
    guesses: Mapping[str, float] | None = None

    def synthesis(self, data: Data, everywhere: Floats | None, starts: Sequence[Listing]) -> Synthesis:
        search = Synthesis(
            data, operations=self.operations, max_size=self.max_size, nesting=self.nesting, loss=self.loss,
            seed=self.seed, everywhere=everywhere,
        )  # fmt: skip
        search.adopt(starts)
        return search


def find(
    data: Data,
    request: Request,
    earlier: Sequence[Program] = (),
    *,
    everywhere: Floats | None = None,
    stop: Callable[[], bool] = lambda: False,
    report: Callable[[Synthesis, float], None] = lambda search, seconds: None,
) -> tuple[Findings, int]:
    """The findings, and the rounds that all processes ran. The search goes on from the `earlier` programs."""
    for program in earlier:
        if program.columns != data.names:
            raise UserValueError(f"warm_start needs the columns of the earlier fit, {list(program.columns)}")
    starts = [program._listing for program in earlier]
    if (given := _fit_given(data, request, stop)) is not None:
        if request.form is not None:
            candidate = score(given, given._weigh(data))
            return Findings(candidate, [candidate], []), 0
        scaled = with_scales(given._listing)
        starts += [given._listing, *[scaled] * bool(np.isfinite(scaled.constants).all())]
    n_jobs = (
        1 if request.n_jobs is None else check_integer("n_jobs", request.n_jobs, minimum=-1024, maximum=1024)
    )
    n_others = effective_n_jobs(n_jobs) - 1
    search = request.synthesis(data, everywhere, starts)
    with contextlib.ExitStack() as stack:
        others = []
        if n_others:
            pool = stack.enter_context(ProcessPoolExecutor(n_others, initializer=_ignore_interrupts))
            # The others search while this folder is there, so they end at once if this process fails.
            folder = tempfile.TemporaryDirectory()
            stack.enter_context(folder)
            rng = np.random.default_rng(request.seed)
            for seed in rng.integers(2**31, size=n_others).tolist():
                part = data.take(np.sort(rng.permutation(data.n_rows)[:RATED_ROWS]))
                others.append(
                    pool.submit(_search_apart, part, request._replace(seed=seed), starts, folder.name)
                )
        # Without a time limit no process may cut another short, or a seed would not fix the result.
        is_timed = request.time_limit is not None
        search.search(
            request.time_limit, request.max_rounds, report=lambda seconds: report(search, seconds),
            stop=lambda: stop() or (is_timed and any(each.done() and each.result()[2] for each in others)),
        )  # fmt: skip
        while not all(each.done() for each in others):
            if stop() or (is_timed and search.is_exact):
                folder.cleanup()
            time.sleep(0.02)
        results = [each.result() for each in others]
    with threadpool_limits(1):
        for listings, _, _ in results:
            search.adopt(listings)
        return search.conclude(), search.n_rounds + sum(n_rounds for _, n_rounds, _ in results)


def _fit_given(data: Data, request: Request, stop: Callable[[], bool]) -> Program | None:
    """The fitted `form` or `initial_form`, if there is one."""
    if request.form is not None and request.initial_form is not None:
        raise UserValueError("give form to fit a formula, or initial_form to search from one, and not both")
    if (text := request.initial_form if request.form is None else request.form) is None:
        if request.guesses:
            raise UserValueError("guesses are for the constants of a form: give form or initial_form")
        return None
    if data.classes is not None:
        raise UserValueError("a form is for a regression, and the target has classes")
    form = read_form(text, data.names, data.target)
    limit = request.time_limit
    seconds = math.inf if limit is None else check_real("time_limit", limit, minimum=1e-6)
    rng = np.random.default_rng(request.seed)
    with threadpool_limits(1):
        return fit_form(form, data, check_loss(request.loss, data), request.guesses, rng, seconds, stop)


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _search_apart(
    data: Data, request: Request, starts: Sequence[Listing], folder: str
) -> tuple[list[Listing], int, bool]:
    """The front, the rounds that were run, and whether it has an exact fit."""
    search = request.synthesis(data, None, starts)
    search.search(request.time_limit, request.max_rounds, stop=lambda: not Path(folder).exists())
    return [entry.listing for entry in search.front.entries], search.n_rounds, search.is_exact
