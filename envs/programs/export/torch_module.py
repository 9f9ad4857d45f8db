"""A program as a PyTorch module. Importing this imports PyTorch."""

import functools
from typing import Any

import torch

from stepswarm.envs.programs.export.tracing import trace
from stepswarm.envs.programs.listing import Listing
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.errors import UserValueError

RENAMED = {"power": "pow", "equal": "eq"}


class ProgramModule(torch.nn.Module):
    """Parameters: `constants` (constants,) inside the instructions, and `readout` (terms, outputs)."""

    def __init__(self, listing: Listing, weights: Floats, *, squeeze: bool) -> None:
        super().__init__()
        self._listing = listing
        self._squeeze = squeeze
        self.constants = torch.nn.Parameter(torch.tensor(listing.constants, dtype=torch.float64))
        self.readout = torch.nn.Parameter(torch.tensor(weights, dtype=torch.float64))
        # A whole exponent gets no gradient: next to it, a negative base has no power.
        self._fixed = [
            operation.name == "power" and side == 1 and operand.is_integer()
            for operation, operands in listing.instructions
            for side, operand in enumerate(operands)
            if isinstance(operand, float)
        ]
        # A function that cannot be traced is refused now.
        self(torch.ones(1, listing.n_columns))

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        if X.shape[-1:] != (self._listing.n_columns,):
            raise UserValueError(f"X must have shape (rows, {self._listing.n_columns}), not {tuple(X.shape)}")
        constants = [
            start if fixed else value
            for start, fixed, value in zip(self._listing.constants, self._fixed, self.constants, strict=True)
        ]
        columns = X.to(self.readout.dtype).unbind(-1)
        terms = self._listing.run(columns, constants, functools.partial(trace, self._call))
        outputs = torch.stack([self._tensor(term).expand(X.shape[:-1]) for term in terms], -1) @ self.readout
        return outputs[..., 0] if self._squeeze else outputs

    def _tensor(self, value: Any) -> torch.Tensor:
        return torch.as_tensor(value, dtype=self.readout.dtype, device=self.readout.device)

    def _call(self, name: str, *operands: Any) -> torch.Tensor:
        tensors = [self._tensor(operand) for operand in operands]
        if name == "heaviside":
            tensors = [tensor.detach() for tensor in tensors]
        return self._tensor(getattr(torch, RENAMED.get(name, name))(*tensors))
