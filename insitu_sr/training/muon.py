"""Muon (Jordan and others): orthogonalised momentum. A small network converges several times faster than with Adam.

torch's implementation accepts only matrices, and computes in bfloat16, which many processors lack.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.92
NEWTON_SCHULZ_ITERATIONS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # Of x, x³ and x⁵, from the reference implementation.


def orthogonalise_update(update: Tensor) -> Tensor:
    """Return `update` with its singular values moved near 1, by Newton–Schulz iteration."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = update.flatten(1) if update.ndim > 1 else update[None]
    is_tall = len(matrix) > matrix.shape[1]
    x: Tensor = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return (x.T if is_tall else x).reshape(update.shape)


class Muon(torch.optim.Optimizer):
    """Optimises `parameters` with the learning rate `lr`."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient. `closure` is ignored."""
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is not None:
                if not (state := self.state[parameter]):
                    state["mean"] = torch.zeros_like(parameter)
                momentum_buffer = state["mean"]
                momentum_buffer.lerp_(parameter.grad, 1 - MOMENTUM)
                update = orthogonalise_update(parameter.grad.lerp(momentum_buffer, MOMENTUM))
                parameter.sub_(update, alpha=group["lr"])
