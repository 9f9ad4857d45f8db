"""A `Program` as LLVM assembly, in which each instruction works on a vector of walkers.

Both sides of a branch are computed, and a loop runs until all its lanes have left it. So every lane may see
any numbers at all, and each address is checked before it is used.
"""

import math
import struct

LANES = 8
REALS, FLAGS_TYPE, WORDS = (f"<{LANES} x {kind}>" for kind in ("double", "i1", "i64"))
TYPES = {"double": "f64", "i64": "i64", "i8": "i8"}
ARRAYS = (
    "memory",
    "notes",
    "states",
    "actions",
    "noise",
    "lengths",
    "rewards",
    "steps",
    "ended",
    "features",
    "keys",
    "masks",
)
FAULT, IS_LOGGING, N_LOGGED, LOG = range(4)  # Positions in the array `notes`.
MOST_LOGGED = 2**16
INFIX = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
COMPARISONS = {"less": "olt", "at_most": "ole", "equal": "oeq"}
INTRINSICS = ("fabs", "sqrt", "floor", "ceil", "trunc", "rint", "copysign")
SINE = [(-1) ** power / math.factorial(2 * power + 1) for power in range(1, 9)]
COSINE = [(-1) ** power / math.factorial(2 * power) for power in range(1, 9)]
SHIFT = 1.5 * 2**52  # Adding it leaves the nearest whole number in a float's last bits.


def real(value: float) -> str:
    return f"splat (double 0x{struct.pack('>d', value).hex()})"


def word(value: int) -> str:
    return f"splat (i64 {(value + 2**63) % 2**64 - 2**63})"


