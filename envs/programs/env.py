"""`stepswarm/Program-v0`: write registers until a linear readout over them fits the target."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inputs import as_numbers, check_render_mode
from stepswarm.envs.programs import machine
from stepswarm.envs.programs.machine import BINARY, COUNT, OPERATIONS, RESIDUAL, WRITTEN
from stepswarm.planner.arrays import Floats, Integers
from stepswarm.planner.checks import check_integer

MAX_LEN = 64


class ProgramEnv(gym.Env[Any, Any]):
    """Registers start as the columns of `X`, and each action writes one more, for all rows at once.

    Action: (operation, first register, second register). A unary operation ignores the second. The
        mask in `info` allows the registers written so far; a larger number wraps around.
    Observation: the loss; the share of `max_len` used; then for each register, whether it is written
        and its correlation with `y`.
    Reward: the fall in `info["loss"]`, the share of y's variance that the best readout leaves unexplained.
    Ending: after `max_len` instructions, at an exact fit, or at a result that is NaN or overflows.

    Args:
        X: (rows, columns). With neither `X` nor `y`, the task is y = 3 x0 x1 + sin(x0 x2).
        y: (rows,)
        operations: Names from OPERATIONS.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        X: Any = None,
        y: Any = None,
        *,
        max_len: int = 8,
        operations: Sequence[str] = OPERATIONS,
        render_mode: str | None = None,
    ) -> None:
        data, self._target = _built_in_task() if X is None and y is None else _check_data(X, y)
        self.max_len = check_integer("max_len", max_len, minimum=1, maximum=MAX_LEN)
        self.render_mode = check_render_mode(render_mode)
        self.task, self._blank = machine.set_up(
            data, self._target, _check_operations(operations), self.max_len
        )
        n_registers = data.shape[1] + self.max_len
        self.action_space = gym.spaces.MultiDiscrete([len(operations), n_registers, n_registers])
        self.observation_space = gym.spaces.Box(-1, 1, (2 + 2 * n_registers,))
        self.state: Floats | None = None
        self._listing: tuple[str, ...] = ()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self._listing = self._blank, ()
        return self._report(self.state)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gym.error.ResetNeeded("call env.reset() before env.step()")
        if not self.action_space.contains(np.asarray(action)):
            raise ValueError(f"action {action!r} is not in {self.action_space}")
        row = np.array([[action]], dtype=np.float64)
        states, rewards, _, ended = machine.advance(
            self.task, self.state[None], row, np.ones(1, dtype=np.int64)
        )
        if states[0, COUNT, 0] > len(self._listing):
            self._listing += (self._describe(*action),)
        self.state = states[0]
        observation, info = self._report(states[0])
        return observation, float(rewards[0, 0]), bool(ended[0]), False, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        loss = self._report(self._blank if self.state is None else self.state)[1]["loss"]
        return "\n".join([*self._listing, f"loss {loss:.3g}", ""])

    def _describe(self, operation: int, *operands: int) -> str:
        n_columns, name = len(self.task.columns), OPERATIONS[self.task.operations[operation]]
        written = n_columns + len(self._listing)
        first, second = (
            f"{'x' if index % written < n_columns else 'r'}{index % written}" for index in operands
        )
        return f"r{written} = " + (
            f"{first} {BINARY[name]} {second}" if name in BINARY else f"{name}({first})"
        )

    def _report(self, state: Floats) -> tuple[Any, dict[str, Any]]:
        count, loss = int(state[COUNT, 0]), float(state[RESIDUAL] @ state[RESIDUAL])
        registers = np.concatenate([self.task.columns, state[WRITTEN::2][:count]])
        written = np.arange(len(self.task.columns) + self.max_len) < len(registers)
        correlations = np.zeros(len(written))
        correlations[written] = _unit(registers) @ _unit(self._target)
        observation = np.concatenate([[loss, count / self.max_len], written, correlations]).clip(-1, 1)
        mask = (np.ones(len(self.task.operations), np.int8), written.astype(np.int8), written.astype(np.int8))
        return observation.astype(np.float32), {"loss": loss, "action_mask": mask}


def _unit(values: Floats) -> Floats:
    centred = values - values.mean(axis=-1, keepdims=True)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=-1, keepdims=True), 1e-300))


def _built_in_task() -> tuple[Floats, Floats]:
    data = np.random.default_rng(0).uniform(-2, 2, (64, 3))
    return data, 3 * data[:, 0] * data[:, 1] + np.sin(data[:, 0] * data[:, 2])


def _check_data(X: Any, y: Any) -> tuple[Floats, Floats]:
    if X is None or y is None:
        raise ValueError("give both X and y, or neither")
    data, target = as_numbers("X", X), as_numbers("y", y)
    data = data[:, None] if data.ndim == 1 else data
    if data.ndim != 2 or data.shape[0] < 2 or data.shape[1] < 1:
        raise ValueError(f"X must have shape (rows, columns) with at least 2 rows, not {data.shape}")
    if target.shape not in ((len(data),), (len(data), 1)):
        raise ValueError(f"y must have one number for each of X's {len(data)} rows, not shape {target.shape}")
    if max(abs(data).max(), abs(target).max()) >= machine.LARGEST:
        raise ValueError(f"X and y must be smaller than {machine.LARGEST:g}")
    return data, target.ravel()


def _check_operations(names: Sequence[str]) -> Integers:
    if isinstance(names, str) or len(names) == 0 or any(name not in OPERATIONS for name in names):
        raise ValueError(f"operations must be a list of names from {', '.join(OPERATIONS)}, not {names!r}")
    return np.array([OPERATIONS.index(name) for name in names])
