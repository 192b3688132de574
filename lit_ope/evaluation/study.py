"""One evaluation's question: the log, the discount and the horizon."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lit_ope.core.episodes import Ending, Episodes
from lit_ope.core.errors import require_discount, require_positive
from lit_ope.core.estimate import Estimate
from lit_ope.core.spaces import Spaces
from lit_ope.core.split import Split, canonical_order
from lit_ope.functional.horizons import discounted_steps
from lit_ope.functional.intervals import outcome_range
from lit_ope.functional.monte_carlo import is_whole

NEGLIGIBLE_DISCOUNT = 1e-5
MIN_UNITS = 10  # with fewer independent episodes, no interval is worth giving


@dataclass(frozen=True, eq=False)
class Study:
    """`source` is the log as it was read, and the other attributes are `evaluate`'s arguments."""

    source: Episodes
    gamma: float
    horizon: int
    on_policy: bool = False
    starts: np.ndarray | None = None
    seed: int = 0
    fqe_synthetic: int = 0
    outcome: str | None = None  # the one in the reward's place, if that is not the reward itself

    @classmethod
    def of(cls, log: Episodes, gamma: float, horizon: int | None, **others: Any) -> "Study":
        """From a log as it was read, and the user's options."""
        require_discount(gamma)
        require_positive(horizon=horizon)
        return cls(log.with_dense_ids(), float(gamma), int(horizon or log.lengths.max()), **others)

    @cached_property
    def _shuffle(self) -> tuple[np.ndarray, Split]:
        return canonical_order(self.source, self.seed)

    @property
    def order(self) -> np.ndarray:
        """[E]: where each of the `episodes` is in the `source`."""
        return self._shuffle[0]

    @property
    def split(self) -> Split:
        return self._shuffle[1]

    @cached_property
    def episodes(self) -> Episodes:
        """The log in a random order that follows from its content, so that no result depends on the file's order."""
        log = self.source
        log = (replace(log, file_rows=np.arange(log.steps)) if log.file_rows is None else log).select(self.order)
        return log if log.groups is None else replace(log, groups=self.split.ranks)

    @cached_property
    def by_outcome(self) -> dict[str, "Study"]:
        """This question, and the same one of each other outcome. All have the same episodes in the same order."""
        studies = {self.source.reward_name: self}
        for name in self.source.outcomes:
            studies[name] = other = replace(self, source=self.source.with_reward(name), outcome=name)
            vars(other).update(_shuffle=self._shuffle, episodes=self.episodes.with_reward(name))
        return studies

    @property
    def direction(self) -> int:
        return self.source.direction

    @cached_property
    def spaces(self) -> Spaces:
        return Spaces.of(self.source)

    @cached_property
    def whole_indices(self) -> np.ndarray:
        return np.flatnonzero(~self.cut)

    @cached_property
    def whole(self) -> Episodes:
        """The episodes whose return is known, cut to the horizon. There must be one."""
        return self.observed.select(self.whole_indices) if self.cut.any() else self.observed

    @cached_property
    def whole_rows(self) -> np.ndarray:
        """Where the steps of `whole` are in `episodes`."""
        return self.rows_of(self.whole_indices)

    @cached_property
    def returns(self) -> np.ndarray:
        return self.whole.returns(self.gamma)

    @cached_property
    def observed(self) -> Episodes:
        """Every episode, cut to the horizon."""
        return self.episodes.head(self.horizon)

    def rows_of(self, episodes: np.ndarray) -> np.ndarray:
        """The rows of these episodes that are within the horizon."""
        rows = self.episodes.rows(episodes)
        return rows[self.episodes.timesteps[rows] < self.horizon]

    @cached_property
    def cut(self) -> np.ndarray:
        """[E]: the episodes that the log stops following before the horizon (censored)."""
        return ~is_whole(self.episodes, self.horizon)

    @property
    def question(self) -> str | None:
        """What the user must say before the log has a value, if anything."""
        log = self.source
        if (
            len(log) == 1
            and self.horizon >= log.steps > 1
            and (log.assumed_whole or log.endings[0] == Ending.UNFINISHED)
        ):
            return (
                f"the log is one episode of {log.steps:,} steps with no end flag, so it has no returns to average. If "
                "it is a continuing process, cut it into windows with --horizon N or --columns window=N. Otherwise "
                "mark where its episodes end."
            )
        lengths = np.minimum(log.lengths, self.horizon)
        steps = discounted_steps(lengths, self.gamma)
        if not log.assumed_whole or len(lengths) < MIN_UNITS or steps.mean() >= 0.95 * steps.max():
            return None
        return (
            f"the episodes have {lengths.min():,} to {lengths.max():,} steps and no end flags, so the log does not say "
            "whether the short ones ended or were still going on. Pass --columns ends=whole if all ended, ends=cut if "
            "none did, or ends=latest if those that reach the log's last date are going on. "
            "Or add a `terminated` column."
        )

    @cached_property
    def return_range(self) -> tuple[float, float]:
        """The least and the greatest return that the logged rewards allow."""
        log, most = self.source, float(discounted_steps(1 if self.one_step else self.horizon, self.gamma))
        fewest = 1 if (log.terminal & (log.timesteps + 1 < self.horizon)).any() else most
        if not self.one_step and log.rewards.any() and not log.rewards[~log.terminal].any():
            fewest, most = 0, 1  # only the ending is rewarded, and it may come after the horizon
        limits = np.outer(outcome_range(log.rewards), [fewest, most])
        return float(limits.min()), float(limits.max())

    def within_rewards(self, estimate: Estimate) -> Estimate:
        """The estimate, held to the `return_range`. An open end stays open."""
        if not estimate.supported:
            return estimate
        (low, high), margin = self.return_range, estimate.width + 1e-4 * np.abs(self.return_range).max()
        if estimate.upper < low - margin or estimate.lower > high + margin:
            return estimate.objecting("Its whole interval is far outside the returns that the logged rewards allow.")
        estimate = estimate.moved_to(float(np.clip(estimate.value, low, high)))
        lower, upper = (
            float(np.clip(end, *self.return_range)) if np.isfinite(end) else end
            for end in (estimate.lower, estimate.upper)
        )
        return replace(estimate, lower=lower, upper=upper)

    @cached_property
    def model_horizon(self) -> int:
        """The steps that a model must look ahead: none once the discount is negligible."""
        if self.one_step:
            return 1
        if self.gamma == 1:
            return self.horizon
        return min(self.horizon, 1 + int(np.log(NEGLIGIBLE_DISCOUNT) / np.log(max(self.gamma, 1e-30))))

    @cached_property
    def randomised(self) -> bool:
        """Whether every logged propensity is the same, so that nothing can confound the actions."""
        return self.source.log_probs is not None and bool(np.ptp(self.source.log_probs) <= 1e-6)

    @cached_property
    def one_step(self) -> bool:
        """Whether only each episode's first decision counts, as in a bandit log."""
        return self.horizon == 1 or bool(self.source.terminal.all())
