"""Dropout that draws one random number for a whole mask, since a CPU is slow to draw one for each value."""

from functools import lru_cache

import torch
from torch import Tensor, nn

PLACES = 2**20  # at which a mask may begin


class Dropout(nn.Module):
    """A CPU mask is a stretch, from a random place, of one long sequence of independent coin flips."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, values: Tensor, onto: Tensor | None = None) -> Tensor:
        """The values that survive, added `onto` a residual stream if one is given."""
        if not self.training or self.p == 0:
            kept = values
        elif not values.is_cpu or torch.compiler.is_compiling():
            kept = nn.functional.dropout(values, self.p)
        else:
            return values * self._mask(values) if onto is None else torch.addcmul(onto, values, self._mask(values))
        return kept if onto is None else onto + kept

    def _mask(self, values: Tensor) -> Tensor:
        count, first = values.numel(), int(torch.randint(PLACES, ()))
        return _flips(self.p, values.dtype, count // PLACES + 2)[first : first + count].view(values.shape)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _flips(p: float, dtype: torch.dtype, blocks: int) -> Tensor:
    """Always the same ones, so that a resumed run repeats an unbroken one."""
    kept = torch.rand(blocks * PLACES, generator=torch.Generator().manual_seed(0)) >= p
    return (kept / (1 - p)).to(dtype)
