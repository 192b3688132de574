"""A mixture of low-rank normals, and its exact denoiser."""

import torch
from torch import Tensor, nn

MAX_CLUSTERS, CLUSTER_SIZE, MAX_RANK = 32, 16, 32


def normal_slope(variance: Tensor, a: Tensor, s: Tensor) -> Tensor:
    """For normal data of mean m, E[v | x_t] is this times (x_t - a m), less s m."""
    return a * s * (1 - variance) / (a**2 * variance + s**2)


class NormalMixture(nn.Module):
    """Each k-means cluster has its own variances along its main directions, and one variance along all the others."""

    shares: Tensor
    centres: Tensor
    directions: Tensor
    variances: Tensor
    other_variances: Tensor

    def __init__(self, size: int, examples: int) -> None:
        super().__init__()
        clusters, rank = max(min(examples // CLUSTER_SIZE, MAX_CLUSTERS), 1), min(size, MAX_RANK)
        self.register_buffer("shares", torch.zeros(clusters))
        self.register_buffer("centres", torch.zeros(clusters, size))
        self.register_buffer("directions", torch.zeros(clusters, rank, size))
        self.register_buffer("variances", torch.zeros(clusters, rank))
        self.register_buffer("other_variances", torch.zeros(clusters))

    def fit(self, rows: Tensor, keys: Tensor) -> None:
        """Cluster `rows` by their `keys`. A cluster that ends up empty keeps a share of 0."""
        clusters, rank, size = self.directions.shape
        means = keys[torch.randperm(len(keys))[:clusters]]
        for _ in range(20):
            labels = torch.cdist(keys, means).argmin(dim=1)
            means = means.scatter_reduce(0, labels[:, None].expand_as(keys), keys, "mean", include_self=False)
        for cluster in labels.unique():
            members = rows[labels == cluster]
            self.centres[cluster], offsets = members.mean(dim=0), members - members.mean(dim=0)
            variances, directions = torch.linalg.eigh(offsets.T @ offsets / len(offsets))  # in rising order
            self.shares[cluster] = len(offsets) / len(rows)
            self.directions[cluster], self.variances[cluster] = directions.T[-rank:], variances[-rank:].clamp(min=0)
            self.other_variances[cluster] = variances[:-rank].sum().clamp(min=0) / max(size - rank, 1)

    def forward(self, noisy: Tensor, a: Tensor, s: Tensor) -> Tensor:
        """E[v | x_t] for `noisy` [B, size], with `a` and `s` [B, 1]."""
        clusters, rank, size = self.directions.shape
        directions, wide_a, wide_s = self.directions.flatten(0, 1), a[..., None], s[..., None]
        along = (noisy @ directions.T).view(-1, clusters, rank)
        along = along - wide_a * (self.directions @ self.centres[..., None])[..., 0]
        squares = noisy.square().sum(dim=1, keepdim=True) - 2 * a * noisy @ self.centres.T
        across = (squares + a**2 * self.centres.square().sum(dim=1) - along.square().sum(dim=2)).clamp(min=0)
        total, other_total = wide_a**2 * self.variances + wide_s**2, a**2 * self.other_variances + s**2
        misfit = (along.square() / total + total.log()).sum(dim=2) + across / other_total
        probabilities = (self.shares.log() - (misfit + (size - rank) * other_total.log()) / 2).softmax(dim=1)

        slopes = normal_slope(self.other_variances, a, s)
        extra = probabilities[..., None] * (normal_slope(self.variances, wide_a, wide_s) - slopes[..., None]) * along
        shift = (probabilities * (a * slopes + s)) @ self.centres
        return (probabilities * slopes).sum(dim=1, keepdim=True) * noisy - shift + extra.flatten(1) @ directions
