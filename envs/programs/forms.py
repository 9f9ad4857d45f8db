"""A formula that the user writes, such as "a*x/(b + x)": reading it, and fitting its constants."""

import ast
import math
import re
import time
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stepswarm.envs.programs.data import Data
from stepswarm.envs.programs.estimation import Estimator
from stepswarm.envs.programs.fitting.solver import CODES, fit_tape, record
from stepswarm.envs.programs.fitting.views import look
from stepswarm.envs.programs.listing import INTERCEPT, Instruction, Listing, Operand
from stepswarm.envs.programs.operations import BUILT_IN
from stepswarm.envs.programs.program import Program
from stepswarm.envs.programs.uncertainty import FIXED, Model
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_real
from stepswarm.planner.support.errors import UserValueError

LONGEST, MOST_CONSTANTS = 2000, 30
TRIES, STARTS, STEPS, ROWS = 1500, 8, 150, 500
WORD = r"`([^`]*)`|(?<![\w.])[^\W\d]\w*"
OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}
ALIASES = {"ln": "log", "asin": "arcsin", "atan": "arctan", "Abs": "abs"}
# A column's number, a plain number, a constant's name, or an operation's name and its operands.
Tree = int | float | str | tuple[str, "tuple[Tree, ...]"]
COMPOSED: dict[str, Callable[[Tree], Tree]] = {
    "log10": lambda x: ("divide", (("log", (x,)), math.log(10))),
    "log2": lambda x: ("divide", (("log", (x,)), math.log(2))),
    "arccos": lambda x: ("subtract", (math.pi / 2, ("arcsin", (x,)))),
    "sinh": lambda x: ("divide", (("subtract", (("exp", (x,)), ("exp", (("multiply", (-1.0, x)),)))), 2.0)),
    "cosh": lambda x: ("divide", (("add", (("exp", (x,)), ("exp", (("multiply", (-1.0, x)),)))), 2.0)),
}


class Form(NamedTuple):
    """`names` are those of its free constants, in the order in which they first appear."""

    tree: Tree
    names: tuple[str, ...]
    n_columns: int

    def model(self, values: Sequence[float] | Floats) -> Model:
        listing, places = _write([self.tree], self.names, self.n_columns)
        model = Model(listing, np.array([*listing.constants, 1.0]), (*places, FIXED))
        return model.at(np.array(values, dtype=np.float64))

    def evaluate(self, columns: Floats, values: Sequence[float] = ()) -> Floats:
        """(rows,) from `columns` (columns, rows)."""
        return self.model(values).predict(columns)


def named_columns(text: str, columns: Sequence[str]) -> list[str]:
    """Those of `columns` that a form's `text` mentions."""
    words = {unicodedata.normalize("NFKC", match[1] or match[0]) for match in re.finditer(WORD, text)}
    return [name for name in columns if unicodedata.normalize("NFKC", name) in words]


