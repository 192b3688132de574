"""Thin state around `functional.importance`. Steps are gathered first, so weights are normalised once, over all."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lit_ope.core.episodes import Episodes, offsets_from_lengths
from lit_ope.core.errors import require, require_discount
from lit_ope.core.estimate import Estimate
from lit_ope.functional import importance
from lit_ope.functional.importance import Weights
from lit_ope.functional.weight_checks import weighted_estimate


class WeightedMetric(Metric):
    """Keeps the steps of every episode that it is given, in float64."""

    is_differentiable = False
    full_state_update = False
    columns: tuple[str, ...] = ("log_ratios", "rewards")

    def __init__(self, gamma: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_discount(gamma)
        self.gamma = gamma
        for name in (*self.columns, "lengths"):
            self.add_state(name, [], dist_reduce_fx="cat")

    @property
    def dtype(self) -> torch.dtype:
        """A rank with no episode sends an empty tensor of this type, which must match the other ranks'."""
        return torch.float64

    def update(self, log_ratios: Tensor, rewards: Tensor, lengths: Tensor) -> None:
        """Add B episodes. What lies past an episode's length is ignored.

        Args:
            log_ratios: [B, T], the target's log-probability of each logged action less the logging policy's.
            rewards: [B, T].
            lengths: [B], each from 1 to T.
        """
        self._keep(lengths, log_ratios, rewards)

    def _keep(self, lengths: Tensor, *columns: Tensor) -> None:
        shape = columns[0].shape
        fits = len(shape) == 2 and lengths.shape == shape[:1] and all(column.shape == shape for column in columns)
        require(fits, "give tensors of one shape [B, T], and lengths [B].")
        require(bool(((lengths >= 1) & (lengths <= shape[1])).all()), f"give lengths from 1 to {shape[1]}.")
        valid = torch.arange(shape[1], device=lengths.device) < lengths[:, None]
        for name, column in zip(self.columns, columns, strict=True):
            getattr(self, name).append(column.detach()[valid].to(self.device, torch.float64))
        self.metric_state["lengths"].append(lengths.to(self.device, torch.float64))  # type: ignore[union-attr]

    def _column(self, name: str) -> np.ndarray:
        require(len(self.metric_state[name]) > 0, "the metric has no episodes. Call `update` first.")
        return dim_zero_cat(getattr(self, name)).cpu().numpy()

    def _weights(self) -> Weights:
        lengths = self._column("lengths")
        episodes = Episodes(self._column("rewards"), offsets_from_lengths(lengths), np.zeros(len(lengths)))
        return Weights(episodes, self._column("log_ratios"))

    def terms(self, weights: Weights) -> np.ndarray:
        """One term for each episode. Their mean is the metric."""
        raise NotImplementedError

    def compute(self) -> Tensor:
        """The raw figure, however uneven the weights are. Every rank must call it."""
        return torch.tensor(self.terms(self._weights()).mean(), device=self.device)

    def estimate(self) -> Estimate:
        """The figure with its 95% interval, or with why the weights cannot support it. Every rank must call it."""
        with self.sync_context():
            weights = self._weights()
            return weighted_estimate(self.terms(weights), weights, self.gamma)


class ImportanceSampling(WeightedMetric):
    """Each return times the product of its episode's ratios."""

    def terms(self, weights: Weights) -> np.ndarray:
        return importance.importance_sampling(weights, self.gamma)


class WeightedIS(WeightedMetric):
    """`ImportanceSampling`, with the weights normalised to a mean of 1."""

    def terms(self, weights: Weights) -> np.ndarray:
        return importance.weighted_importance_sampling(weights, self.gamma)


class PerDecisionIS(WeightedMetric):
    """Each reward times the product of the ratios up to its step."""

    def terms(self, weights: Weights) -> np.ndarray:
        return importance.per_decision(weights, self.gamma)


class WeightedPerDecisionIS(WeightedMetric):
    """`PerDecisionIS`, with the weights of each step normalised to a mean of 1."""

    def terms(self, weights: Weights) -> np.ndarray:
        return importance.weighted_per_decision(weights, self.gamma)


class DoublyRobust(WeightedMetric):
    """A model's values, corrected by weighted residuals. With `normalize` it is weighted doubly robust."""

    columns = ("log_ratios", "rewards", "q_values", "state_values")

    def __init__(self, gamma: float = 1.0, normalize: bool = False, **kwargs: Any) -> None:
        super().__init__(gamma, **kwargs)
        self.normalize = normalize

    def update(
        self, log_ratios: Tensor, rewards: Tensor, lengths: Tensor, q: Tensor | None = None, v: Tensor | None = None
    ) -> None:
        """`q` and `v` [B, T] are the target's values of each logged action and state. Without them, both are 0."""
        require((q is None) == (v is None), "give both q and v, or neither.")
        self._keep(lengths, log_ratios, rewards, *(torch.zeros_like(rewards) if x is None else x for x in (q, v)))

    def terms(self, weights: Weights) -> np.ndarray:
        q, v = self._column("q_values"), self._column("state_values")
        return importance.doubly_robust(weights, self.gamma, q, v, normalize=self.normalize)


class EffectiveSampleSize(WeightedMetric):
    """(sum w)^2 / sum w^2 over whole episodes: how many evenly weighted episodes the log is worth."""

    def terms(self, weights: Weights) -> np.ndarray:
        return weights.ess_by_step[-1:]
