"""Small building blocks."""

import numpy as np
import torch
from torch import Tensor, nn

from lit_ope.core.spaces import Spaces


class Standardizer(nn.Module):
    """Shifts and scales features by statistics that travel in the checkpoint."""

    mean: Tensor
    std: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape))

    def fit(self, rows: np.ndarray) -> None:
        std = rows.std(axis=0, dtype=np.float64)
        self.mean.copy_(torch.as_tensor(rows.mean(axis=0, dtype=np.float64)))
        self.std.copy_(torch.as_tensor(np.where(np.ptp(rows, axis=0) > 0, std, 1.0)))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std

    def inverse(self, values: Tensor) -> Tensor:
        return values * self.std + self.mean


class ActionCoder(nn.Module):
    """Between environment actions and a network's units: one-hot, or scaled so that the bounds are -1 and 1."""

    centre: Tensor
    radius: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.count = spaces.action_count
        low, high = torch.tensor(spaces.low), torch.tensor(spaces.high)
        self.register_buffer("centre", (low + high) / 2, persistent=False)
        self.register_buffer("radius", (high - low) / 2, persistent=False)

    def forward(self, actions: Tensor) -> Tensor:
        if self.count is None:
            return (actions - self.centre) / self.radius
        return nn.functional.one_hot(actions, self.count).float()

    def decode(self, outputs: Tensor) -> Tensor:
        """The action that a network's raw outputs choose."""
        return self.centre + self.radius * outputs.tanh() if self.count is None else outputs.argmax(dim=-1)


def mlp(inputs: int, outputs: int, width: int, depth: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """`depth` hidden layers. The first also takes a constant, so that a log with no features still has a model."""
    layers: list[nn.Module] = [nn.ConstantPad1d((0, 1), 1.0), nn.Linear(inputs + 1, width, bias=False), activation()]
    for _ in range(depth - 1):
        layers += [nn.Linear(width, width), activation()]
    return nn.Sequential(*layers, nn.Linear(width, outputs))
