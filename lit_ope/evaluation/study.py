"""One evaluation's question: the log, the discount and the horizon."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lit_ope.core.episodes import Ending, Episodes
from lit_ope.core.estimate import Estimate
from lit_ope.core.spaces import Spaces
from lit_ope.functional.censoring import unseen_steps
from lit_ope.functional.horizons import discounted_steps
from lit_ope.functional.monte_carlo import is_whole

NEGLIGIBLE_DISCOUNT = 1e-5
MIN_UNCLEAR = 10  # episodes; with fewer, the interval is wide whichever way they ended
MAX_UNSEEN = 0.1  # of an average episode


@dataclass(frozen=True, eq=False)
class Study:
    """Attributes are `evaluate`'s arguments. Everything derived is computed on first use."""

    episodes: Episodes
    gamma: float
    horizon: int
    on_policy: bool = False
    starts: np.ndarray | None = None
    seed: int = 0
    fqe_synthetic: int = 0

    @cached_property
    def spaces(self) -> Spaces:
        return Spaces.of(self.episodes)

    @cached_property
    def whole_indices(self) -> np.ndarray:
        return np.flatnonzero(is_whole(self.episodes, self.horizon))

    @cached_property
    def whole(self) -> Episodes:
        """The episodes whose return is known, cut to the horizon. There must be one."""
        everything = len(self.whole_indices) == len(self.episodes)
        return (self.episodes if everything else self.episodes.select(self.whole_indices)).head(self.horizon)

    @cached_property
    def whole_rows(self) -> np.ndarray:
        """Where the steps of `whole` are in `episodes`."""
        rows = self.episodes.rows(self.whole_indices)
        return rows[self.episodes.timesteps[rows] < self.horizon]

    @cached_property
    def returns(self) -> np.ndarray:
        return self.whole.returns(self.gamma)

    @cached_property
    def observed(self) -> Episodes:
        """Every episode, cut to the horizon."""
        return self.episodes.head(self.horizon)

    @cached_property
    def observed_rows(self) -> np.ndarray:
        return np.flatnonzero(self.episodes.timesteps < self.horizon)

    @cached_property
    def cut(self) -> np.ndarray:
        """[E]: the episodes that the log stops following before the horizon (censored)."""
        return ~is_whole(self.episodes, self.horizon)

    @property
    def unclear_endings(self) -> str | None:
        """A question for the user, where episodes stop early with no flag and the value depends on why."""
        lengths = np.minimum(self.episodes.lengths, self.horizon)
        if not self.episodes.assumed_whole or len(lengths) < MIN_UNCLEAR:
            return None
        steps = discounted_steps(lengths, self.gamma)
        if steps.mean() >= (1 - MAX_UNSEEN / 2) * steps.max():
            return None
        return (
            f"the episodes have {lengths.min():,} to {lengths.max():,} steps and no end flags, so the log does not say "
            "whether the short ones ended or were still going on. Pass --columns ends=whole if all ended, ends=cut if "
            "none did, or ends=latest if those that reach the log's last date are going on. "
            "Or add a `terminated` column."
        )

    def allowing_for_cut(self, estimate: Estimate) -> Estimate:
        """An estimate that was weighted for censoring, widened for the late steps that no episode speaks for."""
        if not self.cut.any():
            return estimate
        log, unseen = self.observed, unseen_steps(self.observed, self.horizon, self.gamma)
        if unseen > MAX_UNSEEN * discounted_steps(log.lengths, self.gamma).mean():
            return estimate.objecting(
                f"{self.cut.sum()} of {len(log)} episodes were cut off before the horizon of {self.horizon} steps, and "
                f"too few ran longer to represent them. A horizon of {log.lengths[self.cut].min()} would use them all."
            )
        low, high = min(log.rewards.min(), 0), max(log.rewards.max(), 0)
        return estimate.widened(-low * unseen, high * unseen).noting(
            f"{self.cut.sum()} of {len(log)} episodes were cut off. Episodes that were followed for longer stand in "
            "for them, which assumes that the cuts depend on nothing that the log leaves out."
        )

    def within_rewards(self, estimate: Estimate) -> Estimate:
        """The estimate, held to the values that the logged rewards allow. An open end stays open."""
        if not estimate.supported:
            return estimate
        log, steps = self.episodes, float(discounted_steps(self.horizon_with_deadline, self.gamma))
        fewest = 1 if (log.lengths[log.endings == Ending.TERMINATED] < self.horizon_with_deadline).any() else steps
        limits = np.outer([log.rewards.min(), log.rewards.max()], [fewest, steps])
        value, lower, upper = (
            float(np.clip(x, limits.min(), limits.max())) if np.isfinite(x) else x
            for x in (estimate.value, estimate.lower, estimate.upper)
        )
        return replace(estimate, value=value, lower=lower, upper=upper)

    @cached_property
    def horizon_with_deadline(self) -> int:
        return min(self.horizon, self.episodes.deadline or self.horizon)

    @cached_property
    def model_horizon(self) -> int:
        """The steps that a model must look ahead: none once the discount is negligible."""
        horizon = self.horizon_with_deadline
        if self.gamma < 1:
            horizon = min(horizon, 1 + int(np.log(NEGLIGIBLE_DISCOUNT) / np.log(max(self.gamma, 1e-30))))
        return horizon

    @property
    def one_step(self) -> bool:
        """Whether only each episode's first decision counts, as in a bandit log."""
        return self.horizon_with_deadline == 1

    @property
    def logged_starts(self) -> np.ndarray:
        return self.episodes.features[self.episodes.offsets[:-1]]
