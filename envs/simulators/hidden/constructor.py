"""What the constructor of an env or a wrapper draws at random, found by running it again on a copy."""

import dis
import inspect
import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any

from stepswarm.envs.inspection.reach import MISSING, Reach
from stepswarm.envs.inspection.source import nested_code
from stepswarm.envs.simulators.copy.proxies import GENERATORS, is_generator
from stepswarm.envs.simulators.hidden.random_trace import NOT_DRAWS, RandomTrace, Site

Attributes = dict[str, Any]
# Runs the constructor on keywords, a seed and a trace, in which some sites are constant. None if that fails.
Build = Callable[[Attributes, int, RandomTrace, set[Site]], Attributes | None]
CHANCE = frozenset({"np_random", "random", "rng", "rvs", "default_rng", "torch"})
NOT_CALLED_TO_DRAW = {*NOT_DRAWS, "seed", "bit_generator"}
DRAWS = {"rvs", *(name for kind in GENERATORS for name in dir(kind) if name[0] != "_")} - NOT_CALLED_TO_DRAW
MOST_UNSHOWN = 256  # Drawn numbers, beyond those in an observation. A belief could not follow a larger table.
N_BUILDS = 16  # Of a constructor that draws. A fair coin is then unlikely to have shown only one side.


class UnknownArguments(Exception):
    """The constructor cannot be run as it was for the real env."""


def may_draw(kind: type) -> bool:
    """Whether the code of a class's constructor can reach a generator, and names one of its draws."""
    reach = Reach([object.__new__(kind)], ["__init__"])
    values = (binding.get() for binding in reach.bindings)
    owners = (getattr(inspect.unwrap(each), "__self__", None) if callable(each) else each for each in values)
    if CHANCE.isdisjoint(reach.names) and not any(map(is_generator, owners)):
        return False
    codes = (code for function in reach.functions for code in nested_code(function.__code__))
    pairs = (pair for code in codes for pair in itertools.pairwise(dis.get_instructions(code)))
    # In `np.random.default_rng`, `random` only leads to another name.
    return any(
        first.opname.startswith("LOAD_")
        and isinstance(first.argval, str)
        and first.argval in DRAWS
        and second.opname not in ("LOAD_ATTR", "LOAD_METHOD")
        for first, second in pairs
    )


class Constructor:
    """That of a `kind` of layer, which now has the attributes `present`. `mark` is equal for equal values.

    Attributes:
        names: The attributes that it draws.
        samples: Those, as some runs have left them. It is empty if there are none.
        is_certain: False if an argument that the user may have given, such as a seed, would fix the draws.
    """

    def __init__(
        self, kind: type, present: Attributes, build: Build, mark: Callable[[Any], Hashable]
    ) -> None:
        self._build = build
        self._mark = mark
        self._constant: set[Site] = set()
        recorded = _recorded_arguments(kind, present.get("spec"))
        self._arguments, others = (recorded, {}) if recorded is not None else self._infer(kind, present)
        self.samples = self._sample(self._arguments, self._constant)
        self.names = set(self.samples[0]) if self.samples else set()
        self.is_certain = not (self.names and others and self._may_differ(present, others))

    @property
    def size(self) -> int:
        """The numbers that it draws."""
        return sum(math.prod(_shape(value)) for value in self.samples[0].values())

    def draw(self, seed: int, trace: RandomTrace) -> Attributes:
        """New values for the attributes that it draws. `seed` drives what `trace` does not."""
        built = self._build(self._arguments, seed, trace, self._constant) or {}
        return {name: value for name, value in built.items() if name in self.names}

    def _run(self, arguments: Attributes, trace: RandomTrace, constant: set[Site]) -> Attributes:
        if (built := self._build(arguments, trace.number, trace, constant)) is None:
            raise UnknownArguments
        return built

    def _infer(self, kind: type, present: Attributes) -> tuple[Attributes, Attributes]:
        """The arguments that the layer keeps under their own names, and the defaults of the others."""
        parameters = list(inspect.signature(inspect.getattr_static(kind, "__init__")).parameters.values())[1:]
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        arguments = {each.name: _kept(present, each.name) for each in named if each.default is each.empty}
        if any(value is MISSING for value in arguments.values()):
            raise UnknownArguments
        defaults = {each.name: each.default for each in named if each.default is not each.empty}
        built = self._run(arguments, RandomTrace(0), set()) if defaults else {}
        others = {}
        for name, default in defaults.items():
            kept = _kept(present, name)
            if kept is not MISSING and self._mark(_kept(built, name)) == self._mark(default):
                arguments[name] = kept
            else:
                others[name] = default
        return arguments, others

    def _sample(self, arguments: Attributes, constant: set[Site]) -> list[Attributes]:
        """As `samples`. The sites that seed a generator alike in every run are added to `constant`."""
        while True:
            traces = [RandomTrace(number) for number in range(2)]
            runs = [self._run(arguments, trace, constant) for trace in traces]
            alike = {site for site, _ in traces[0].seeds.items() & traces[1].seeds.items()}
            if alike <= constant:
                break
            constant |= alike
        # One that seeds nothing may draw where no trace reaches, as SciPy and PyTorch do.
        if traces[0].draws or not constant:
            runs += [self._run(arguments, RandomTrace(number), constant) for number in range(2, N_BUILDS)]
        names = [name for name in runs[0] if len({self._mark(run.get(name)) for run in runs}) > 1]
        return [{name: run.get(name) for name in names} for run in runs] if names else []

    def _may_differ(self, present: Attributes, defaults: Attributes) -> bool:
        """Whether the real layer seems to have had other arguments than `defaults`, or others draw less."""
        for name in self.names:
            shapes = {_shape(sample[name]) for sample in self.samples}
            if len(shapes) == 1 and _shape(present.get(name)) not in shapes:
                return True
        for name in (name for name, default in defaults.items() if default is None):
            kept = _kept(present, name)
            try:
                samples = self._sample(self._arguments | {name: 0 if kept is MISSING else kept}, set())
            except UnknownArguments:
                continue
            if not (samples and self.names <= samples[0].keys()):
                return True
        return False


def _recorded_arguments(kind: type, spec: Any) -> Attributes | None:
    """Those that `gym.make` has given to the class itself, and not to a function that makes it; or None."""
    entry = getattr(spec, "entry_point", None)
    if not (entry is kind or (isinstance(entry, str) and entry.endswith(f":{kind.__name__}"))):
        return None
    return {name: None if name == "render_mode" else value for name, value in spec.kwargs.items()}


def _kept(attributes: Attributes, name: str) -> Any:
    return attributes.get(name, attributes.get(f"_{name}", MISSING))


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, (list, tuple)) else getattr(value, "shape", ())
