"""Tracing statements and function bodies."""

import ast
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from stepswarm.envs.simulators.compiled.library import operators, sequences
from stepswarm.envs.simulators.compiled.library.sequences import truth
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.machine import MOST_REPEATS, Exits
from stepswarm.envs.simulators.compiled.symbolic.work import spend
from stepswarm.envs.simulators.compiled.tracing.expressions import OPERATORS, Closure, Expressions
from stepswarm.envs.simulators.compiled.tracing.loops import roll
from stepswarm.envs.simulators.compiled.tracing.objects import is_ours
from stepswarm.envs.simulators.compiled.tracing.source import definition, local_names

DEEPEST_CALL = 24
# A loop of known length is written out if it is this short; or if it indexes by its counter, this short.
ALWAYS_UNROLLED = 8
UNROLLED_TO_INDEX = 512


class Interpreter(Expressions):
    """Runs Python on traced values."""

    _depth = 0

    def evaluate(self, node: Any) -> Any:
        spend(14)
        return super().evaluate(node)

    def run(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not isinstance(function, (Closure, v.Function)):
            raise v.Raised(TypeError)
        if self._depth >= DEEPEST_CALL:
            raise v.Unsupported("its calls nest too deeply", "write recursion as a loop")
        spend(16)
        if isinstance(function, Closure):
            node = function.definition
            frame = function.frame
            frame = self.new_frame(frame.function, frame, local_names(node))
            default = function.defaults.get
        else:
            if not is_ours(function.real.__module__):
                # However the function was reached, the reader is to check that its code stays the same.
                self.inputs.value(function.place)
            node = definition(function.real)
            frame = self.new_frame(function, None, local_names(node))
            default = functools.partial(self._default, function)
        for name, value in self._bind_arguments(node.args, arguments, keywords, default).items():
            self.set(frame.cells[name], value)
        outer = vars(self).get("frame")
        before = self.state
        site = self.site
        frame.receiver = arguments[:1] and arguments[0]
        self.frame = frame
        self._depth = self._depth + 1
        try:
            with self.gathering(frame.returns):
                self.execute(
                    [ast.copy_location(ast.Return(node.body), node)]
                    if isinstance(node, ast.Lambda)
                    else node.body
                )
        finally:
            self.frame, self._depth = outer, self._depth - 1  # type: ignore[assignment]
        if self.state is None:
            self.state = before
            raise v.Raised(BaseException)
        self.site = site
        self.drop(frame)
        return frame.returns[0][1]

    def _default(self, function: v.Function, name: str, missing: Any) -> Any:
        real = function.real
        code = function.real.__code__
        defaults = real.__defaults__ or ()
        positional = code.co_varnames[: code.co_argcount]
        if name in (real.__kwdefaults__ or ()):
            home = "__kwdefaults__"
            key = name
        elif name in positional[len(positional) - len(defaults) :]:
            home = "__defaults__"
            key = positional.index(name) - len(positional)
        else:
            return missing
        if is_ours(real.__module__):
            return getattr(real, home)[key]
        return self.inputs.value((*function.place, ("special", home), ("item", key)))

    def _bind_arguments(
        self, wanted: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], default: Any
    ) -> Any:
        positional = [each.arg for each in wanted.posonlyargs + wanted.args]
        by_name = [each.arg for each in wanted.args + wanted.kwonlyargs]
        bound = dict(zip(positional, arguments, strict=False))
        spare = arguments[len(positional) :]
        others = [(name, value) for name, value in keywords.items() if name not in by_name]
        if (spare and not wanted.vararg) or (others and not wanted.kwarg):
            raise v.Unsupported(f"the argument {others[0][0] if others else len(arguments)} is not supported")
        bound |= {name: value for name, value in keywords.items() if name in by_name}
        for name in positional + by_name:
            if name not in bound and (bound.setdefault(name, default(name, v.UNSET))) is v.UNSET:
                raise v.Raised(TypeError)
        bound |= {wanted.vararg.arg: spare} if wanted.vararg else {}
        return bound | ({wanted.kwarg.arg: sequences.make_dict(self, others)} if wanted.kwarg else {})

    def execute(self, statements: list[Any]) -> None:
        for statement in statements:
            if self.state is None:
                return
            self.locate(statement)
            self.evaluate(statement)

    def _Expr(self, node: ast.Expr) -> None:
        self.statement = node.value
        self.evaluate(node.value)

    def _Pass(self, node: Any) -> None:
        return

    _Global = _Nonlocal = _Pass

    def _Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.store(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.store(node.target, self.evaluate(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target

        def changed(old: Any) -> Any:
            return operators.operate_in_place(OPERATORS[type(node.op)], self, old, self.evaluate(node.value))

        if isinstance(target, ast.Name):
            self.store(target, changed(self.look_up(target.id)))
        elif isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value)
            name = self.mangled(target.attr)
            new = changed(self.attribute(owner, name))
            self.each(lambda owner: self.assign(owner, name, new), owner)
        else:
            owner = self.evaluate(target.value)
            key = self.evaluate(target.slice)
            self.set_item(owner, key, changed(self.get_item(owner, key)))

    def _Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            self.store(target, v.UNSET)

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise v.Unsupported("a function inside the step has a decorator", "define it outside")
        self.store(ast.Name(node.name), self._Lambda(node))

    def _Import(self, node: Any) -> None:
        for alias in node.names:
            module = getattr(node, "module", alias.name if alias.asname else alias.name.partition(".")[0])
            if module not in sys.modules or vars(node).get("level"):
                raise v.Unsupported("it imports a module", "import it at the top of the file")
            found = (
                self.attribute(sys.modules[module], alias.name)
                if hasattr(node, "module")
                else sys.modules[module]
            )
            self.store(ast.Name(alias.asname or alias.name.partition(".")[0]), found)

    _ImportFrom = _Import

    def _Return(self, node: ast.Return) -> None:
        value = node.value and self.evaluate(node.value)
        self.leave(self.frame.returns, value)

    def _Break(self, node: Any) -> None:
        self.leave(self.frame.breaks)

    def _Continue(self, node: Any) -> None:
        self.leave(self.frame.continues)

    def _Raise(self, node: ast.Raise) -> None:
        kind = node.exc and self.evaluate(node.exc.func if isinstance(node.exc, ast.Call) else node.exc)
        raise v.Raised(kind if isinstance(kind, type) else BaseException)

    def _Assert(self, node: ast.Assert) -> None:
        def refuse() -> None:
            raise v.Raised(AssertionError)

        self.fork(self.test(node.test), lambda: None, refuse)

    def _If(self, node: ast.If) -> None:
        self.fork(self.test(node.test), lambda: self.execute(node.body), lambda: self.execute(node.orelse))

    def _With(self, node: ast.With) -> None:
        if any(self.evaluate(item.context_expr) is not np.errstate for item in node.items):
            raise v.Unsupported("it has a `with` block", "move that out of the step")
        self.execute(node.body)

    def _Try(self, node: ast.Try) -> None:
        """An error that depends on the state is not caught here: it fails the running step."""
        if node.finalbody:
            raise v.Unsupported("it has a `finally` block", "test with `if`")
        try:
            self.execute(node.body)
        except v.Raised as error:
            for handler in node.handlers if error.kind is not BaseException else ():
                if handler.type is None or issubclass(error.kind, self.evaluate(handler.type)):
                    if handler.name:
                        self.store(ast.Name(handler.name), operators.TEXT)
                    return self.execute(handler.body)
            raise
        self.execute(node.orelse)

    def _Match(self, node: ast.Match) -> None:
        subject = self.evaluate(node.subject)

        def matches(pattern: Any) -> Any:
            if isinstance(pattern, ast.MatchOr):
                return ~self.graph.all(~matches(each) for each in pattern.patterns)
            if isinstance(pattern, ast.MatchValue):
                return truth(self, operators.operate("eq", self, subject, self.evaluate(pattern.value)))
            if isinstance(pattern, ast.MatchAs) and not (pattern.pattern or pattern.name):
                return self.graph.true
            raise v.Unsupported("a `case` has a pattern that is no plain value", "test with `if`")

        def attempt(cases: list[ast.match_case]) -> None:
            for case in cases[:1]:
                test = matches(case.pattern)
                if case.guard is not None:
                    test = self.fork(
                        test, functools.partial(self.test, case.guard), lambda: self.graph.false
                    ).flag()
                self.fork(test, functools.partial(self.execute, case.body), lambda: attempt(cases[1:]))

        attempt(node.cases)

    def _While(self, node: ast.While) -> None:
        self._loop(node, lambda _: self.test(node.test), lambda _: None, can_roll=True)

    def _For(self, node: ast.For) -> None:
        iterable = self.evaluate(node.iter)
        bounds = (iterable.start, iterable.stop, iterable.step) if isinstance(iterable, range) else None
        bounds = iterable.values if isinstance(iterable, v.Record) and iterable.kind is range else bounds
        if bounds is not None and self._is_worth_rolling(node, bounds):
            return self._count(node, *bounds)

        def read(consume: bool) -> list[Any]:
            content = self.without_effects(lambda: sequences.items(self, iterable, consume=consume))
            return [sequences.padded(self, content), self.n_changes]

        found = read(True)

        def has_item(turn: int) -> Any:
            # A turn may have changed the items that later ones get.
            if found[1] != self.n_changes and not isinstance(iterable, (tuple, range, v.Record)):
                found[:] = read(False)
            count, values = found[0]
            return truth(self, turn < len(values) and operators.operate("lt", self, turn, count))

        self._loop(node, has_item, lambda turn: self.store(node.target, found[0][1][turn]), can_roll=False)

    def _is_worth_rolling(self, node: ast.For, bounds: tuple[Any, ...]) -> bool:
        symbols = [each for each in bounds if isinstance(each, v.Scalar)]
        if not all(each.node.is_uniform for each in symbols):
            return not all(self.possible(each.node) for each in symbols) or not _indexes(node)
        values = (int(self.consult(each.node)) if each in symbols else each for each in bounds)
        count = len(v.really(range, *values))
        return count > (UNROLLED_TO_INDEX if _indexes(node) else -1 if symbols else ALWAYS_UNROLLED)

    def _count(self, node: ast.For, start: Any, stop: Any, step: Any) -> None:
        counter = self.cell(start)
        step = self.choices(step)
        if not (isinstance(step, int) and step):
            raise v.Unsupported("a range's step depends on the state", "use a `while` loop")

        def has_item(_: int) -> Any:
            return truth(self, operators.operate("lt" if step > 0 else "gt", self, self.get(counter), stop))

        def advance(_: int) -> None:
            self.store(node.target, self.get(counter))
            self.set(counter, operators.operate("add", self, self.get(counter), step))

        self._loop(node, has_item, advance, can_roll=True)

    def _loop(
        self, node: Any, test: Callable[[int], Any], begin: Callable[[int], None], can_roll: bool
    ) -> None:
        """Write turns out until the loop has ended on every path; or, after one, keep the rest as a loop."""
        frame = self.frame
        breaks = list[Any]()
        outer = (frame.breaks, frame.continues)
        n_unsure = 0
        can_roll &= not node.orelse

        def finish() -> None:
            self.execute(node.orelse)
            if self.state is not None:
                self.leave(breaks)

        def turn(number: int) -> None:
            spend(50)
            self.locate(node)
            goes_on = test(number)
            if goes_on.is_uniform and not can_roll:
                goes_on = self.graph.constant(self.pin(goes_on))
            self.fork(goes_on, lambda: None, finish)
            if self.state is None:
                return
            begin(number)
            continues: Exits = []
            frame.breaks = breaks
            frame.continues = continues
            try:
                with self.gathering(continues):
                    self.execute(node.body)
            finally:
                frame.breaks, frame.continues = outer

        is_open = can_roll or isinstance(node, ast.While)
        older = self.mark()
        with self.gathering(breaks):
            for number in itertools.count():
                n_exits = self.n_exits
                turn(number)
                if self.state is None:
                    break
                n_unsure += is_open and self.n_exits > n_exits
                if can_roll and (
                    self.n_exits > n_exits or number >= ALWAYS_UNROLLED or isinstance(node, ast.For)
                ):
                    if roll(self, functools.partial(turn, number), older, breaks, frame.returns):
                        break
                    can_roll = False
                if n_unsure > MOST_REPEATS or (is_open and number > UNROLLED_TO_INDEX):
                    self.fail("a loop does not end, or runs long while it changes the size of a value")
                    break


@functools.lru_cache(maxsize=1024)
def _indexes(loop: ast.For) -> bool:
    """Whether a loop's counter may serve as an index."""
    indices = (each.slice for each in ast.walk(loop) if isinstance(each, ast.Subscript))
    return any(
        isinstance(each, ast.Name) and each.id == getattr(loop.target, "id", None)
        for index in indices
        for each in ast.walk(index)
    )
