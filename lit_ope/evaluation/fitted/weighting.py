"""Importance weights: how much more likely each logged step is under a candidate than it was in the log."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lit_ope.evaluation.candidate import Candidate
from lit_ope.functional.censoring import at_risk, staying_log_ratios
from lit_ope.functional.importance import Weights
from lit_ope.functional.residual_checks import z_score
from lit_ope.functional.smoothing import fitted_target_log_probs, squared_gaps

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels

FLOAT32_ROUNDING = 1e-6
MIN_CUTS = 50  # fewer cannot show what the cuts depend on


class Weighting:
    """Each candidate's weights, computed once for the estimators that share them."""

    def __init__(self, models: "FittedModels") -> None:
        self.models, self.study = models, models.study

    def is_fitted(self, candidate: Candidate) -> bool:
        """Whether the candidate's ratios rest on a fitted logging policy."""
        study = self.study
        return not study.on_policy and (study.episodes.log_probs is None or not candidate.traits.has_probabilities)

    def weights(self, candidate: Candidate, paper: bool = False) -> Weights:
        """Products of ratios along the episodes. With `paper` both policies are fitted, as in the DPE paper."""

        def make() -> Weights:
            study = self.study
            ratios = self._paper_log_ratios(candidate) if paper and not study.on_policy else self.log_ratios(candidate)
            ratios, judges = ratios[study.observed_rows] + self.staying, candidate.judges
            ratios[study.observed.offsets[:-1]] += np.where(judges, -np.log(judges.mean()), -np.inf)
            return Weights(study.observed, ratios, study.cut)

        return candidate.once(("weights", paper), make)

    def log_ratios(self, candidate: Candidate) -> np.ndarray:
        """[N]: of each logged action."""
        return candidate.once("log_ratios", lambda: self._log_ratios(candidate))

    def _log_ratios(self, candidate: Candidate) -> np.ndarray:
        log = self.study.episodes
        if self.study.on_policy or not candidate.traits.given:
            return np.zeros(log.steps)
        if not candidate.traits.has_probabilities:
            # One exact continuous action is never logged. The actions in a small window round it stand for it.
            near = (np.abs(self.window_offsets(candidate)) <= 1).all(axis=1)
            chances = self.models.logging_policy.cross_fit(near.astype(int), classes=2).held_out[:, 1]
            return np.where(near, -np.log(chances.clip(min=0.02 * near.mean() + 1e-12)), -np.inf)
        logging = self.models.logging_policy.log_probs if log.log_probs is None else log.log_probs
        ratios = candidate.log_probs - logging
        # A policy computes in float32, so the logging policy itself would otherwise drift from a weight of 1.
        return np.where(np.abs(ratios) <= FLOAT32_ROUNDING * np.maximum(np.abs(logging), 1), 0.0, ratios)

    def window_offsets(self, candidate: Candidate) -> np.ndarray:
        """[N, D]: the logged actions less a deterministic candidate's, in half-widths of the window.

        The window follows how much the logger varied its action in one state, and narrows as the log grows.
        """
        log = self.study.episodes
        spread = (log.action_rows - self.models.logging_policy.usual_actions).std(axis=0) + 1e-12
        return (log.action_rows - candidate.actions) / (1.8 * spread * len(log) ** (-1 / (4 + len(spread))))

    def _paper_log_ratios(self, candidate: Candidate) -> np.ndarray:
        if candidate.traits.has_probabilities:
            target = candidate.log_probs
        else:
            both = candidate.actions, self.study.episodes.action_rows, self.study.spaces
            target = fitted_target_log_probs(*both, squared_gaps(*both).mean(axis=0))
        return target - self.models.logging_policy.log_probs

    @cached_property
    def staying(self) -> np.ndarray:
        """The log-ratios that make up for censoring, for the study's observed steps."""
        study, log = self.study, self.study.observed
        if not study.cut.any():
            return np.zeros(log.steps)
        return staying_log_ratios(log, study.horizon, self._risks() if study.cut.sum() >= MIN_CUTS else None)

    def _risks(self) -> np.ndarray | None:
        """Each step's chance of being the last before a cut, if its state, action or reward help to predict that."""
        from lit_ope.evaluation.fitted.cross_fit import FOLDS, CrossFit

        study, log = self.study, self.study.observed
        going_on, cut = at_risk(log, study.horizon)
        rate = (np.bincount(log.timesteps, cut) / np.bincount(log.timesteps, going_on).clip(min=1))[log.timesteps]
        # Every cut step, and a sample of the others. That scales all the odds alike.
        keep = min(10 * cut.sum() / going_on.sum(), 1)
        rows = np.flatnonzero(cut | (going_on & (np.random.default_rng(study.seed).random(log.steps) < keep)))
        inputs = np.column_stack([rate, log.features, log.action_rows, log.rewards])
        folds, clusters = log.folds(FOLDS, study.seed)[log.episode_index], log.episode_index[rows]
        timed, full = (CrossFit(x[rows], cut[rows].astype(int), folds[rows], 2) for x in (inputs[:, :1], inputs))
        own = [fit.held_out[np.arange(len(rows)), cut[rows].astype(int)] + 1e-6 for fit in (timed, full)]
        if z_score(np.log(own[1] / own[0]), clusters) < 2:
            return None
        chances = full.predict(inputs, folds)[:, 1].clip(1e-4, 0.99)
        return chances * keep / (chances * keep + 1 - chances)
