"""Tracing expressions, and the variables that they read."""

import ast
import builtins
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from stepswarm.envs.simulators.compiled.library import operators, sequences
from stepswarm.envs.simulators.compiled.library.sequences import items, truth
from stepswarm.envs.simulators.compiled.symbolic import values as v
from stepswarm.envs.simulators.compiled.symbolic.layouts import DICTS
from stepswarm.envs.simulators.compiled.symbolic.machine import Exits
from stepswarm.envs.simulators.compiled.tracing.objects import DECLINED, ObjectModel, Super, is_ours

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.MatMult: "matmul"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos"},
    **{ast.Invert: "invert", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt"},
    ast.GtE: "ge",
}


@dataclasses.dataclass(eq=False)
class Frame:
    """The variables of one call or comprehension.

    Attributes:
        function: The real function whose source is running. It gives globals, and what it has captured.
        parent: The frame around it in that source.
        is_captured: Whether a function that was defined in it may outlive it.
    """

    function: v.Function
    parent: "Frame | None"
    cells: dict[str, v.Cell]
    receiver: Any = None
    is_captured: bool = False
    returns: Exits = dataclasses.field(default_factory=list)
    breaks: Exits = dataclasses.field(default_factory=list)
    continues: Exits = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, eq=False)
class Closure:
    """A function that the step itself has defined, with its defaults by name."""

    definition: Any
    frame: Frame
    defaults: dict[str, Any]


