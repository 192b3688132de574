"""A 1-D U-Net denoiser, as in the diffusion paper's experiment."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from lit_ope.nets.diffusion import NoiseEmbedding

MULTIPLIERS = (1, 2, 4, 8)
HEADS, HEAD_SIZE = 4, 32


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, noise_features: int) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv1d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs))
        self.modulate = nn.Sequential(nn.SiLU(), nn.Linear(noise_features, 2 * outputs))
        self.second = nn.Sequential(
            nn.SiLU(), nn.Conv1d(outputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()
        )
        self.skip = nn.Identity() if inputs == outputs else nn.Conv1d(inputs, outputs, 1)

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        scale, shift = self.modulate(noise)[..., None].chunk(2, dim=1)
        return self.skip(x) + self.second(self.first(x) * (1 + scale) + shift)


class Level(nn.Module):
    """Two residual blocks and self-attention, at one resolution."""

    def __init__(self, inputs: int, outputs: int, noise_features: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(ResidualBlock(size, outputs, noise_features) for size in (inputs, outputs))
        self.project = nn.Sequential(nn.LayerNorm(outputs), nn.Linear(outputs, 3 * HEADS * HEAD_SIZE, bias=False))
        self.merge = nn.Linear(HEADS * HEAD_SIZE, outputs)

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, noise)
        query, key, value = self.project(x.mT).unflatten(-1, (3, HEADS, HEAD_SIZE)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        return x + self.merge(attended.transpose(1, 2).flatten(2)).mT


class UNet1D(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        sizes, noise_features = [width, *(width * factor for factor in MULTIPLIERS)], 4 * width
        steps = list(pairwise(sizes))
        self.embed_noise = NoiseEmbedding(noise_features)
        self.enter, self.leave = nn.Conv1d(channels, width, 7, padding=3), nn.Conv1d(width, channels, 1)
        self.down_levels = nn.ModuleList(Level(narrow, narrow, noise_features) for narrow, _ in steps)
        # The last level widens without halving.
        self.shrink = nn.ModuleList(
            nn.Conv1d(narrow, wide, 3, stride=1 if wide == sizes[-1] else 2, padding=1) for narrow, wide in steps
        )
        self.middle = Level(sizes[-1], sizes[-1], noise_features)
        self.up_levels = nn.ModuleList(Level(wide + narrow, wide, noise_features) for narrow, wide in steps[::-1])
        self.narrow = nn.ModuleList(nn.Conv1d(wide, narrow, 3, padding=1) for narrow, wide in steps[::-1])

    def forward(self, noisy: Tensor, a: Tensor, s: Tensor) -> Tensor:
        noise, x, skips = self.embed_noise(a, s), self.enter(noisy), []
        for level, shrink in zip(self.down_levels, self.shrink, strict=True):
            skips.append(level(x, noise))
            x = shrink(skips[-1])
        x = self.middle(x, noise)
        for level, narrow, skip in zip(self.up_levels, self.narrow, skips[::-1], strict=True):
            x = nn.functional.interpolate(x, size=skip.shape[-1])  # to the skip's length, so any horizon fits
            x = narrow(level(torch.cat([x, skip], dim=1), noise))
        return self.leave(x)
