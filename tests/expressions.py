"""An expression, compiled as a step, and a comparison of its value with Python's."""

import ast
import copy
import functools
import importlib.util
import itertools
import math
import sys
import warnings
from collections import deque
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.compiled.native import loading
from stepswarm.envs.simulators.compiled.native.kernel import KernelWriter
from stepswarm.envs.simulators.compiled.step import CompiledStep
from stepswarm.envs.simulators.compiled.symbolic import layouts
from stepswarm.envs.simulators.compiled.symbolic.graph import ancestors
from stepswarm.envs.simulators.compiled.symbolic.values import WIDE, Unsupported
from stepswarm.envs.simulators.compiled.tracing.program import SMOOTH, trace
from stepswarm.planner.simulation.actions import ActionCodec
from support import simulate

PREAMBLE = """
import bisect, collections, copy, dataclasses, enum, itertools, logging, math, operator, random
import typing, warnings
from collections import OrderedDict, deque, namedtuple
from math import inf, nan
import gymnasium as gym
import numpy as np
import pandas as pd
from scipy import special

Point = namedtuple("Point", "x y")
LONG = np.arange(40.0) ** 2
STAMPS = np.array([1_700_000_000_000_000_001, 1_700_000_000_000_000_100])
STAMP_LIST = STAMPS.tolist()
GOALS = set([20, 3, 37, 18, 9])
CHOICES = gym.spaces.Discrete(3, start=-1)
BOX = gym.spaces.Box(-1, 3, (3,), np.float32)

class Mode(enum.Enum):
    OFF, LOW, HIGH = range(3)

@dataclasses.dataclass
class Tank:
    level: float = 1.0
    lid: int = dataclasses.field(default=7, kw_only=True)
    fills: int = 0

class Shy:
    def __eq__(self, other):
        return NotImplemented

    def __call__(self):
        return 1

RNG = np.random.default_rng(0)
LEGACY = np.random.RandomState(0)
PYTHON = random.Random(0)

columns = {"price": np.arange(6) + 0.5, "load": np.arange(6) * 25, "size": np.arange(6) * 2.0}
TABLE = pd.DataFrame(columns).astype({"load": np.int8})
MIXED = pd.DataFrame({"day": "Monday", "open": [True, False] * 3, "names": np.arange(6), **columns})
PRICES = TABLE["price"]
GAPS = pd.Series([1, None, 3], dtype="Int64")
"""
TEMPLATE = """
def expression({names}):
    {body}

class Holder(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def step(self, action):
        {kept}
        return expression({arguments}), 0.0, False, False, {{}}
"""
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0]
TAME = [*SPECIAL, 1.0, 1.0, -1.0, 0.5, 2.0, 2.0, -2.5, 3.0]
REALS = [
    *TAME,
    0.1,
    -0.3,
    1.5,
    2.675,
    0.285,
    25.0,
    300.0,
    1e-20,
    5e-324,
    1e16,
    2.0**53,
    -1e22,
    1e200,
    1.7e308,
]
WHOLE = [0, 0, 1, -1, 2, -2, 3, 7, -7, 25, 64, 127, -128, 300, 1100, 2**31, 2**32 + 1, 94_906_267, 2**52 - 1]
WHOLE += [1 - 2**52, 2**53 - 1, 2**53 + 1, -(2**62) - 1, 2**63 - 1]
MODULES = itertools.count()


