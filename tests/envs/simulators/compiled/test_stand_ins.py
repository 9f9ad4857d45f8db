"""Every stand-in against the real function: a compiled value is Python's, or the copy takes over."""

import ast
import builtins
import inspect
import operator
import zlib
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from expressions import VARIABLES, Declined, Expression, agree, namespace, variables_of
from stepswarm.envs.simulators.compiled.library import frames, numpy_calls, operators, python_calls, sequences
from stepswarm.envs.simulators.compiled.tracing import inputs, objects
from support import DATA

N_ORDINARY = 4
N_EDGES = 40
# The sign of a zero that these return depends on NumPy's version and on the processor.
UNSIGNED = ("maximum", "minimum", "fmax", "fmin", "power", "float_power")
BINARY = ("x, y", "i, j", "X, i", "I, J", "f, g", "f, x", "b, c", "u, n", "w, u", "p, q", "P, Q", "xs, us")
UNARY = ("x", "i", "X", "I", "f", "b", "u", "p", "P")


class Case(NamedTuple):
    text: str
    mark: str = ""


def written_cases():
    lines = (DATA / "stand_ins.txt").read_text().split("\n## ", 1)[1].splitlines()[1:]
    return [Case(*line.split("  # ")) for line in lines if line and not line.startswith("## ")]


def elementwise_cases(function, name):
    """The function on each combination of types. The first is of Python's floats."""
    mark = "unsigned" if function.__name__ in UNSIGNED else ""
    is_binary = getattr(function, "nin", 1) == 2
    if not isinstance(function, np.ufunc):
        with suppress(TypeError, ValueError):
            is_binary = function(2, 2) is not None
    cases = []
    for arguments in BINARY if is_binary else UNARY:
        if function in (operator.pow, operator.lshift):
            arguments = arguments.replace("j", "n")  # Or Python's own result would fill the memory.
        samples = [VARIABLES[each].ordinary(np.random.default_rng(0)) for each in arguments.split(", ")]
        with suppress(ValueError, TypeError, ZeroDivisionError), np.errstate(all="ignore"):
            if np.asarray(function(*samples)).dtype == np.float16:
                continue
        divides_by_false = function is np.reciprocal and arguments in "pP"
        cases.append(Case(f"{name}({arguments})", "declined" if divides_by_false else mark))
    return cases


def generated_cases():
    """A list of cases for each operator, each function of `math` and each ufunc."""
    names = [f"operator.__{name}__" for name in operators.UFUNCS if name != "matmul"]
    names += [f"math.{name}" for name in python_calls.MATH_NAMES]
    names += [f"np.{name}" for name in dict.fromkeys(each.__name__ for each in numpy_calls.UFUNCS)]
    return [elementwise_cases(eval(name, namespace()), name) for name in names]


WRITTEN = written_cases()
GENERATED = generated_cases()
EACH_FUNCTION = WRITTEN + [cases[0] for cases in GENERATED]
EACH_TYPE = [case for cases in GENERATED for case in cases]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("expressions")


def assert_same(case, expression, values, is_exact=None):
    """Raises `Declined`, unless Python raises too."""
    real = expression.real(values)
    try:
        found = expression.compiled(values)
    except Declined:
        if isinstance(real, Exception):
            return
        raise
    is_exact = expression.is_exact if is_exact is None else is_exact
    assert agree(real, found, is_exact, case.mark != "unsigned"), f"{values}: {found!r}, not {real!r}"


def assert_exact_or_declined(case, folder):
    expression = Expression(folder, case.text, is_state=case.mark != "fixed")
    rng = np.random.default_rng(zlib.crc32(case.text.encode()))
    for _ in range(2 if case.mark == "fixed" else N_ORDINARY):
        with suppress(*[Declined] * (case.mark == "declined")):
            assert_same(case, expression, {name: VARIABLES[name].ordinary(rng) for name in expression.names})
    for _ in range(3 if case.mark == "fixed" else N_EDGES if expression.is_compiled else 0):
        with suppress(Declined):
            assert_same(case, expression, {name: VARIABLES[name].edge(rng) for name in expression.names})


@pytest.mark.parametrize("case", WRITTEN, ids=operator.attrgetter("text"))
def test_it_is_exact_or_declined_and_takes_ordinary_values(case, folder):
    assert_exact_or_declined(case, folder)


@pytest.mark.slow
@pytest.mark.parametrize("case", EACH_TYPE, ids=operator.attrgetter("text"))
def test_it_follows_the_rules_of_each_type(case, folder):
    assert_exact_or_declined(case, folder)


@pytest.mark.slow
@pytest.mark.parametrize("case", EACH_FUNCTION, ids=operator.attrgetter("text"))
def test_any_values_agree_as_state_and_as_constants(case, folder):
    """Constants are folded by other code than that which runs on the state."""
    running = Expression(folder, case.text, is_state=case.mark != "fixed")
    folded = []

    @settings(max_examples=10, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(st.fixed_dictionaries({name: VARIABLES[name].strategy() for name in running.names}))
    def compare(values):
        with suppress(Declined):
            if case.mark != "fixed":
                assert_same(case, running, values)
        with suppress(Declined):
            # One example keeps the first variable as state, so that constants meet running values.
            names = running.names[len(folded) == 5 :]
            folded.append(values)
            expression = Expression(folder, case.text, {name: values[name] for name in names})
            assert_same(case, expression, values, running.is_compiled and running.is_exact)

    compare()


def mentioned():
    """The objects that the cases name, and the attributes that they read."""
    found, attributes = [], set()
    for case in EACH_FUNCTION:
        for node in ast.walk(ast.parse(case.text.replace("\\n", "\n").replace("; ", "\n"))):
            if isinstance(node, ast.Attribute):
                attributes.add(node.attr)
            if isinstance(node, (ast.Attribute, ast.Name)) and not variables_of(ast.unparse(node)):
                with suppress(NameError, AttributeError):
                    found.append(eval(ast.unparse(node), namespace() | vars(builtins)))
    return found, attributes


def test_every_stand_in_has_a_case():
    found, attributes = mentioned()
    spaces = namespace()["gym"].spaces
    found += [spaces.Discrete.contains, spaces.Box.contains, operator.matmul]
    functions = [*objects.INTRINSICS, *objects.REWRITTEN, *objects.PURE]
    public = [each for each in functions if not objects.is_ours(getattr(each, "__module__", None))]
    assert [each for each in public if not any(each is other for other in found)] == []
    methods = {*numpy_calls.METHODS, *sequences.LIST_METHODS, *sequences.DICT_METHODS}
    methods |= {name for kind in vars(frames).values() if isinstance(kind, type) for name in vars(kind)}
    assert {name for name in methods if not name.startswith("_")} <= attributes


def positional_names(function):
    parameters = inspect.signature(function).parameters.values()
    return [
        each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD and each.name != "self"
    ]


def test_no_argument_is_taken_for_another():
    """A stand-in may lack an argument of the real function, but then takes the later ones only by name."""
    pairs = [*numpy_calls.REWRITTEN.items()]
    for real, ours in inputs.GENERATORS.items():
        names = [name for name in dir(ours) if not name.startswith("_") and name != "next_uniform"]
        pairs += [(getattr(real, name), getattr(ours, name)) for name in names]
    for real, ours in pairs:
        with suppress(ValueError):  # Some builds of NumPy give no signature for functions in C.
            expected = [name for name in inspect.signature(real).parameters if name != "self"]
            assert positional_names(ours) == expected[: len(positional_names(ours))], real
