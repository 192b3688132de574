"""A 1-D U-Net denoiser, as in the diffusion paper's experiment."""

from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from lit_ope.nets.diffusion import NoiseEmbedding
from lit_ope.nets.products import linear

MULTIPLIERS = (1, 2, 4, 8)
HEADS, HEAD_SIZE = 4, 32


class Convolution(nn.Conv1d):
    """Of [B, C, 1, L], with the channels last in memory. Torch would rearrange a 1-D one's tensors at every call."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.weight.data = self.weight.data.mT.contiguous().mT

    def forward(self, x: Tensor) -> Tensor:
        padding = 0, self.kernel_size[0] // 2
        return nn.functional.conv2d(x, self.weight[:, :, None], self.bias, (1, self.stride[0]), padding)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, noise_features: int) -> None:
        super().__init__()
        self.first = nn.Sequential(Convolution(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs))
        self.modulate = nn.Sequential(nn.SiLU(), nn.Linear(noise_features, 2 * outputs))
        self.second = nn.Sequential(
            nn.SiLU(), Convolution(outputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()
        )
        self.skip = nn.Identity() if inputs == outputs else Convolution(inputs, outputs, 1)

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        scale, shift = self.modulate(noise)[..., None, None].chunk(2, dim=1)
        return self.skip(x) + self.second(torch.addcmul(shift, self.first(x), 1 + scale))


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
        normalize, project = self.project
        projected = linear(normalize(x[:, :, 0].mT), cast(Tensor, project.weight))
        query, key, value = projected.unflatten(-1, (3, HEADS, HEAD_SIZE)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        return x + linear(attended, self.merge.weight, self.merge.bias)[:, None].permute(0, 3, 1, 2)


class UNet1D(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        sizes, noise_features = [width, *(width * factor for factor in MULTIPLIERS)], 4 * width
        steps = list(pairwise(sizes))
        self.embed_noise = NoiseEmbedding(noise_features)
        self.enter, self.leave = Convolution(channels, width, 7, padding=3), Convolution(width, channels, 1)
        self.down_levels = nn.ModuleList(Level(narrow, narrow, noise_features) for narrow, _ in steps)
        # The last level widens without halving.
        self.shrink = nn.ModuleList(
            Convolution(narrow, wide, 3, stride=1 if wide == sizes[-1] else 2, padding=1) for narrow, wide in steps
        )
        self.middle = Level(sizes[-1], sizes[-1], noise_features)
        self.up_levels = nn.ModuleList(Level(wide + narrow, wide, noise_features) for narrow, wide in steps[::-1])
        self.narrow = nn.ModuleList(Convolution(wide, narrow, 3, padding=1) for narrow, wide in steps[::-1])

    def forward(self, noisy: Tensor, a: Tensor, s: Tensor) -> Tensor:
        noise, skips = self.embed_noise(a, s), []
        x = self.enter(noisy[:, :, None]).contiguous(memory_format=torch.channels_last)
        for level, shrink in zip(self.down_levels, self.shrink, strict=True):
            skips.append(level(x, noise))
            x = shrink(skips[-1])
        x = self.middle(x, noise)
        for level, narrow, skip in zip(self.up_levels, self.narrow, skips[::-1], strict=True):
            x = nn.functional.interpolate(x, size=skip.shape[-2:])  # to the skip's length, so any horizon fits
            x = narrow(level(torch.cat([x, skip], dim=1), noise))
        return self.leave(x)[:, :, 0]