def read_form(text: str, columns: Sequence[str], target: str = "y") -> Form:
    """Any name that is not a column, a function or pi is a free constant. Nothing in `text` is run."""
    if not isinstance(text, str) or len(text) > LONGEST:
        raise UserValueError(f"form must be a text of at most {LONGEST:,} characters, such as 'a*x/(b + x)'")
    words: dict[str, str] = {}

    def disguise(match: re.Match[str]) -> str:
        # Python would refuse names such as lambda, and merge others.
        if match[1] is not None and match[1] not in (*columns, target):
            raise UserValueError(
                f"form names the column {match[1]!r}, which is not among {list(columns)[:30]}"
            )
        words[name := f"_{len(words)}"] = match[1] or match[0]
        return name

    plain = re.sub(WORD, disguise, text).replace("^", "**").replace("\u2212", "-")
    plain = re.sub(r"^\s*_0\s*=(?!=)", "", plain)
    names: list[str] = []

    def build(node: ast.expr) -> Tree:
        match node:
            case ast.Constant(int() | float() as value) if abs(value) < 1e300:
                return float(value)
            case ast.Name(name):
                return leaf(words[name])
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                inner = build(operand)
                factor = -1.0 if isinstance(sign, ast.USub) else 1.0
                return factor * inner if isinstance(inner, float) else ("multiply", (factor, inner))
            case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
                return OPERATORS[type(sign)], (build(left), build(right))
            case ast.Call(ast.Name(name), operands, []):
                function = ALIASES.get(words[name], words[name])
                if function in COMPOSED and len(operands) == 1:
                    return COMPOSED[function](build(operands[0]))
                if function in CODES and len(operands) == BUILT_IN[function].arity:
                    return function, tuple(map(build, operands))
                known = ", ".join(sorted({*CODES, *COMPOSED} - set(OPERATORS.values())))
                raise UserValueError(f"form cannot call {function!r} like that. Its functions are {known}")
        shown = re.sub(r"_\d+", lambda match: words.get(match[0], ""), ast.unparse(node))
        raise UserValueError(
            f"form cannot contain {shown!r}: it takes numbers, names, + - * / ** and functions"
        )

    def leaf(name: str) -> Tree:
        alike = [
            each
            for each in columns
            if unicodedata.normalize("NFKC", each) == unicodedata.normalize("NFKC", name)
        ]
        if alike:
            return list(columns).index(name if name in alike else alike[0])
        if name == target:
            raise UserValueError(f"form reads {target!r}, which is what it has to predict")
        if name == "pi":
            return math.pi
        names.extend([name] * (name not in names))
        return name

    try:
        form = Form(build(ast.parse(plain.strip(), mode="eval").body), tuple(names), len(columns))
        n_leaves = sum(1 for _, _ in zip(_leaves(form.tree), range(LONGEST + 1), strict=False))
    except (SyntaxError, RecursionError, MemoryError):
        raise UserValueError(
            f"form {text!r} is no formula: check its brackets, and write each product with *"
        ) from None
    if len(names) > MOST_CONSTANTS or n_leaves > LONGEST:
        raise UserValueError(f"form can have at most {MOST_CONSTANTS} constants and {LONGEST:,} operands")
    if not any(isinstance(each, int) for each in _leaves(form.tree)):
        raise UserValueError(f"form {text!r} reads none of the columns, which are {list(columns)[:30]}")
    return form


