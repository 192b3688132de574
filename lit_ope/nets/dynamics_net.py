"""The network of the learned simulators: a distribution of the next observation, the expected reward, and an ending."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lit_ope.core.spaces import Spaces
from lit_ope.nets.distributions import draw_index
from lit_ope.nets.ensemble import EnsembleMLP
from lit_ope.nets.layers import ActionCoder, Standardizer
from lit_ope.nets.memory import Memory, Recall
from lit_ope.nets.polynomial import PolynomialBase
from lit_ope.nets.state_coder import StateCoder

MEMBERS = 5
LOG_VARIANCE_RANGE = (-16.0, 2.0)


class Prediction(NamedTuple):
    """In standardised units, for a batch [members, B]. D is the observation's size.

    Attributes:
        reward: [members, B].
        steps, log_variances: [members, B, D, normals], a mixture for each column's step.
        log_shares: [members, B, D, normals + options], of each normal and then of each exact option.
        level_logits: [members, B, levels].
    """

    reward: Tensor
    steps: Tensor
    log_variances: Tensor
    log_shares: Tensor
    level_logits: Tensor


class DynamicsNet(nn.Module):
    """Takes states [members, B, memory.size] and actions [members, B, ...]."""

    def __init__(
        self,
        spaces: Spaces,
        structure: dict[str, Any],
        recall: Recall,
        normals: int,
        width: int,
        depth: int,
        base: bool,
    ) -> None:
        super().__init__()
        self.memory, self.coder, self.actions = Memory(recall, spaces), StateCoder(**structure), ActionCoder(spaces)
        self.standardize, self.standardize_reward = Standardizer(self.memory.size), Standardizer()
        size, self.normals, kinds = spaces.observation_dim, normals, normals + self.coder.options
        self.plain = self.memory.size + spaces.action_features
        self.width = self.plain + self.memory.knots
        self.sizes = [1, size * normals, size * normals, size * kinds * (kinds > 1), len(self.coder.levels)]
        self.body = EnsembleMLP(MEMBERS, self.width, sum(self.sizes), width, depth)
        self.level_shifts = nn.Parameter(torch.zeros(MEMBERS, len(self.coder.levels), width))
        self.ending = EnsembleMLP(MEMBERS, self.width + size, 1, width=64, depth=2)
        self.base = PolynomialBase(MEMBERS, self.plain, 1 + size) if base else None
        if normals > 1:  # equal normals would stay equal
            self.body.leave.bias.data[..., 1 : 1 + size * normals] += torch.linspace(-1, 1, normals).repeat(size)

    def inputs(self, states: Tensor, actions: Tensor) -> Tensor:
        knots = self.memory.with_clock_spread(states)[..., self.memory.size :]
        parts = [self.standardize(states), self.actions(actions), knots]
        if self.coder.columns:
            parts.append(self.coder.level_of(states)[..., None].float())
        return torch.cat(parts, dim=-1)

    def forward(self, inputs: Tensor) -> Prediction:
        shift = None
        if self.coder.columns:
            shift = self.level_shifts.gather(1, inputs[..., -1:].long().expand(-1, -1, self.level_shifts.shape[-1]))
        reward, steps, raw, logits, level_logits = self.body(inputs[..., : self.width], shift).split(self.sizes, dim=-1)
        shape, (low, high) = (*reward.shape[:-1], self.memory.observed), LOG_VARIANCE_RANGE
        steps, raw = steps.view(*shape, self.normals), raw.view(*shape, self.normals)
        log_variances = low + (high - low) * torch.sigmoid(raw / 4 + 2)
        if self.base is not None:
            known, scale = self.base(inputs[..., : self.plain]), self.base.scale
            reward, steps = known[..., :1] + scale[0] * reward, known[..., 1:, None] + scale[1:, None] * steps
            log_variances = log_variances + 2 * scale[1:, None].log()
        if logits.shape[-1]:
            possible = nn.functional.pad(self.coder.possible, (self.normals, 0), value=True)
            logits = logits.view(*shape, -1).masked_fill(~possible, -1e4)
            log_shares = logits.movedim(-1, 0).log_softmax(dim=0).movedim(0, -1)  # a short last dimension is slow
        else:
            log_shares = torch.zeros_like(steps)
        return Prediction(reward[..., 0], steps, log_variances, log_shares, level_logits)

    def expected(self, states: Tensor, predicted: Prediction) -> Tensor:
        """The mean next observation."""
        observations, coder = states[..., : self.memory.observed], self.coder
        stepped = coder.stepped(observations, predicted.steps.movedim(-1, 0)).movedim(0, -1)
        values = torch.cat([stepped, coder.exact_options(observations)], dim=-1)
        mean = (predicted.log_shares.exp() * values).sum(dim=-1)
        if coder.columns:
            mean[..., coder.columns] = (predicted.level_logits.softmax(dim=-1) @ coder.levels).float()
        return mean

    def sample(self, states: Tensor, predicted: Prediction) -> Tensor:
        """A next observation."""
        observations, coder = states[..., : self.memory.observed], self.coder
        steps = predicted.steps + (predicted.log_variances / 2).exp() * torch.randn_like(predicted.steps)
        values = coder.stepped(observations, steps.movedim(-1, 0))
        values = torch.where(coder.whole, values.round(), values).movedim(0, -1)
        if predicted.log_shares.shape[-1] > 1:
            values = torch.cat([values, coder.exact_options(observations)], dim=-1)
            values = values.gather(-1, _draw(predicted.log_shares))
        following = values[..., 0]
        if coder.columns:
            following[..., coder.columns] = coder.levels[_draw(predicted.level_logits)[..., 0]]
        return following


def _draw(logits: Tensor) -> Tensor:
    """[..., 1]: an index along the last dimension."""
    return draw_index(logits.softmax(dim=-1).cumsum(dim=-1))[..., None]
