"""`stepswarm/Program-v0`: write registers until a linear readout over them fits the target."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inputs import check_render_mode
from stepswarm.envs.programs.data import read_data, unit_rows
from stepswarm.envs.programs.fitting.constants import solve
from stepswarm.envs.programs.listing import INTERCEPT, Instruction, Listing
from stepswarm.envs.programs.operations import SYMBOLS, Repertoire, read_operations
from stepswarm.envs.programs.program import Program, measure
from stepswarm.envs.programs.readout import Rules
from stepswarm.planner.support.arrays import Floats, States
from stepswarm.planner.support.checks import check_flag, check_integer
from stepswarm.planner.support.errors import UserValueError

MAX_LEN = 64
MAX_HEAD_WEIGHTS = 4096
OPERATIONS = ("add", "subtract", "multiply", "divide", "square", "sqrt", "sin", "cos", "exp", "log")


class ProgramEnv(gym.Env[Any, Any]):
    """Registers start as the columns of `X`, and each action writes one more, for all rows at once.

    Action: (operation, first register, second register). A unary operation ignores the second. The
        mask in `info` allows the registers written so far; a larger number wraps around.
    Observation: the loss, as a share of a guess's; the share of `max_len` used; then for each register,
        whether it is written and its correlation with `y`, or with the class that it follows best.
    Reward: the fall in `info["loss"]`: the share of y's variance that the best readout leaves
        unexplained, or its cross-entropy.
    Ending: after `max_len` steps, at an exact fit, or at a result that is NaN or overflows.

    Args:
        X: (rows, columns). With neither `X` nor `y`, the task is y = 3 x0 x1 + sin(x0 x2).
        y: (rows,) numbers or labels.
        operations: Names, names of groups, and functions; see docs/programs.md.
        task: "regression" or "classification". By default, labels that are text mean classification.
        held_out: The share of rows that affect nothing but the `held_out_...` entries of `info`.
        split_seed: Chooses those rows.
        drop_duplicates: A result that is constant, or equals a register, takes a step but is not written.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        X: Any = None,
        y: Any = None,
        *,
        max_len: int = 8,
        operations: Repertoire = OPERATIONS,
        task: str | None = None,
        held_out: float = 0.0,
        split_seed: int = 0,
        drop_duplicates: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if (X is None) != (y is None):
            raise UserValueError("give both X and y, or neither")
        rng = np.random.default_rng(check_integer("split_seed", split_seed, minimum=0))
        X, y = _built_in_task() if X is None else (X, y)
        data, self._held = read_data(X, y, task).split(held_out, rng)
        self.max_len = check_integer("max_len", max_len, minimum=1, maximum=MAX_LEN)
        self.render_mode = check_render_mode(render_mode)
        n_registers = len(data.columns) + self.max_len
        repertoire = read_operations(operations)
        if data.classes is not None and len(data.classes) * n_registers > MAX_HEAD_WEIGHTS:
            raise UserValueError(f"classes x (columns + max_len) can be at most {MAX_HEAD_WEIGHTS:,}")
        self.rules = Rules(data, repertoire, self.max_len, check_flag("drop_duplicates", drop_duplicates))
        self.action_space = gym.spaces.MultiDiscrete([len(repertoire), n_registers, n_registers])
        self.observation_space = gym.spaces.Box(-1, 1, (2 + 2 * n_registers,))
        self.state: States | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.rules.blank
        return self._report()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gym.error.ResetNeeded("call env.reset() before env.step()")
        if not self.action_space.contains(np.asarray(action)):
            raise UserValueError(f"action {action!r} is not in {self.action_space}")
        row = np.array([[action]], dtype=np.float64)
        self.state, rewards, _, ended = self.rules.advance(self.state, row, np.ones(1, dtype=np.int64))
        observation, info = self._report()
        return observation, float(rewards[0, 0]), bool(ended[0]), False, info

    def program(self) -> Program:
        """The episode's instructions so far, with their best readout."""
        data = self.rules.data
        record = self._record
        instructions = self._instructions()
        design = np.concatenate([np.ones((1, data.n_rows)), self._registers()])
        solution = solve(design, data.targets if data.classes is None else record["outputs"])
        assert solution is not None
        listing = Listing(len(data.columns), instructions, (INTERCEPT, *range(len(design) - 1)))
        return Program(data.names, data.target, data.classes, listing, solution.weights)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        names = list(self.rules.data.names)
        lines = []
        for operation, operands in self._instructions():
            read = [names[int(operand)] for operand in operands]
            symbol = SYMBOLS.get(operation.name)
            names.append(f"r{len(names)}")
            call = f" {symbol} ".join(read) if symbol else f"{operation.name}({', '.join(read)})"
            lines.append(f"{names[-1]} = {call}")
        return "\n".join([*lines, f"loss {self._record['losses']:.3g}", ""])

    @property
    def _record(self) -> Any:
        return (self.rules.blank if self.state is None else self.state)[0]

    def _instructions(self) -> tuple[Instruction, ...]:
        record = self._record
        return self.rules.machine.read(
            record["code"][: record["counts"]], record["constants"][: record["counts"]]
        )

    def _registers(self) -> Floats:
        return np.concatenate([self.rules.data.columns, self._record["values"][: self._record["counts"]]])

    def _report(self) -> tuple[Any, dict[str, Any]]:
        data = self.rules.data
        record = self._record
        registers = self._registers()
        written = np.arange(len(data.columns) + self.max_len) < len(registers)
        by_output = unit_rows(registers) @ unit_rows(data.targets).T
        correlations = np.zeros(len(written))
        correlations[written] = by_output[np.arange(len(registers)), abs(by_output).argmax(axis=1)]
        loss = float(record["losses"])
        guess = math.log(max(2, len(data.classes))) if data.classes else 1.0
        observation = np.concatenate([[loss / guess, record["times"] / self.max_len], written, correlations])

        any_operation = np.ones(len(self.rules.machine.operations), np.int8)
        info = {
            "loss": loss,
            "action_mask": (any_operation, written.astype(np.int8), written.astype(np.int8)),
        }
        if data.classes is not None:
            info["accuracy"] = measure(record["outputs"], data, data)["accuracy"]
        if self._held.n_rows:
            scores = measure(self.program()._outputs(self._held.columns), self._held, data)
            info |= {f"held_out_{name}": value for name, value in scores.items()}
        return observation.clip(-1, 1).astype(np.float32), info


def _built_in_task() -> tuple[Floats, Floats]:
    data = np.random.default_rng(0).uniform(-2, 2, (64, 3))
    return data, 3 * data[:, 0] * data[:, 1] + np.sin(data[:, 0] * data[:, 2])
