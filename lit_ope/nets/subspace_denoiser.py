"""The default denoiser: the exact one for a mixture of normals, plus an MLP for the rest."""

import torch
from torch import Tensor, nn

from lit_ope.nets.diffusion import NoiseEmbedding
from lit_ope.nets.mixture import NormalMixture, normal_slope

MAX_COMPONENTS = 128
RETURN_WEIGHT = 4.0  # in clustering, against the whole sequence: returns are what the samples are for


class SubspaceDenoiser(nn.Module):
    """Works on the principal components of centred training sequences, so the horizon hardly changes its cost.

    The mixture gives each kind of episode its share. An MLP alone is slow to learn those, and favours the commonest.
    """

    basis: Tensor
    variances: Tensor
    other_variance: Tensor

    def __init__(self, size: int, examples: int, width: int, depth: int = 3) -> None:
        super().__init__()
        components = min(size, examples, MAX_COMPONENTS)
        self.register_buffer("basis", torch.zeros(size, components))
        self.register_buffer("variances", torch.zeros(components))
        self.register_buffer("other_variance", torch.zeros(()))
        self.mixture, self.embed_noise = NormalMixture(components, examples), NoiseEmbedding(width)
        self.enter, self.leave = nn.Linear(components, width), nn.Linear(width, components)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(depth)
        )
        nn.init.zeros_(self.leave.weight)
        nn.init.zeros_(self.leave.bias)

    def fit(self, sequences: Tensor, returns: Tensor) -> None:
        rows = sequences.flatten(1).double()
        size, components = self.basis.shape
        _, singular, basis = torch.svd_lowrank(rows, components, niter=3)
        self.basis.copy_(basis)
        self.variances.copy_(singular.square() / len(rows))
        left = (rows.square().sum() - singular.square().sum()) / len(rows)
        self.other_variance.copy_(left.clamp(min=0) / max(size - components, 1))
        scores, centred = rows @ basis, returns - returns.mean()
        emphasised = RETURN_WEIGHT * scores.norm() * nn.functional.normalize(centred, dim=0)
        self.mixture.fit(scores, keys=torch.column_stack([scores, emphasised]))

    def forward(self, noisy: Tensor, a: Tensor, s: Tensor) -> Tensor:
        noise_features, flat = self.embed_noise(a, s), noisy.flatten(1)
        a, s = a[:, None], s[:, None]
        scores = flat @ self.basis
        total = a**2 * self.variances + s**2
        # A component is shown to the MLP, and corrected by it, in proportion to the signal that it holds.
        reach = (self.variances / total).sqrt()
        hidden = self.enter(scores * total.rsqrt() * (a * reach))
        for block in self.blocks:
            hidden = hidden + block(hidden + noise_features)
        other_slope = normal_slope(self.other_variance, a, s)
        within = self.mixture(scores, a, s) - other_slope * scores + reach * self.leave(hidden)
        return (other_slope * flat + within @ self.basis.T).view_as(noisy)
