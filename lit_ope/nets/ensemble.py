"""Many MLPs as one batched matrix product, and the optimiser that trains them fastest."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from lit_ope.nets.hardware import has_fast_bf16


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
        """Five quintic Newton-Schulz steps, which bring every singular value near 1."""
        x = (update / (update.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(self.dtype)
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
        return x