class Kind(NamedTuple):
    """What a variable holds. `shape` is None for a single number."""

    type: type
    edges: list
    shape: tuple | None = None
    is_bounded: bool = False

    def make(self, numbers):
        with np.errstate(all="ignore"):
            if self.shape is None:
                return self.type(numbers[0])
            return np.array(numbers).astype(self.type).reshape(self.shape)

    @property
    def size(self):
        return math.prod(self.shape or ())

    def edge(self, rng):
        return self.make([self.edges[at] for at in rng.integers(len(self.edges), size=self.size)])

    def ordinary(self, rng):
        """Small and positive. The numbers of an array of floats all differ."""
        if np.dtype(self.type).kind == "f":
            return self.make(rng.uniform(0.1, 3, self.size).tolist())
        return self.make(rng.integers(np.dtype(self.type).kind != "b", 3, self.size).tolist())

    def strategy(self):
        numbers = st.sampled_from(self.edges)
        dtype = np.dtype(self.type)
        if dtype.kind == "f" and not self.is_bounded:
            numbers |= st.floats(width=8 * dtype.itemsize)
        if dtype.kind in "iu" and not self.is_bounded:
            numbers |= st.integers(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return st.lists(numbers, min_size=self.size, max_size=self.size).map(self.make)


SMALL = list(range(-5, 7))
KINDS = {
    "x y z": Kind(float, REALS),
    "i j": Kind(int, WHOLE),
    "m n": Kind(int, SMALL, is_bounded=True),
    "p q": Kind(bool, [False, True]),
    "X Y": Kind(np.float64, REALS),
    "I J": Kind(np.int64, WHOLE),
    "N": Kind(np.int64, SMALL, is_bounded=True),
    "P Q": Kind(np.bool_, [False, True]),
    "f g": Kind(np.float32, REALS),
    "b c": Kind(np.int8, [0, 1, -1, 2, 7, 9, 100, 127, -128]),
    "u": Kind(np.uint8, [0, 1, 2, 9, 200, 255]),
    "w": Kind(np.int32, [0, 1, -1, 33, 46_341, 2**31 - 1, -(2**31)]),
    "xs ys": Kind(np.float64, REALS, (3,)),
    "fs": Kind(np.float32, REALS, (3,)),
    "js ks": Kind(np.int64, WHOLE[:-4] * 3 + WHOLE, (3,)),
    "ns": Kind(np.int64, SMALL, (3,), is_bounded=True),
    "us": Kind(np.uint8, [0, 1, 2, 9, 200, 255], (3,)),
    "ps qs": Kind(np.bool_, [False, True], (3,)),
    # Sums and products of these are exact in any order.
    "ts vs": Kind(np.float64, TAME + TAME[3:] * 2, (3,), is_bounded=True),
    "row": Kind(np.float64, TAME + TAME[3:] * 2, (6,), is_bounded=True),
    "grid": Kind(np.float64, TAME + TAME[3:] * 2, (2, 3), is_bounded=True),
    "square": Kind(np.float64, TAME + TAME[3:] * 4, (3, 3), is_bounded=True),
}
VARIABLES = {name: kind for names, kind in KINDS.items() for name in names.split()}


class Declined(Exception):
    """The compiled step has faulted or was refused, so the copy would take over."""


@functools.cache
def namespace():
    names = {}
    for statement in ast.parse(PREAMBLE).body:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            exec(ast.unparse(statement), names)
    return names


def load(folder, text):
    path = folder / f"expression_{next(MODULES)}.py"
    path.write_text(text)
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(path.stem, path))
    sys.modules[path.stem] = module
    module.__spec__.loader.exec_module(module)
    return module


@functools.cache
def preamble(folder):
    return load(folder, PREAMBLE).__name__


def literal(value):
    if isinstance(value, np.ndarray):
        return f"np.array({value.tolist()}, np.{value.dtype})"
    return f"np.{value.dtype}({value.item()})" if isinstance(value, np.generic) else repr(value)


