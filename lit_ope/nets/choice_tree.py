"""A decision tree as tensors, so that it is stored and exported like a network."""

import torch
from torch import Tensor, nn

from lit_ope.core.spaces import Spaces

LEAVES = 8


class ChoiceTree(nn.Module):
    """From observations [B, size] to a score of each discrete action, or to a continuous action.

    Attributes:
        firsts: for each node, its child for values up to the threshold. The other is next. A leaf is its own child.
    """

    columns: Tensor
    thresholds: Tensor
    firsts: Tensor
    values: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        nodes = 2 * LEAVES - 1
        self.register_buffer("columns", torch.zeros(nodes, dtype=torch.long))
        self.register_buffer("thresholds", torch.full((nodes,), torch.finfo().max))
        self.register_buffer("firsts", torch.arange(nodes))
        self.register_buffer("values", torch.zeros(nodes, spaces.action_features))

    def split(self, node: int, column: int, threshold: float, first: int) -> None:
        self.columns[node] = column
        self.thresholds[node] = threshold
        self.firsts[node] = first

    def leaves(self, observations: Tensor) -> Tensor:
        nodes = torch.zeros_like(observations[:, 0], dtype=torch.long)
        for _ in range(LEAVES - 1):
            above = observations.gather(1, self.columns[nodes][:, None])[:, 0] > self.thresholds[nodes]
            nodes = self.firsts[nodes] + above.long()
        return nodes

    def forward(self, observations: Tensor) -> Tensor:
        return self.values[self.leaves(observations)]