class Expressions(ObjectModel):
    frame: Frame
    statement: Any = None  # The expression of the last statement that was only an expression.

    def describe(self, error: v.Raised) -> str:
        is_declined = error.kind is AssertionError and is_ours(self.frame.function.real.__module__)
        return f"the step raises {DECLINED}" if is_declined else super().describe(error)

    def new_frame(self, function: v.Function, parent: Frame | None, names: Any) -> Frame:
        return Frame(
            function, parent, {name: v.Cell(birth=self.state.birth, is_local=True) for name in names}
        )

    def drop(self, frame: Frame) -> None:
        """Forget variables that nothing can read, so that later merges pass them by."""
        for cell in () if frame.is_captured or self.state is None else frame.cells.values():
            self.state.cells.pop(cell, None)

    def variable(self, name: str) -> v.Cell | None:
        frame: Frame | None = self.frame
        while frame is not None and name not in frame.cells:
            frame = frame.parent
        return None if frame is None else frame.cells[name]

    def look_up(self, name: str) -> Any:
        real = self.frame.function.real
        place = self.frame.function.place
        if (cell := self.variable(name)) is not None:
            value = self.get(cell)
        elif name in real.__code__.co_freevars:
            value = self.inputs.value((*place, ("closure", real.__code__.co_freevars.index(name))))
        elif is_ours(real.__module__):
            value = real.__globals__.get(name, vars(builtins).get(name, v.UNSET))
        elif (value := self.inputs.value((v.Fixed(real.__globals__), ("global", name)))) is v.UNSET:
            value = vars(builtins).get(name, v.UNSET)
        if value is v.UNSET:
            raise v.Raised(NameError)
        return value

    def mangled(self, name: str) -> str:
        if not name.startswith("__") or name.endswith("__"):
            return name
        *owners, _ = self.frame.function.real.__code__.co_qualname.split(".")
        return f"_{owners[-1].lstrip('_')}{name}" if owners else name

    def evaluate(self, node: Any) -> Any:
        if (method := getattr(self, f"_{type(node).__name__}", None)) is None:
            raise v.Unsupported(f"`{ast.unparse(node):.60}` is not supported")
        return method(node)

    def test(self, node: ast.expr) -> Any:
        """The flag of a condition."""
        if isinstance(node, ast.BoolOp):
            first = self.test(node.values[0])
            rest = node.values[1:]
            later = functools.partial(self.test, ast.BoolOp(node.op, rest) if len(rest) > 1 else rest[0])
            if isinstance(node.op, ast.And):
                return self.fork(first, later, lambda: self.graph.false).flag()
            return self.fork(first, lambda: self.graph.true, later).flag()
        return truth(self, self.evaluate(node))

    def store(self, target: Any, value: Any) -> None:
        if isinstance(target, ast.Name):
            if (cell := self.variable(target.id)) is None:
                raise v.Unsupported(
                    "it changes data outside the env", "keep all state in the env's attributes"
                )
            self.set(cell, value)
        elif isinstance(target, ast.Attribute):
            self.each(
                lambda owner: self.assign(owner, self.mangled(target.attr), value),
                self.evaluate(target.value),
            )
        elif isinstance(target, ast.Subscript):
            self.set_item(self.evaluate(target.value), self.evaluate(target.slice), value)
        elif isinstance(value, v.Opaque):
            self._unpack(target.elts, (value.part(),) * len(target.elts))
        else:
            self.each(functools.partial(self._unpack, target.elts), items(self, value))

    def set_item(self, owner: Any, key: Any, value: Any) -> None:
        self.each(lambda owner, key: sequences.set_item(self, owner, key, value), owner, key)

    def get_item(self, owner: Any, key: Any) -> Any:
        return self.each(functools.partial(sequences.get_item, self), owner, key)

    def _unpack(self, targets: list[Any], values: tuple[Any, ...]) -> None:
        for place, target in enumerate(targets):
            stop = len(values) - (len(targets) - place - 1)
            if isinstance(target, ast.Starred) and stop >= place:
                values = (*values[:place], self.container(values[place:stop]), *values[stop:])
        if len(values) != len(targets):
            raise v.Raised(ValueError)
        for target, value in zip(targets, values, strict=True):
            self.store(target.value if isinstance(target, ast.Starred) else target, value)

    def _sequence(self, nodes: list[Any]) -> Any:
        found: Any = ()
        for node in nodes:
            more = (
                items(self, self.evaluate(node.value))
                if isinstance(node, ast.Starred)
                else (self.evaluate(node),)
            )
            found = self.each(tuple.__add__, found, more)
        return found

    def _entries(self, mapping: Any) -> list[tuple[Any, Any]]:
        content = (
            self.get(mapping.cell) if isinstance(mapping, v.Container) and mapping.type in DICTS else None
        )
        if not isinstance(content, v.Record):
            raise v.Unsupported("** is used on a dict whose keys vary")
        return list(zip(content.kind, content.values, strict=True))

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        return self.look_up(node.id)

    def _Attribute(self, node: ast.Attribute) -> Any:
        return self.attribute(self.evaluate(node.value), self.mangled(node.attr))

    def _Subscript(self, node: ast.Subscript) -> Any:
        return self.get_item(self.evaluate(node.value), self.evaluate(node.slice))

    def _Slice(self, node: ast.Slice) -> Any:
        return v.Record(
            slice, tuple(each and self.evaluate(each) for each in (node.lower, node.upper, node.step))
        )

    def _Tuple(self, node: ast.Tuple) -> Any:
        return self._sequence(node.elts)

    def _List(self, node: ast.List) -> Any:
        return self.container(self._sequence(node.elts))

    def _Set(self, node: ast.Set) -> Any:
        return self.call(frozenset, self._sequence(node.elts))

    def _Dict(self, node: ast.Dict) -> Any:
        pairs = []
        for key, value in zip(node.keys, node.values, strict=True):
            pairs += (
                self._entries(self.evaluate(value))
                if key is None
                else [(self.evaluate(key), self.evaluate(value))]
            )
        return sequences.make_dict(self, pairs)

    def _BinOp(self, node: ast.BinOp) -> Any:
        return operators.operate(
            OPERATORS[type(node.op)], self, self.evaluate(node.left), self.evaluate(node.right)
        )

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return v.scalar(~self.test(node.operand), bool)
        return operators.operate(OPERATORS[type(node.op)], self, self.evaluate(node.operand))

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        first = self.evaluate(node.values[0])
        rest = node.values[1:]
        later = functools.partial(self.evaluate, ast.BoolOp(node.op, rest) if len(rest) > 1 else rest[0])
        goes_on = truth(self, first)
        return self.fork(goes_on if isinstance(node.op, ast.And) else ~goes_on, later, lambda: first)

    def _Compare(self, node: ast.Compare, left: Any = v.UNSET, place: int = 0) -> Any:
        left = self.evaluate(node.left) if left is v.UNSET else left
        kind = type(node.ops[place])
        right = self.evaluate(node.comparators[place])
        if kind in OPERATORS:
            found = operators.operate(OPERATORS[kind], self, left, right)
        else:
            is_in = kind in (ast.In, ast.NotIn)
            found = (
                operators.contains(self, right, left) if is_in else operators.are_identical(self, left, right)
            )
            found = operators.negate(self, found) if kind in (ast.NotIn, ast.IsNot) else found
        if place + 1 == len(node.ops):
            return found
        return self.fork(truth(self, found), lambda: self._Compare(node, right, place + 1), lambda: found)

    def _IfExp(self, node: ast.IfExp) -> Any:
        return self.fork(
            self.test(node.test), lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse)
        )

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.store(node.target, value := self.evaluate(node.value))
        return value

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        parts = [self.evaluate(part) for part in node.values]
        return "".join(parts) if all(type(part) is str for part in parts) else operators.TEXT

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = self.evaluate(node.value)
        is_plain = node.format_spec is None and node.conversion < 0
        return format(value) if is_plain and sequences.is_constant(value) else operators.TEXT

    def _capture(self) -> Frame:
        frame: Frame | None = self.frame
        while frame is not None:
            frame.is_captured = True
            frame = frame.parent
        return self.frame

    def _Lambda(self, node: Any) -> Closure:
        given = node.args
        pairs = [*zip((given.posonlyargs + given.args)[::-1], given.defaults[::-1], strict=False)]
        pairs += zip(given.kwonlyargs, given.kw_defaults, strict=True)
        return Closure(node, self._capture(), {name.arg: self.evaluate(each) for name, each in pairs if each})

    def _Call(self, node: ast.Call) -> Any:
        is_statement = node is self.statement
        function = self.evaluate(node.func)
        site = self.site
        if function is super and not node.args:
            return Super(self.look_up("__class__"), self.frame.receiver)
        arguments = self._sequence(node.args)
        keywords = dict[str, Any]()
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            keywords |= self._entries(value) if keyword.arg is None else [(keyword.arg, value)]
        self.locate(node)
        self.is_result_unused = is_statement
        found = self.each(lambda arguments: self.call(function, *arguments, **keywords), arguments)
        self.site = site
        return found

    def locate(self, node: Any) -> None:
        real = self.frame.function.real
        if not is_ours(real.__module__):
            self.site = f"{real.__code__.co_filename}, line {node.lineno}"

    def _comprehend(self, node: Any, element: Callable[[], Any], outer: Frame, first: Any) -> Any:
        """The tuple of all its elements. It was written in `outer`, and its first loop is over `first`."""
        caller = self.frame
        names = {
            name.id
            for each in node.generators
            for name in ast.walk(each.target)
            if isinstance(name, ast.Name)
        }
        self.frame = inner = self.new_frame(outer.function, outer, names)
        inner.receiver = outer.receiver
        found = self.container(())

        def clause(depth: int, n_tested: int) -> None:
            tests = node.generators[depth].ifs
            if n_tested < len(tests):
                self.fork(self.test(tests[n_tested]), lambda: clause(depth, n_tested + 1), lambda: None)
            elif depth + 1 < len(node.generators):
                loop(depth + 1, self.evaluate(node.generators[depth + 1].iter))
            else:
                sequences.rearrange("append", self, found, element())

        def loop(depth: int, iterable: Any) -> None:
            count, values = sequences.padded(self, items(self, iterable))
            for place, value in enumerate(values):
                self.store(node.generators[depth].target, value)
                is_there = truth(self, operators.operate("lt", self, place, count))
                self.fork(is_there, lambda: clause(depth, 0), lambda: None)

        try:
            loop(0, first)
        finally:
            self.frame = caller
        content = self.get(found.cell)
        self.state.cells.pop(found.cell, None)
        self.drop(inner)
        return content

    def _comprehend_opaque(self, node: Any, source: v.Opaque) -> v.Opaque:
        """A comprehension over what is not computed. One turn is traced, to see that it has no effects."""
        turn = functools.partial(self._comprehend, node, lambda: self.evaluate(node.elt), self.frame)
        try:
            self.without_effects(lambda: turn((source.part(),)))
        except v.Unsupported:
            raise source.reason from None
        return v.Opaque(source.reason, v.Access.READ)

    def _ListComp(self, node: Any) -> Any:
        first = self.evaluate(node.generators[0].iter)
        if isinstance(first, v.Opaque):
            return self._comprehend_opaque(node, first)
        return self.container(self._comprehend(node, lambda: self.evaluate(node.elt), self.frame, first))

    def _GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        frame = self._capture()
        first = self.evaluate(node.generators[0].iter)
        if isinstance(first, v.Opaque):
            return self._comprehend_opaque(node, first)
        first = self.each(lambda each: self.call(iter, each), first)
        source = v.Lazy(lambda: items(self, first, consume=False))
        return self.iterator(lambda: self._comprehend(node, lambda: self.evaluate(node.elt), frame, source))

    def _SetComp(self, node: ast.SetComp) -> Any:
        return self.call(frozenset, self._ListComp(node))

    def _DictComp(self, node: ast.DictComp) -> Any:
        pairs = self._comprehend(
            node,
            lambda: (self.evaluate(node.key), self.evaluate(node.value)),
            self.frame,
            self.evaluate(node.generators[0].iter),
        )
        return self.each(functools.partial(sequences.make_dict, self), pairs)
