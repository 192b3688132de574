"""A torchmetrics state that gives the same result on any number of ranks."""

from collections.abc import Mapping

import numpy as np
import torch
from torchmetrics import Metric


class Slots(Metric):
    """Named arrays with a slot for each step or episode. Every slot is filled by one rank, and the ranks are summed.

    A concatenated state would abort when one rank has no episode, and would hold padded episodes twice.
    """

    full_state_update = False

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        super().__init__()
        self.shapes = shapes
        for name, shape in shapes.items():
            self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, slots: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
        for name, filled in values.items():
            state = getattr(self, name)
            state[torch.as_tensor(slots, device=self.device)] = torch.as_tensor(filled).to(state)

    def compute(self) -> dict[str, torch.Tensor]:
        return {name: getattr(self, name) for name in self.shapes}

    def gather(self) -> dict[str, np.ndarray]:
        """Every rank must call this, also one that filled no slot."""
        self.update(np.empty(0, np.int64), {})  # torchmetrics warns about a metric that was never updated
        # It also squeezes a result of one element.
        return {name: values.cpu().numpy().reshape(self.shapes[name]) for name, values in self.compute().items()}