def fit_form(
    form: Form,
    data: Data,
    loss: str,
    guesses: Mapping[str, float] | None,
    rng: np.random.Generator,
    seconds: float,
    stop: Callable[[], bool],
) -> Program:
    """The best constants from many starts. With `guesses` for all of them, the best near those."""
    guesses = {name: check_real(f"guesses[{name!r}]", value) for name, value in (guesses or {}).items()}
    if unknown := set(guesses) - set(form.names):
        raise UserValueError(
            f"guesses has {sorted(unknown)}, but the form's constants are {list(form.names)}"
        )
    if len(form.names) > data.n_rows:
        raise UserValueError(f"form has {len(form.names)} constants, and there are only {data.n_rows} rows")
    given, weighed = _split(form.tree)
    inner = [name for name in form.names if name not in weighed]
    tape = record(*_write([*given, *weighed.values()], inner, form.n_columns), len(given))
    sample = data.take(rng.permutation(data.n_rows)[:ROWS])
    weights = sample.row_weights / (abs(sample.targets[0]) if loss == "relative" else 1)
    view = look("sum", sample.columns, sample.targets, weights=weights)
    # Where a constant meets only other constants, nothing shows its size but the data's own.
    read = [each for each in _leaves(form.tree) if isinstance(each, int)]
    sizes = [size for size in abs(np.vstack([sample.columns[read], sample.targets])).mean(axis=1) if size]
    guessed = np.array([guesses.get(name, np.nan) for name in inner])
    fits = []
    deadline = math.inf
    for _ in range(TRIES if np.isnan(guessed).any() else 1):
        shape = (1, STARTS, len(inner))
        starts = rng.choice(sizes or [1.0], shape) ** rng.choice((-2, -1, -1, 0, 0, 1, 1, 2), shape)
        starts *= rng.lognormal(0, 1.5, shape) * rng.choice((1, 1, 1, -1), shape)
        starts = np.where(rng.random(shape) < rng.random(), np.nan, starts)
        error, found, amounts = fit_tape(
            tape, view, np.where(np.isnan(guessed), starts, guessed), rng, STEPS, 1e-10
        )
        if error < math.inf:
            values = dict(zip([*inner, *weighed], [*found, *amounts], strict=True))
            fits.append((error, [values[name] for name in form.names]))
        # The first try may have had to compile.
        deadline = min(deadline, time.perf_counter() + seconds)
        if fits and (stop() or time.perf_counter() > deadline):
            break
    # Of fits that differ only by a symmetry, the plainest is the most positive, with its small values first.
    lowest = min((error for error, _ in fits), default=0.0)
    equals = [values for error, values in fits if error <= lowest * (1 + 1e-7) + 1e-22]
    equals.sort(
        key=lambda values: (sum(each < 0 for each in values), [float(f"{abs(v):.3g}") for v in values])
    )
    model = form.model(equals[0] if equals else [guesses.get(name, 1.0) for name in form.names])
    if not (defined := np.isfinite(model.predict(data.columns))).all():
        where = dict(zip(data.names, data.columns[:, defined.argmin()].tolist(), strict=True))
        raise UserValueError(f"no constants were found for which form is defined at {where}: give guesses")
    return Estimator(data, "absolute" if loss == "auto" else loss, model).program(form.names, fewest_digits=7)


def _leaves(tree: Tree) -> Iterator[Tree]:
    if isinstance(tree, tuple):
        for operand in tree[1]:
            yield from _leaves(operand)
    else:
        yield tree


def _split(tree: Tree) -> tuple[list[Tree], dict[str, Tree]]:
    """Summands as they stand, and by name those that a constant only multiplies, with 1 in its place."""
    leaves = list(_leaves(tree))
    given = list[Tree]()
    weighed = dict[str, Tree]()

    def without_factor(part: Tree) -> tuple[str, Tree] | None:
        if isinstance(part, str) and leaves.count(part) == 1:
            return part, 1.0
        if isinstance(part, tuple) and part[0] in ("multiply", "divide"):
            for side in range(2 if part[0] == "multiply" else 1):
                if found := without_factor(part[1][side]):
                    return found[0], (part[0], (*part[1][:side], found[1], *part[1][side + 1 :]))
        return None

    def visit(part: Tree, sign: float) -> None:
        if isinstance(part, tuple) and part[0] in ("add", "subtract"):
            visit(part[1][0], sign)
            visit(part[1][1], sign if part[0] == "add" else -sign)
        elif found := without_factor(part):
            weighed[found[0]] = ("multiply", (sign, found[1]))
        else:
            given.append(("multiply", (sign, part)))

    visit(tree, 1.0)
    return given, weighed


def _write(terms: Sequence[Tree], names: Sequence[str], n_columns: int) -> tuple[Listing, list[int]]:
    """The listing, and for each of its constants which of `names` it is, or FIXED."""
    instructions: list[Instruction] = []
    places: list[int] = []

    def write(tree: Tree) -> Operand:
        if not isinstance(tree, tuple):
            return INTERCEPT if isinstance(tree, str) else tree
        operands = tuple(map(write, tree[1]))
        places.extend(
            names.index(each) if isinstance(each, str) else FIXED
            for each in tree[1]
            if isinstance(each, (str, float))
        )
        instructions.append(Instruction(BUILT_IN[tree[0]], operands))
        return n_columns + len(instructions) - 1

    written = tuple(map(write, terms))
    return Listing(n_columns, tuple(instructions), written), places
