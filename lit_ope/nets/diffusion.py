"""The diffusion process (Ho et al. 2020), with denoisers that predict v (Salimans and Ho 2022).

With x_t = a x_0 + s noise and a^2 + s^2 = 1, v = a noise - s x_0. A noise prediction would be divided by a, nearly 0
at the first reverse step, and need a clamp that rewards of unknown range cannot have.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn

Schedule = Literal["cosine", "linear"]


def beta_schedule(kind: Schedule, steps: int) -> Tensor:
    """[steps]: the noise variance that each step adds."""
    if kind == "linear":
        return (torch.linspace(1e-4, 0.02, steps, dtype=torch.float64) * 1000 / steps).clamp(max=0.999)
    time = torch.linspace(0, 1, steps + 1, dtype=torch.float64)
    kept = torch.cos((time + 0.008) / 1.008 * math.pi / 2) ** 2
    return (1 - kept[1:] / kept[:-1]).clamp(max=0.999)


class Diffusion(nn.Module):
    """Noising and sampling for sequences [B, C, H]. A denoiser is called with (x_t, a [B], s [B])."""

    signal: Tensor
    noise: Tensor

    def __init__(self, schedule: Schedule, steps: int) -> None:
        super().__init__()
        kept = (1 - beta_schedule(schedule, steps)).cumprod(dim=0)
        self.register_buffer("signal", kept.sqrt().float(), persistent=False)
        self.register_buffer("noise", (1 - kept).sqrt().float(), persistent=False)

    def add_noise(self, clean: Tensor, steps: Tensor, noise: Tensor) -> Tensor:
        return self.signal[steps, None, None] * clean + self.noise[steps, None, None] * noise

    def loss(self, denoiser: nn.Module, clean: Tensor) -> Tensor:
        steps, noise = torch.randint(len(self.signal), clean.shape[:1], device=clean.device), torch.randn_like(clean)
        a, s = self.signal[steps], self.noise[steps]
        target = a[:, None, None] * noise - s[:, None, None] * clean
        return (denoiser(self.add_noise(clean, steps, noise), a, s).float() - target).square().mean()

    @torch.no_grad()
    def sample(self, denoiser: nn.Module, shape: tuple[int, int, int], ddim_steps: int | None = None) -> Tensor:
        """Ancestral sampling through every step, or deterministic DDIM (Song et al. 2021) through `ddim_steps`."""
        total = len(self.signal)
        steps = torch.linspace(total - 1, 0, min(ddim_steps or total, total)).round().long()
        levels = list(zip(self.signal[steps].tolist(), self.noise[steps].tolist(), strict=True))
        x = torch.randn(shape, device=self.signal.device)
        for (a, s), (next_a, next_s) in zip(levels, [*levels[1:], (1.0, 0.0)], strict=True):
            v = denoiser(x, x.new_full(shape[:1], a), x.new_full(shape[:1], s)).float()
            clean, noise = a * x - s * v, s * x + a * v
            fresh = 0.0 if ddim_steps else next_s / s * math.sqrt(max(1 - (a / next_a) ** 2, 0))
            x = next_a * clean + math.sqrt(max(next_s**2 - fresh**2, 0)) * noise
            if fresh:
                x += fresh * torch.randn_like(x)
        return x


class NoiseEmbedding(nn.Module):
    """Features [B, width] of the noise level: sinusoids of the log signal-to-noise ratio, through an MLP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(16, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, a: Tensor, s: Tensor) -> Tensor:
        angles = (a / s).log()[:, None] * torch.logspace(-1, 0.5, 8, device=a.device)
        return self.mlp(torch.cat([angles.sin(), angles.cos()], dim=1))
