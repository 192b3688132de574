"""A least-squares polynomial for a network to start from. Where the truth is that simple, few steps pin it down."""

import math
from itertools import combinations_with_replacement

import torch
from torch import Tensor, nn

MAX_TERMS, MAX_DEGREE = 130, 3
RIDGES = (1e-7, 1e-4, 1e-2)  # for each row
GAIN = 0.995  # a richer fit must cut the held-out error to this share


class PolynomialBase(nn.Module):
    """[members, B, inputs] to [members, B, outputs]. `scale` is what each output has left to explain."""

    factors: Tensor
    weights: Tensor
    scale: Tensor

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        degree = max(d for d in range(MAX_DEGREE + 1) if math.comb(inputs + d, d) <= MAX_TERMS)
        self.counts = [math.comb(inputs + d, d) for d in range(degree + 1)]
        # Factor 0 is the constant, so the terms come in order of their degree.
        terms = sorted(combinations_with_replacement(range(inputs + 1), max(degree, 1)), key=lambda t: -t.count(0))
        self.register_buffer("factors", torch.tensor(terms[: self.counts[-1]]).T, persistent=False)
        self.register_buffer("weights", torch.zeros(members, self.counts[-1], outputs))
        self.register_buffer("scale", torch.ones(outputs))

    def terms(self, inputs: Tensor) -> Tensor:
        padded = nn.functional.pad(inputs, (1, 0), value=1.0)
        first, *others = (padded.index_select(-1, factor) for factor in self.factors)
        return math.prod(others, start=first)

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            return self.terms(inputs) @ self.weights

    def fit(self, inputs: Tensor, targets: Tensor, usable: Tensor, folds: Tensor) -> None:
        """Member k is fitted outside fold k. Each output takes the degree that does best inside the folds.

        `inputs` are [N, inputs], `targets` and `usable` are [N, outputs], and `folds` is [N].
        """
        terms, members = self.terms(inputs).double(), len(self.weights)
        for output, (target, rows) in enumerate(zip(targets.T.double(), usable.T, strict=True)):
            if (total := int(rows.sum())) < 20:
                continue
            parts = [torch.column_stack([terms, target])[rows & (folds == k)] for k in range(members)]
            inside = torch.stack([part.T @ part for part in parts])
            outside, best = inside.sum(dim=0) - inside, float(inside[:, -1, -1].sum()) / total
            for count in self.counts[1:]:
                for ridge in reversed(RIDGES):
                    gram = outside[:, :count, :count] + ridge * total * torch.eye(count)
                    weights = torch.zeros(members, terms.shape[1] + 1, 1, dtype=torch.float64)
                    weights[:, :count], weights[:, -1] = torch.linalg.solve(gram, outside[:, :count, -1:]), -1
                    if (error := float((weights.mT @ inside @ weights).sum()) / total) < GAIN * best:
                        best, self.weights[..., output] = error, weights[:, :-1, 0]
            self.scale[output] = math.sqrt(max(best, 1e-4))
