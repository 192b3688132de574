"""Uncertainty-weighted actor-critic (Wu et al. 2021): d3rlpy's BEAR, with less weight where its critics are unsure."""

from dataclasses import replace
from typing import Any

import torch
from d3rlpy.algos import BEAR
from d3rlpy.algos.qlearning.torch.bear_impl import BEARImpl
from d3rlpy.algos.qlearning.torch.ddpg_impl import DDPGBaseCriticLoss
from d3rlpy.models import VectorEncoderFactory
from torch import Tensor

BETA, MAX_WEIGHT, DROPOUT, PASSES = 0.8, 1.5, 0.1, 20
CRITIC = VectorEncoderFactory([256, 256], dropout_rate=DROPOUT)


class UWACImpl(BEARImpl):
    @torch.no_grad()
    def weights(self, observations: Tensor, actions: Tensor) -> Tensor:
        """[B, 1]: beta over the variance of the target critics under dropout, which is on while d3rlpy trains."""
        repeated = observations.repeat(PASSES, 1), actions.repeat(PASSES, 1)
        values = self._targ_q_func_forwarder.compute_expected_q(*repeated, "none").unflatten(1, (PASSES, -1))
        return (BETA / values.var(dim=1).sum(dim=0)).clamp(max=MAX_WEIGHT)

    def compute_critic_loss(self, batch: Any, q_tpn: Tensor) -> DDPGBaseCriticLoss:
        weights = self.weights(batch.next_observations, self.inner_sample_action(batch.next_observations))
        targets = batch.rewards + self._gamma**batch.intervals * q_tpn * (1 - batch.terminals)
        values = self._q_func_forwarder.compute_expected_q(batch.observations, batch.actions, "none")
        return DDPGBaseCriticLoss((weights * (values - targets).square()).mean(dim=1).sum())

    def compute_actor_loss(self, batch: Any, action: Any) -> Any:
        loss, actions = super().compute_actor_loss(batch, action), self.inner_sample_action(batch.observations)
        values = self._q_func_forwarder.compute_expected_q(batch.observations, actions, "min")
        # BEAR's loss holds minus the value with a weight of 1. This turns that weight into UWAC's.
        return replace(
            loss, actor_loss=loss.actor_loss + ((1 - self.weights(batch.observations, actions)) * values).mean()
        )


class UWAC(BEAR):
    def inner_create_impl(self, observation_shape: Any, action_size: int) -> None:
        super().inner_create_impl(observation_shape, action_size)
        self._impl.__class__ = UWACImpl