class Writer:
    """Appends instructions to one function, and remembers what it must declare."""

    def __init__(self) -> None:
        self.lines = list[str]()
        self.declared = dict[str, str]()
        self.block = "entry"
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def add(self, instruction: str) -> str:
        self.lines.append(f"{(name := self.name())} = {instruction}")
        return name

    def start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def call(self, function: str, result: str, *arguments: tuple[str, str]) -> str:
        self.declared.setdefault(
            function, f"declare {result} @{function}({', '.join(kind for kind, _ in arguments)})"
        )
        call = f"call {result} @{function}({', '.join(map(' '.join, arguments))})"
        if result == "void":
            self.lines.append(call)
        return "" if result == "void" else self.add(call)

    def math(self, name: str, *values: str) -> str:
        return self.call(f"llvm.{name}.v{LANES}f64", REALS, *((REALS, value) for value in values))

    def infix(self, operation: str, left: str, right: str, kind: str = REALS) -> str:
        return self.add(f"{operation} {kind} {left}, {right}")

    def select(self, test: str, yes: str, no: str, kind: str = REALS) -> str:
        return self.add(f"select {FLAGS_TYPE} {test}, {kind} {yes}, {kind} {no}")

    def both(self, first: str, second: str) -> str:
        return self.infix("and", first, second, FLAGS_TYPE)

    def any(self, flags: str) -> str:
        return self.call(f"llvm.vector.reduce.or.v{LANES}i1", "i1", (FLAGS_TYPE, flags))

    def spread(self, value: str, kind: str) -> str:
        vector = f"<{LANES} x {kind}>"
        first = self.add(f"insertelement {vector} poison, {kind} {value}, i32 0")
        return self.add(f"shufflevector {vector} {first}, {vector} poison, <{LANES} x i32> zeroinitializer")

    def whole(self, value: str) -> str:
        return self.add(f"freeze {WORDS} {self.add(f'fptosi {REALS} {value} to {WORDS}')}")

    def library(self, name: str, *values: str) -> str:
        """A function of the C library, on one lane after another."""
        if (function := f"each_{name}") not in self.declared:
            inner = Writer()
            result = "poison"
            for lane in range(LANES):
                given = [
                    ("double", inner.add(f"extractelement {REALS} %a{n}, i32 {lane}"))
                    for n in range(len(values))
                ]
                result = inner.add(
                    f"insertelement {REALS} {result}, double {inner.call(name, 'double', *given)}, i32 {lane}"
                )
            parameters = ", ".join(f"{REALS} %a{n}" for n in range(len(values)))
            head = f"define internal {REALS} @{function}({parameters}) {{"
            self.declared |= inner.declared | {
                function: "\n".join([head, *inner.lines, f"ret {REALS} {result}", "}"])
            }
        return self.call(function, REALS, *((REALS, value) for value in values))

    def cosine_and_sine(self, angle: str) -> tuple[str, str]:
        """Both, to within 1e-15 for angles below 2^45: a Taylor series around the nearest quarter turn."""
        shifted = self.math("fma", angle, real(2 / math.pi), real(SHIFT))
        quarters = self.infix("fsub", shifted, real(SHIFT))
        rest = self.math("fma", quarters, real(-math.pi / 2), angle)
        rest = self.math("fma", quarters, real(-math.cos(math.pi / 2)), rest)
        square = self.infix("fmul", rest, rest)
        cosine = self.math("fma", square, self._polynomial(COSINE, square), real(1))
        # As a product, which keeps the sign of a zero.
        sine = self.infix("fmul", rest, self.math("fma", square, self._polynomial(SINE, square), real(1)))
        bits = self.add(f"bitcast {REALS} {shifted} to {WORDS}")
        is_odd = self.infix("icmp slt", self.infix("shl", bits, word(63), WORDS), word(0), WORDS)
        results = []
        for value, turn in ((self.select(is_odd, sine, cosine), 1), (self.select(is_odd, cosine, sine), 0)):
            sign = self.infix("shl", self.infix("add", bits, word(turn), WORDS), word(62), WORDS)
            sign = self.infix("and", sign, word(2**63), WORDS)
            signed = self.infix("xor", self.add(f"bitcast {REALS} {value} to {WORDS}"), sign, WORDS)
            results.append(self.add(f"bitcast {WORDS} {signed} to {REALS}"))
        return results[0], results[1]

    def _polynomial(self, terms: list[float], x: str) -> str:
        """By Estrin's scheme, whose products need not wait for each other."""
        values = list(map(real, terms))
        while len(values) > 1:
            values = [
                self.math("fma", high, x, low) for low, high in zip(values[::2], values[1::2], strict=True)
            ]
            x = self.infix("fmul", x, x) if len(values) > 1 else x
        return values[0]

    def divide(self, top: str, bottom: str) -> tuple[str, str]:
        """Python's `divmod`. The fused product keeps the remainder exact, for quotients below 2^52."""
        quotient = self.math("floor", self.infix("fdiv", top, bottom))
        rest = self.math("fma", self.add(f"fneg {REALS} {quotient}"), bottom, top)
        is_over = self.infix(
            "fcmp olt", self.infix("fmul", rest, self.math("copysign", real(1), bottom)), real(0)
        )
        fewer = self.infix("fsub", quotient, real(1))
        more = self.infix("fadd", rest, bottom)
        return self.select(is_over, fewer, quotient), self.select(is_over, more, rest)

    def mix(self, seed: str, number: str) -> str:
        """A hash of both, between 0 and 1: SplitMix64's."""
        bits = [
            self.add(f"bitcast {REALS} {self.infix('fadd', each, real(0))} to {WORDS}")
            for each in (seed, number)
        ]
        folded = self.infix("xor", bits[1], self.infix("lshr", bits[1], word(32), WORDS), WORDS)
        state = self.infix("add", bits[0], self.infix("mul", folded, word(0x9E3779B97F4A7C15), WORDS), WORDS)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            state = self.infix("xor", state, self.infix("lshr", state, word(shift), WORDS), WORDS)
            state = self.infix("mul", state, word(factor), WORDS)
        state = self.infix("or", self.infix("lshr", state, word(12), WORDS), word(0x3FF << 52), WORDS)
        return self.infix("fsub", self.add(f"bitcast {WORDS} {state} to {REALS}"), real(1 - 2**-53))
