"""Many MLPs as one batched matrix product, and the optimiser that trains them fastest."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from lit_ope.nets.hardware import has_fast_bf16

# Each polynomial is nearest to 1 over the range that the one before leaves, from 0.01 to 1 (Amsel et al. 2025).
NEWTON_SCHULZ = ((7.711, -22.114, 16.249), (3.756, -2.983, 0.6233), (2.661, -1.945, 0.4357))
ROUNDING_ROOM = 1.1  # they diverge just past that range


class EnsembleLinear(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = max(inputs, 1) ** -0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)


class EnsembleMLP(nn.Module):
    """[members, B, inputs] to [members, B, outputs], through `depth` hidden layers joined by residual connections."""

    def __init__(self, members: int, inputs: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.enter = EnsembleLinear(members, inputs, width)
        self.hidden = nn.ModuleList(EnsembleLinear(members, width, width) for _ in range(depth - 1))
        self.leave = EnsembleLinear(members, width, outputs)

    def features(self, inputs: Tensor, shift: Tensor | None = None) -> Tensor:
        """`shift` [members, B, width] is added to the first layer, as an embedding of one more input."""
        hidden = nn.functional.silu(self.enter(inputs) if shift is None else self.enter(inputs) + shift)
        for layer in self.hidden:
            hidden = hidden + nn.functional.silu(layer(hidden))
        return hidden

    def forward(self, inputs: Tensor, shift: Tensor | None = None) -> Tensor:
        return self.leave(self.features(inputs, shift)).float()

    def square_weights(self) -> list[Any]:
        return [layer.weight for layer in self.hidden]


class EnsembleMuon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for stacks of square `matrices`, and AdamW for the `others`.

    Muon steps along the orthogonalised momentum. torch's own takes one matrix at a time, and always works in bf16.
    """

    RATE_FACTOR = 6.0  # Muon's rate over AdamW's

    def __init__(self, matrices: list[nn.Parameter], others: Iterable[nn.Parameter], learning_rate: float) -> None:
        super().__init__(others, learning_rate, fused=True)
        self.matrices, self.momenta = matrices, [torch.zeros_like(matrix) for matrix in matrices]
        self.dtype = torch.bfloat16 if has_fast_bf16(matrices[0].device.type) else torch.float32

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = super().step(closure)
        rate = self.RATE_FACTOR * self.param_groups[0]["lr"]
        with torch.no_grad():
            for matrix, momentum in zip(self.matrices, self.momenta, strict=True):
                assert matrix.grad is not None
                momentum.lerp_(matrix.grad, 0.05)
                matrix.mul_(1 - 0.01 * rate).sub_(self._orthogonalize(matrix.grad.lerp_(momentum, 0.95)), alpha=rate)
                matrix.grad = None
        return loss

    def _orthogonalize(self, update: Tensor) -> Tensor:
        """Three quintic Newton-Schulz steps, which bring the singular values near 1."""
        x = (update / (update.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(self.dtype)
        for step, (linear, cubic, quintic) in enumerate(NEWTON_SCHULZ):
            gram = x @ x.mT
            if step == 0:
                # Rows scaled so have singular values of at most 1 (Prach and Lampert 2022), and that saves a step.
                scale = (ROUNDING_ROOM * gram.abs().sum(dim=-1, keepdim=True) + 1e-12).rsqrt()
                x, gram = x * scale, gram * scale * scale.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
        return x
