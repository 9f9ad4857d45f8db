"""A listing and its weights (terms, outputs) as SymPy, text, LaTeX and Python source."""

import keyword
import operator
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepswarm.envs.programs.data import Label
from stepswarm.envs.programs.export.tracing import UntraceableError, trace
from stepswarm.envs.programs.listing import Listing, is_simple
from stepswarm.envs.programs.operations import SYMBOLS, Operation
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.extras import import_extra

LONGEST_FORMULA = 20_000  # Operations, once each register is written out wherever it is read.
LATEX_ESCAPES = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
}


def to_sympy(
    listing: Listing, weights: Floats, names: Sequence[str], labels: Sequence[str | None] = ()
) -> list[Any]:
    """One expression for each output. `labels` may name the constants, and then the weights of one output.

    SymPy would multiply numbers into brackets and take them out of exponentials, where they then overflow
    or cancel. So it simplifies with a symbol for each, and the numbers are put in afterwards.
    """
    sympy = import_extra("sympy", "programs")
    lengths = listing.run([1] * len(names), [1] * len(listing.constants), lambda _, *parts: 1 + sum(parts))
    if sum(lengths) > LONGEST_FORMULA:
        raise UserValueError("this program is too long to write as one formula: use to_python()")

    def is_half(exponent: Any) -> bool:
        return bool(exponent.is_Float) and is_simple(float(exponent))

    same = ("sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "sign", "erf", "floor")
    functions: dict[str, Any] = {name: getattr(sympy, name) for name in same} | {
        "add": operator.add,
        "subtract": operator.sub,
        "multiply": operator.mul,
        "divide": operator.truediv,
        "power": lambda base, exponent: base ** (sympy.Rational(exponent) if is_half(exponent) else exponent),
        "negative": operator.neg,
        "square": lambda value: value**2,
        "log1p": lambda value: sympy.log(1 + value),
        "expm1": lambda value: sympy.exp(value) - 1,
        "hypot": lambda first, second: sympy.sqrt(first**2 + second**2),
        "heaviside": sympy.Heaviside,
        "arcsin": sympy.asin,
        "arccos": sympy.acos,
        "arctan": sympy.atan,
        "absolute": sympy.Abs,
        "minimum": sympy.Min,
        "maximum": sympy.Max,
    }

    def exact(value: Any) -> Any:
        if not isinstance(value, float):
            return value
        return sympy.Integer(value) if value.is_integer() and abs(value) < 1e6 else sympy.Float(repr(value))

    def apply(operation: Operation, *operands: Any) -> Any:
        try:
            return trace(lambda name, *values: functions[name](*map(exact, values)), operation, *operands)
        except UntraceableError:
            lambdify = import_extra("sympy.utilities.lambdify", "programs")
            return lambdify.implemented_function(operation.name, operation.function)(*map(exact, operands))

    values: dict[Any, Any] = {}

    def stand_in(value: float, label: str | None = None) -> Any:
        if label is not None:
            return sympy.Symbol(label)
        if is_simple(value):
            return exact(value)
        # One symbol for equal sizes, so that a shared part stays shared.
        symbol = next((key for key in values if values[key] == exact(abs(value))), sympy.Dummy())
        values[symbol] = exact(abs(value))
        return symbol if value > 0 else -symbol

    def fill(expression: Any) -> Any:
        if expression.free_symbols <= set(values):
            return expression.xreplace(values)
        parts = list(map(fill, expression.args))
        if expression.is_Add or expression.is_Mul:
            number = expression.func(*(part for part in parts if part.is_number))
            parts = [number] * (number != expression.identity) + [
                part for part in parts if not part.is_number
            ]
        return expression.func(*parts, evaluate=False) if parts else expression

    count = len(listing.constants)
    named = labels or [None] * (count + len(weights))
    terms = listing.run(map(sympy.Symbol, names), map(stand_in, listing.constants, named), apply)
    sums = [
        sympy.Add(*map(operator.mul, map(stand_in, column, named[count:]), map(exact, terms)))
        for column in weights.T.tolist()
    ]
    sums = [sympy.bottom_up(total, _with_fewer_minuses) for total in sums]
    with _keeping_brackets():
        return list(map(fill, sums))


def _keeping_brackets() -> Any:
    return import_extra("sympy.core.parameters", "programs").distribute(False)


def _with_fewer_minuses(expression: Any) -> Any:
    """(-x - a)**2 as (x + a)**2, and -a*(-1 + x) as a*(1 - x)."""

    def minuses(total: Any) -> float:
        """The share of a sum's terms that are negative."""
        return sum(term.as_coeff_Mul()[0].is_negative for term in total.args) / len(total.args)

    def negated(total: Any) -> Any:
        return total.func(*(-term for term in total.args))

    if expression.is_Pow and expression.base.is_Add and expression.exp.is_Integer:
        if minuses(expression.base) == 1:
            return (-1) ** expression.exp * negated(expression.base) ** expression.exp
    elif expression.is_Mul:
        for factor in expression.args:
            base, power = factor.as_base_exp()
            least = 0.5 if expression.as_coeff_Mul()[0].is_negative else 1
            if base.is_Add and power.is_Integer and power.is_odd and minuses(base) >= least:
                return _with_fewer_minuses(-(expression / factor) * negated(base) ** power)
    return expression


def to_text(
    listing: Listing, weights: Floats, names: Sequence[str], labels: Sequence[str | None] = ()
) -> list[str]:
    """A name that could be read as more than a name is put in backticks."""
    shown = [name if name.isidentifier() else f"`{name}`" for name in names]
    printer = import_extra("sympy", "programs").StrPrinter({"full_prec": False, "min": -5, "max": 7})
    expressions = to_sympy(listing, weights, shown, labels)
    with _keeping_brackets():
        return list(map(printer.doprint, expressions))


def latex_text(name: Label) -> str:
    return r"\text{" + str(name).translate(str.maketrans(LATEX_ESCAPES)) + "}"


def to_latex(listing: Listing, weights: Floats, names: Sequence[str], classes: Sequence[Label] | None) -> str:
    sympy = import_extra("sympy", "programs")
    greek = import_extra("sympy.printing.latex", "programs").greek_letters_set

    def is_symbol(name: str) -> bool:
        match = re.fullmatch(r"([A-Za-z]+)(_?[0-9]+|_[A-Za-z])?", name)
        return match is not None and (len(match[1]) == 1 or match[1].lower() in greek)

    words = {sympy.Symbol(name): latex_text(name) for name in names if not is_symbol(name)}
    # Words that stand side by side would run together.
    options = {"symbol_names": words, "mul_symbol": "dot" if words else None}
    expressions = to_sympy(listing, weights, names)
    with _keeping_brackets():
        formulas = [sympy.latex(expression, **options) for expression in expressions]
    if classes is None:
        return str(formulas[0])
    lines = [
        f"z_{{{latex_text(label)}}} &= {formula}" for label, formula in zip(classes, formulas, strict=True)
    ]
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def to_python(
    listing: Listing, weights: Floats, names: Sequence[str], classes: Sequence[Label] | None
) -> str:
    return "import numpy as np\n\n\n" + python_function("formula", listing, weights, names, classes)


def python_function(
    function: str, listing: Listing, weights: Floats, names: Sequence[str], classes: Sequence[Label] | None
) -> str:
    taken = {"np", *(operation.name for operation, _ in listing.instructions)}
    lines: list[str] = []

    def variable(wish: str) -> str:
        letters = unicodedata.normalize("NFKC", wish)
        name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in letters).strip("_")
        name = name if name.isidentifier() else f"x_{name}"
        while name in taken or keyword.iskeyword(name):
            name += "_"
        taken.add(name)
        return name

    def assign(operation: Operation, *operands: Any) -> str:
        try:
            code = trace(_python_call, operation, *operands)
        except UntraceableError:
            code = f"np.vectorize({operation.name})({', '.join(map(str, operands))})  # Define it yourself."
        register = variable(f"r{len(names) + len(lines) - len(arguments)}")
        lines.append(f"{register} = {code[1:-1] if code[0] == '(' else code}")
        return register

    arguments = {index: variable(names[index]) for index in listing.used_columns}
    for index, name in arguments.items():
        remark = "" if name == names[index] else f"  # {names[index]!r}"
        lines.append(f"{name} = np.asarray({name}, dtype=np.float64){remark}")
    terms = listing.run([arguments.get(index) for index in range(len(names))], apply=assign)
    sums = [
        " + ".join(f"{weight!r} * {term}" for weight, term in zip(column, terms, strict=True)).replace(
            "+ -", "- "
        )
        for column in weights.T.tolist()
    ]
    if classes is None:
        lines.append(f"return {sums[0]}")
    else:
        logits = [f"    {total},  # {label!r}" for total, label in zip(sums, classes, strict=True)]
        lines += ["logits = [", *logits, "]", "return np.stack(logits, axis=-1)"]
    head = f"def {function}({', '.join(arguments.values())}):\n"
    return head + "".join(f"    {line}\n" for line in lines)


def _python_call(name: str, *operands: Any) -> str:
    texts = [f"({each!r})" if isinstance(each, float) and each < 0 else str(each) for each in operands]
    if name in SYMBOLS:
        return f"({texts[0]} {SYMBOLS[name]} {texts[1]})"
    return f"np.{getattr(np, name).__name__}({', '.join(texts)})"
