"""One evaluation's question: the log, the discount and the horizon."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.estimate import Estimate
from lit_ope.core.spaces import Spaces
from lit_ope.functional.monte_carlo import allow_for_cut, cut_objection, is_whole

NEGLIGIBLE_DISCOUNT = 1e-5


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
    def cut_objection(self) -> str | None:
        return cut_objection(self.episodes, self.horizon)

    def for_whole_log(self, estimate: Estimate) -> Estimate:
        """An estimate from the whole episodes, answering for those that were cut off."""
        if self.cut_objection:
            return Estimate(estimate.value, objections=(self.cut_objection,), diagnostics=estimate.diagnostics)
        return allow_for_cut(estimate, self.returns, len(self.episodes) - len(self.whole))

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
    def logged_starts(self) -> np.ndarray:
        return self.episodes.features[self.episodes.offsets[:-1]]
