"""Simulated episodes in which each step is labelled with a teacher's action, for a transformer to copy."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_ope.core.episodes import Episodes
from lit_ope.data.loaders import Draws
from lit_ope.data.windows import Window, Windows


class DistillationBatch(NamedTuple):
    window: Window
    labels: Tensor


@dataclass(frozen=True, eq=False)
class DistillationData:
    """Attributes:
    episodes: played with noise, so that they also show how to recover from a slip.
    labels: [N, action features], the teacher's own continuous action, or its probabilities of the discrete ones.
    unseen, training_record: as in `Policy`, what the teacher learned from.
    """

    episodes: Episodes
    labels: Tensor
    unseen: list[list[int]]
    training_record: dict[str, Any]

    def draws(self, length: int, count: int, seed: int, device: torch.device) -> Draws:
        windows, labels = Windows(self.episodes, length, device), self.labels.to(device)

        def sample(generator: torch.Generator) -> DistillationBatch:
            starts = torch.randint(len(windows), (count,), generator=generator, device=device)
            return DistillationBatch(
                windows[starts], labels[(starts[:, None] + windows.span).clamp(max=len(labels) - 1)]
            )

        return Draws(sample, seed, device)
