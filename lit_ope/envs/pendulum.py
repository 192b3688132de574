"""A swing-up controller for Pendulum, and the built-in log that it writes."""

import torch
from torch import Tensor

from lit_ope.core.episodes import Episodes
from lit_ope.core.policy import MarkovPolicy
from lit_ope.core.seeding import seeded
from lit_ope.envs.rollout import run_episodes
from lit_ope.nets.distributions import TruncatedNormal

ENV_ID = "Pendulum-v1"
MAX_TORQUE = 2.0


def swing_up_torque(observations: Tensor) -> Tensor:
    """[B, 1]: pump energy until the pole can reach the top, then balance it with a PD law."""
    cos, sin, speed = observations.unbind(dim=1)
    energy = speed**2 / 2 + 15 * (cos - 1)  # zero at rest upright, since Pendulum accelerates by 15 sin + 3 torque
    pump = -energy * torch.where(speed < 0, -1.0, 1.0)
    balance = -(10 * torch.atan2(sin, cos) + 2 * speed)
    return torch.where(cos > 0.85, balance, pump).clamp(-MAX_TORQUE, MAX_TORQUE)[:, None]


def controller(skill: Tensor | float = 1.0, noise: Tensor | float = 0.3) -> MarkovPolicy:
    """The swing-up torque times `skill` (0 to 1), with truncated normal noise. A tensor has a row an episode."""

    def decide(observations: Tensor) -> TruncatedNormal:
        torque = skill * swing_up_torque(observations)
        return TruncatedNormal(torque, torch.as_tensor(noise), -MAX_TORQUE, MAX_TORQUE)

    return MarkovPolicy(decide)


def pendulum_episodes(count: int = 500, seed: int = 0) -> Episodes:
    """Episodes of 200 steps, each at its own skill and noise, with the true log-density of every action."""
    with seeded(seed):
        skill, noise = torch.rand(count, 1), 0.2 + 0.8 * torch.rand(count, 1)
    # Pendulum never ends early, so the batch keeps its rows and they stay aligned with these two.
    return run_episodes(controller(skill, noise), ENV_ID, range(count), seed)
