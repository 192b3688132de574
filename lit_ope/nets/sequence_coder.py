"""Between ragged episodes and the fixed-size, standardised sequences that a diffusion model works on."""

import numpy as np
import torch
from torch import Tensor, nn

from lit_ope.core.episodes import Ending, Episodes, offsets_from_lengths
from lit_ope.core.spaces import Spaces
from lit_ope.nets.layers import ActionCoder


class SequenceCoder(nn.Module):
    """Sequences are [n, channels, horizon]: the reward; with `spaces`, the observation and action; and if any episode
    ends early, whether the episode is still running.

    Each channel is standardised at each step over the episodes that reach it, so a constant comes back exactly.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, horizon: int, ragged: bool, spaces: Spaces | None) -> None:
        super().__init__()
        self.horizon, self.ragged, self.spaces = horizon, ragged, spaces
        self.actions = None if spaces is None else ActionCoder(spaces)
        self.channels = 1 + ragged + (0 if spaces is None else spaces.observation_dim + spaces.action_features)
        self.register_buffer("mean", torch.zeros(self.channels, horizon, dtype=torch.float64))
        self.register_buffer("std", torch.zeros(self.channels, horizon, dtype=torch.float64))

    def _padded(self, episodes: Episodes) -> Tensor:
        """In the log's units, NaN after an episode's end."""
        columns = [torch.from_numpy(episodes.rewards)[:, None]]
        if self.actions is not None:
            actions = self.actions(torch.as_tensor(episodes.actions, device=self.mean.device)).cpu()
            columns += [torch.from_numpy(episodes.features), actions]
        steps = torch.cat(columns, dim=1)
        padded = steps.new_full((len(episodes), self.horizon, steps.shape[1]), torch.nan)
        padded[episodes.episode_index, episodes.timesteps] = steps
        if self.ragged:
            padded = torch.cat([padded, padded[..., :1].isfinite()], dim=-1)
        return padded.mT.to(self.mean.device)

    def fit(self, episodes: Episodes) -> None:
        padded = self._padded(episodes)
        mean = padded.nanmean(dim=0).nan_to_num()
        std = (padded - mean).square().nanmean(dim=0).nan_to_num().sqrt()
        self.mean.copy_(mean)
        self.std.copy_(torch.where(std > 1e-12 * mean.abs(), std, 0))

    def encode(self, episodes: Episodes) -> Tensor:
        scaled = (self._padded(episodes) - self.mean) / self.std
        return torch.where(scaled.isfinite(), scaled, 0).float()

    def decode(self, sequences: Tensor) -> Episodes:
        values = (sequences * self.std + self.mean).mT.cpu()
        lengths = np.full(len(values), self.horizon)
        if self.ragged:
            lengths = (values[..., -1] > 0.5).sum(dim=1).clamp(min=1).numpy()
        steps = values[torch.from_numpy(np.arange(self.horizon) < lengths[:, None])].numpy()
        endings = np.where(lengths < self.horizon, Ending.TERMINATED, Ending.TRUNCATED)
        if (spaces := self.spaces) is None:
            return Episodes(steps[:, 0], offsets_from_lengths(lengths), endings)
        rewards, observations, coded, _ = np.split(
            steps, np.cumsum([1, spaces.observation_dim, spaces.action_features]), axis=1
        )
        low, high = np.array(spaces.low), np.array(spaces.high)
        actions = coded.argmax(axis=1) if spaces.discrete else low + (coded.clip(-1, 1) + 1) / 2 * (high - low)
        return Episodes(
            rewards, offsets_from_lengths(lengths), endings, observations, actions, action_count=spaces.action_count
        )
