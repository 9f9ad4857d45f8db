"""The function that fills a `Batch`: for each vector of walkers, all their steps, and then what they show."""

import math
from collections import defaultdict
from typing import Any

from stepswarm.envs.simulators.compiled.native.assembly import (
    ARRAYS,
    COMPARISONS,
    FAULT,
    FLAGS_TYPE,
    INFIX,
    INTRINSICS,
    IS_LOGGING,
    LANES,
    LOG,
    MOST_LOGGED,
    N_LOGGED,
    REALS,
    TYPES,
    WORDS,
    Writer,
    real,
    word,
)
from stepswarm.envs.simulators.compiled.symbolic.graph import FLAGS, LIBRARY, Loop, Node, ancestors
from stepswarm.envs.simulators.compiled.tracing.program import Program


class KernelWriter(Writer):
    """With several `n_particles`, each has its own parameters and root state, one after another in memory.

    A last row of the state then holds a walker's particle, or -1 until its first step's noise picks it.
    """

    def __init__(self, program: Program, n_particles: int) -> None:
        super().__init__()
        self._program = program
        self._n_particles = n_particles
        self._size = program.reader.size
        self._reals = dict[Node, str]()
        self._flags = dict[Node, str]()
        self._shared = dict[Any, tuple[str, str]]()
        self._scopes: dict[Loop | None, list[Node]] = {}
        self._inputs: dict[tuple[str, Any], str] = {}
        self._particle = self._active = ""

    def assembly(self) -> str:
        program = self._program
        stepping = [*program.rows, program.reward, program.ends, program.fault, *program.draws]
        showing = [*program.shown, *program.masks, *([] if program.key is None else [program.key])]
        for place, name in enumerate(ARRAYS):
            address = self.add(f"extractvalue [{len(ARRAYS)} x i64] %arrays, {place}")
            self.lines.append(f"%{name} = inttoptr i64 {address} to ptr")
        is_logging = self.add(f"load double, ptr {self._note(IS_LOGGING)}")
        self.lines.append(f"%logging = fcmp one double {is_logging}, 0.0")
        if self._n_particles == 1:
            self._emit([node for node in ancestors(stepping + showing) if node.is_uniform])
        self.lines += [
            "br label %walkers",
            "walkers:",
            f"%first = phi i64 [0, %{self.block}], [%next, %shown]",
        ]
        self.lines += ["%more = icmp slt i64 %first, %count", "br i1 %more, label %load, label %done"]
        self.start("load")
        lanes = f"<{', '.join(f'i64 {lane}' for lane in range(LANES))}>"
        self.lines.append(f"%lanes = add {WORDS} {self.spread('%first', 'i64')}, {lanes}")
        self.lines.append(f"%valid = icmp slt {WORDS} %lanes, {self.spread('%count', 'i64')}")
        before = dict(self._reals), dict(self._flags), dict(self._shared)
        rows = self._steps(stepping)
        self._reals, self._flags, self._shared = before
        self._show(rows, showing)
        self.lines += ["br label %shown", "shown:", f"%next = add i64 %first, {LANES}", "br label %walkers"]
        head = f"define ptr @step([{len(ARRAYS)} x i64] %arrays, i64 %count, i64 %n_steps) {{\nentry:"
        return "\n".join([*self.declared.values(), head, *self.lines, "done:", "ret ptr null", "}"])

    def _note(self, position: int | str) -> str:
        return self.add(f"getelementptr double, ptr %notes, i64 {position}")

    def _address(self, array: str, row: int | str, kind: str) -> str:
        start = self.add(f"add i64 {self.add(f'mul i64 {row}, %count')}, %first")
        return self.add(f"getelementptr {kind}, ptr %{array}, i64 {start}")

    def _load(self, array: str, row: int | str, kind: str = "double") -> str:
        vector = f"<{LANES} x {kind}>"
        where = ("ptr", self._address(array, row, kind))
        function = f"llvm.masked.load.v{LANES}{TYPES[kind]}.p0"
        return self.call(
            function, vector, where, ("i32", "1"), (FLAGS_TYPE, "%valid"), (vector, "zeroinitializer")
        )

    def _store(self, array: str, row: int | str, value: str, kind: str = "double") -> None:
        vector = f"<{LANES} x {kind}>"
        where = ("ptr", self._address(array, row, kind))
        function = f"llvm.masked.store.v{LANES}{TYPES[kind]}.p0"
        self.call(function, "void", (vector, value), where, ("i32", "1"), (FLAGS_TYPE, "%valid"))

    def _gather(self, array: str, positions: str) -> str:
        # A position in memory is in range in every lane.
        wanted = "splat (i1 true)" if array == "memory" else "%valid"
        where = f"<{LANES} x ptr>", self.add(f"getelementptr double, ptr %{array}, {WORDS} {positions}")
        function = f"llvm.masked.gather.v{LANES}f64.v{LANES}p0"
        return self.call(
            function, REALS, where, ("i32", "8"), (FLAGS_TYPE, wanted), (REALS, "zeroinitializer")
        )

    def _bounded(self, position: str, count: int) -> str:
        """As whole numbers; 0 where `position` is not from 0 up to `count`."""
        inside = self.both(
            self.infix("fcmp oge", position, real(0)), self.infix("fcmp olt", position, real(count))
        )
        short = self.add(f"fptosi {REALS} {self.select(inside, position, real(0))} to <{LANES} x i32>")
        return self.add(f"sext <{LANES} x i32> {short} to {WORDS}")

    def _enter_particle(self, particle: str) -> None:
        stride = word(self._size + self._program.n_read)
        self._particle = self.infix("mul", self._bounded(particle, self._n_particles), stride, WORDS)

    def _steps(self, outputs: list[Node]) -> list[str]:
        """Take each walker's steps, with its state in registers. Returns the rows that they reach."""
        program = self._program
        n_rows = len(self._program.rows) + (self._n_particles > 1)
        firsts = [self._load("states", row) for row in range(n_rows)]
        lengths = self._load("lengths", 0, "i64")
        rows = [self.name() for _ in firsts]
        taken, ended, fault = (self.name() for _ in range(3))
        self.lines.append("br label %time")
        self.start("time")
        head = len(self.lines)
        self.lines += ["%is_left = icmp slt i64 %t, %n_steps", "br i1 %is_left, label %step, label %reached"]
        self.start("step")
        time = self.spread("%t", "i64")
        is_asked = self.infix("icmp slt", time, lengths, WORDS)
        moving = self.both(is_asked, self.infix("xor", ended, "splat (i1 true)", FLAGS_TYPE))
        moving = self.both(moving, self.infix("icmp eq", taken, time, WORDS))
        self.lines.append(f"br i1 {self.any(moving)}, label %move, label %idle")
        self._skip_remaining_steps()
        self.start("move")
        self._inputs = {("state", row): name for row, name in enumerate(rows)}
        self._inputs["noise", None], particles = self._load("noise", "%t"), list[str]()
        if self._n_particles > 1:
            is_root = self.infix("fcmp olt", rows[-1], real(0))
            drawn = self.math(
                "floor", self.infix("fmul", self._inputs["noise", None], real(self._n_particles))
            )
            particles = [self.select(is_root, drawn, rows[-1])]
            self._enter_particle(particles[0])
            for row in range(program.n_read):
                own = self._gather("memory", self.infix("add", self._particle, word(self._size + row), WORDS))
                self._inputs["state", row] = self.select(is_root, own, rows[row])
        if program.masks:
            is_first = self.infix("icmp eq", time, word(0), WORDS)
            moving = self.both(moving, self.infix("or", is_first, self._is_allowed(rows), FLAGS_TYPE))
        self._active = moving
        self._emit(ancestors(outputs))
        code = self.select(moving, self.real(program.fault), real(0))
        fails = self.infix("fcmp une", code, real(0))
        self._store(
            "rewards",
            "%t",
            self.select(fails, real(math.nan), self.select(moving, self.real(program.reward), real(0))),
        )
        ends = self.infix("or", self.both(moving, self.flag(program.ends)), fails, FLAGS_TYPE)
        nexts = [
            self.select(moving, new, old)
            for new, old in zip([*map(self.real, program.rows), *particles], rows, strict=True)
        ]
        carried = [(name, REALS, first, new) for name, first, new in zip(rows, firsts, nexts, strict=True)]
        carried += [
            (
                taken,
                WORDS,
                word(0),
                self.infix("add", taken, self.add(f"zext {FLAGS_TYPE} {moving} to {WORDS}"), WORDS),
            ),
            (ended, FLAGS_TYPE, "zeroinitializer", self.infix("or", ended, ends, FLAGS_TYPE)),
            (fault, REALS, real(0), self.select(fails, code, fault)),
            ("%t", "i64", "0", self.add("add i64 %t, 1")),
        ]
        self.lines[head:head] = [
            f"{name} = phi {kind} [{first}, %load], [{new}, %{self.block}]"
            for name, kind, first, new in carried
        ]
        self.lines.append("br label %time")
        self.start("reached")
        self.lines.append(
            f"br i1 {self.any(self.infix('fcmp une', fault, real(0)))}, label %failed, label %store"
        )
        self.start("failed")
        worst = self.call(f"llvm.vector.reduce.fmax.v{LANES}f64", "double", (REALS, fault))
        self.lines += [f"store double {worst}, ptr {self._note(FAULT)}", "br label %store"]
        self.start("store")
        self._store("steps", 0, taken, "i64")
        self._store("ended", 0, self.add(f"zext {FLAGS_TYPE} {ended} to <{LANES} x i8>"), "i8")
        for row, name in enumerate(rows):
            self._store("states", row, name)
        return rows

    def _skip_remaining_steps(self) -> None:
        """Once no walker of a vector moves, only rewards of 0 are left to write."""
        before = self.block
        self.start("idle")
        self.lines.append(f"%idle_t = phi i64 [%t, %{before}], [%idle_next, %idle]")
        self._store("rewards", "%idle_t", real(0))
        self.lines.append("%idle_next = add i64 %idle_t, 1")
        self.lines.append("%idle_left = icmp slt i64 %idle_next, %n_steps")
        self.lines.append("br i1 %idle_left, label %idle, label %reached")

    def _is_allowed(self, rows: list[str]) -> str:
        """Whether the masks of the state in `rows` allow this step's action."""
        program = self._program
        self._inputs |= {("after", row): name for row, name in enumerate(rows)}
        self._emit(ancestors(program.masks))
        is_allowed = "splat (i1 true)"
        for column, entries in program.codec.mask_slices():
            action = self._action(column)
            is_listed = "zeroinitializer"
            for value, entry in enumerate(program.masks[entries], int(program.codec.low[column])):
                matches = self.both(self.infix("fcmp oeq", action, real(value)), self.flag(entry))
                is_listed = self.infix("or", is_listed, matches, FLAGS_TYPE)
            is_allowed = self.both(is_allowed, is_listed)
        return is_allowed

    def _show(self, rows: list[str], outputs: list[Node]) -> None:
        program = self._program
        self._inputs = {("after", row): name for row, name in enumerate(rows)}
        if self._n_particles > 1:
            self._enter_particle(rows[-1])
        self._emit(ancestors(outputs))
        for row, node in enumerate(program.shown):
            self._store("features", row, self.real(node))
        if program.key is not None:
            self._store("keys", 0, self.add(f"bitcast {REALS} {self.real(program.key)} to {WORDS}"), "i64")
        starts = self.infix("mul", "%lanes", word(len(program.masks)), WORDS)
        for column, node in enumerate(program.masks):
            where = self.add(
                f"getelementptr i8, ptr %masks, {WORDS} {self.infix('add', starts, word(column), WORDS)}"
            )
            value = f"<{LANES} x i8>", self.add(f"zext {FLAGS_TYPE} {self.flag(node)} to <{LANES} x i8>")
            function = f"llvm.masked.scatter.v{LANES}i8.v{LANES}p0"
            self.call(
                function, "void", value, (f"<{LANES} x ptr>", where), ("i32", "1"), (FLAGS_TYPE, "%valid")
            )

    def real(self, node: Node) -> str:
        if node.is_constant:
            return real(node.detail)
        return self._reals.get(node) or self.select(self._flags[node], real(1), real(0))

    def flag(self, node: Node) -> str:
        if node.is_constant:
            return f"splat (i1 {str(bool(node.detail)).lower()})"
        return self._flags.get(node) or self.infix("fcmp une", self._reals[node], real(0))

    def _emit(self, nodes: list[Node]) -> None:
        self._scopes = defaultdict(list)
        for node in nodes:
            self._scopes[node.loop].append(node)
        self._emit_scope(None)

    def _emit_scope(self, loop: Loop | None) -> None:
        for node in self._scopes[loop]:
            if node.is_constant or node in self._reals or node in self._flags:
                continue
            if node.operation == "loop":
                self._loop(node.detail)
            elif node.operation == "draw":
                self._log(*node.arguments)
            elif node.operation in FLAGS:
                self._flags[node] = self._decide(node)
            else:
                self._reals[node] = self._compute(node)

    def _decide(self, node: Node) -> str:
        if node.operation in COMPARISONS:
            return self.infix(f"fcmp {COMPARISONS[node.operation]}", *map(self.real, node.arguments))
        first, second, *_ = *map(self.flag, node.arguments), "splat (i1 true)"
        return self.infix(node.operation.replace("not", "xor"), first, second, FLAGS_TYPE)

    def _compute(self, node: Node) -> str:
        name = node.operation
        if name in ("state", "after", "noise", "result"):
            return self._inputs[name, node.detail]
        if name == "action":
            return self._action(node.detail)
        if name == "load":
            return self._parameter(node.arguments[0])
        if name == "select":
            return self.select(self.flag(node.arguments[0]), *map(self.real, node.arguments[1:]))
        values = list(map(self.real, node.arguments))
        if name in INFIX:
            return self.infix(INFIX[name], *values)
        if name in (*INTRINSICS, *LIBRARY):
            return self.library(name, *values) if name in LIBRARY else self.math(name, *values)
        if name in ("cos", "sin", "floor_divide", "mod"):
            if node.arguments not in self._shared:
                self._shared[node.arguments] = (
                    self.divide(*values) if len(values) == 2 else self.cosine_and_sine(*values)
                )
            return self._shared[node.arguments][name in ("sin", "mod")]
        if name.startswith("bitwise_"):
            bits = self.infix(
                name.removeprefix("bitwise_"), self.whole(values[0]), self.whole(values[1]), WORDS
            )
            return self.add(f"sitofp {WORDS} {bits} to {REALS}")
        if name == "single":
            narrow = self.add(f"fptrunc {REALS} {values[0]} to <{LANES} x float>")
            return self.add(f"fpext <{LANES} x float> {narrow} to {REALS}")
        if name == "residual":
            return self.math("fma", *values, self.add(f"fneg {REALS} {self.infix('fmul', *values)}"))
        if name == "add_zero":
            return self.infix("fadd", values[0], real(0))
        if name == "negative":
            return self.add(f"fneg {REALS} {values[0]}")
        return {"mix": self.mix, "same": str}[name](*values)  # type: ignore[operator,no-any-return]

    def _action(self, column: int) -> str:
        width = self._program.codec.width
        if width == 1:
            return self._load("actions", "%t")
        walkers = self.infix("add", self.spread(self.add("mul i64 %t, %count"), "i64"), "%lanes", WORDS)
        return self._gather(
            "actions", self.infix("add", self.infix("mul", walkers, word(width), WORDS), word(column), WORDS)
        )

    def _parameter(self, position: Node) -> str:
        if self._n_particles == 1 and position.is_uniform:
            place = self.add(
                f"extractelement {WORDS} {self._bounded(self.real(position), self._size)}, i32 0"
            )
            return self.spread(
                self.add(f"load double, ptr {self.add(f'getelementptr double, ptr %memory, i64 {place}')}"),
                "double",
            )
        places = self._bounded(self.real(position), self._size)
        return self._gather(
            "memory", places if self._n_particles == 1 else self.infix("add", places, self._particle, WORDS)
        )

    def _loop(self, loop: Loop) -> None:
        variables = [node for node in self._scopes[loop] if node.operation == "variable"]
        places = [node.detail[1] for node in variables]
        firsts = [self.real(loop.firsts[place]) for place in places]
        outer = self._active
        label = self.name()[1:]
        active = self.name()
        enters = self.both(outer, self.flag(loop.enters))
        before = self.block
        self.lines.append(f"br label %{label}.head")
        self.start(f"{label}.head")
        head = len(self.lines)
        self._active = active
        self._reals |= {node: self.name() for node in variables}
        self.lines.append(f"br i1 {self.any(active)}, label %{label}.body, label %{label}.end")
        self.start(f"{label}.body")
        self._emit_scope(loop)
        carried = [(active, FLAGS_TYPE, enters, self.both(active, self.flag(loop.goes_on)))]
        for node, place, first in zip(variables, places, firsts, strict=True):
            name = self._inputs["result", (loop, place)] = self._reals[node]
            carried.append((name, REALS, first, self.select(active, self.real(loop.nexts[place]), name)))
        self.lines[head:head] = [
            f"{name} = phi {kind} [{first}, %{before}], [{new}, %{self.block}]"
            for name, kind, first, new in carried
        ]
        self.lines.append(f"br label %{label}.head")
        self.start(f"{label}.end")
        self._active = outer

    def _log(self, happens: Node, value: Node) -> None:
        """If it is asked for, append the first walker's draw to `notes`."""
        label = self.name()[1:]
        self.lines.append(f"br i1 %logging, label %{label}.asked, label %{label}.end")
        self.start(f"{label}.asked")
        is_drawn = self.add(
            f"extractelement {FLAGS_TYPE} {self.both(self._active, self.flag(happens))}, i32 0"
        )
        count = self.add(f"load double, ptr {self._note(N_LOGGED)}")
        place = self.add(f"and i64 {self.add(f'fptosi double {count} to i64')}, {MOST_LOGGED - 1}")
        number = self.add(f"extractelement {REALS} {self.real(value)}, i32 0")
        self.lines.append(f"store double {number}, ptr {self._note(self.add(f'add i64 {place}, {LOG}'))}")
        count = self.add(f"fadd double {count}, {self.add(f'uitofp i1 {is_drawn} to double')}")
        self.lines += [f"store double {count}, ptr {self._note(N_LOGGED)}", f"br label %{label}.end"]
        self.start(f"{label}.end")