class Expression:
    """Statements that are separated by semicolons, of which the last gives the value.

    Args:
        constants: Values that are written into the source.
        is_state: Whether the other variables are state, or else parameters.
    """

    def __init__(self, folder, text, constants=None, is_state=True):
        constants = constants or {}
        *statements, last = text.replace("\\n", "\n    ").split("; ")
        self.names = variables_of(text)
        given = [literal(constants[name]) if name in constants else f"self.{name}" for name in self.names]
        kept = [f"self.{name} = self.{name}" for name in self.names if is_state and name not in constants]
        source = TEMPLATE.format(
            names=", ".join(self.names),
            body="\n    ".join([*statements, f"return {last}"]),
            kept="; ".join(kept),
            arguments=", ".join(given),
        )
        self._module = load(folder, f"from {preamble(folder)} import *\n{source}")
        self._env = self._module.Holder()
        self._step = None

    def real(self, values):
        """Python's value, or its error."""
        with warnings.catch_warnings(action="ignore"):
            try:
                return self._module.expression(**copy.deepcopy(values))
            except Exception as error:
                return error

    def real_samples(self, values, count):
        """(count, numbers) of an expression that draws, and changes none of its variables."""
        return np.array([self._module.expression(**values) for _ in range(count)], float).reshape(count, -1)

    def _state(self, values):
        vars(self._env).update(values)
        stack = read_stack(self._env)
        try:
            if self._step is not None:
                return self._step.read(stack)
        except layouts.Mismatch:
            pass
        try:
            program = trace(stack, ActionCodec(self._env.action_space))
        except Unsupported as error:
            raise Declined(error) from error
        if program.not_shown is not None:
            raise Declined(program.not_shown)
        is_folded = all(node.is_constant for node in (*program.shown, program.fault))
        address = 0 if is_folded else loading.load(KernelWriter(program, 1).assembly(), "an expression")
        self._step = CompiledStep(program, 1, address)
        self._is_folded = is_folded
        try:
            return self._step.read(stack)
        except layouts.Mismatch as error:
            raise Declined("its inputs cannot be read") from error

    def compiled(self, values):
        """The compiled step's value. Raises `Declined`."""
        state = self._state(values)
        program = self._step.program
        if self._is_folded:
            failure = program.fault.detail and program.failures[int(program.fault.detail) - 1]
            shown = np.array([node.detail for node in program.shown])
        else:
            shown = simulate(self._step, state, [0]).features[0]
            failure = self._step.failure()
        if failure:
            raise Declined(failure)
        with np.errstate(all="ignore"):
            return layouts.build(program.layout, shown)

    def samples(self, values, count):
        """(count, numbers) of an expression that draws. Raises `Declined`."""
        states = self._state(values).repeat(count, axis=0)
        if self._is_folded:
            return np.tile(np.ravel(self.compiled(values)), (count, 1))
        shown = simulate(self._step, states, [0], np.random.default_rng(0).random(count)).features
        if failure := self._step.failure():
            raise Declined(failure)
        return shown

    @property
    def failures(self):
        """What the running step checks."""
        return self._step.program.failures

    @property
    def is_compiled(self):
        return self._step is not None

    @property
    def is_exact(self):
        """Whether the compiler claims to agree to the last bit."""
        program = self._step.program
        operations = {node.operation for node in ancestors([*program.shown, *program.rows])}
        return program.is_exact and operations.isdisjoint(SMOOTH - {"sqrt"})


def variables_of(text):
    nodes = ast.walk(ast.parse(text.replace("\\n", "\n").replace("; ", "\n")))
    return sorted({node.id for node in nodes if isinstance(node, ast.Name)} & VARIABLES.keys())


def agree(real, found, is_exact=True, is_signed=True):
    """Whether two values have one form, type and content. A number's type may have been widened."""
    if isinstance(real, dict) and isinstance(found, dict):
        return agree(list(real.items()), list(found.items()), is_exact, is_signed)
    if isinstance(real, (tuple, list, deque)):
        is_alike = type(real) is type(found) and len(real) == len(found)
        return is_alike and all(agree(*pair, is_exact, is_signed) for pair in zip(real, found, strict=True))
    if not isinstance(real, (int, float, np.generic, np.ndarray)):
        return type(real) is type(found) and real == found
    if isinstance(real, np.ndarray) and real.ndim:
        is_alike = isinstance(found, np.ndarray) and real.shape == found.shape and real.dtype == found.dtype
        return is_alike and agree(list(real.flat), list(found.flat), is_exact, is_signed)
    real = real[()] if isinstance(real, np.ndarray) else real
    found = found[()] if isinstance(found, np.ndarray) else found
    if type(found) is not type(real) and not (
        type(real) in WIDE and type(found) in WIDE[WIDE.index(type(real)) :]
    ):
        return False
    if not isinstance(real, (float, np.floating)):
        return int(real) == np.asarray(found).item()
    if math.isnan(real) or math.isnan(found):
        return math.isnan(real) and math.isnan(found)
    if real == found:
        return not is_signed or math.copysign(1, real) == math.copysign(1, found)
    tolerance = 0 if is_exact else 1e-6 if isinstance(real, np.float32) else 1e-13
    return math.isclose(real, found, rel_tol=tolerance, abs_tol=tolerance / 10)
