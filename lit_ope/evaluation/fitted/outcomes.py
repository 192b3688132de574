"""The expected reward of an action in a state, cross-fitted. For one decision, that is all there is to a value."""

import numpy as np
import torch

from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.fitted.logging_policy import LoggingPolicy
from lit_ope.evaluation.fitted.simulation import nearest_known

MAX_ONE_HOT = 40
DRAWS = 16


class Outcomes:
    def __init__(self, logger: LoggingPolicy) -> None:
        self.logger, self.study, log = logger, logger.study, logger.study.episodes
        if self.study.spaces.discrete:  # rare actions share one column
            self.common = np.argsort(-np.bincount(log.action_rows))[:MAX_ONE_HOT]
        self.fit = logger.cross_fit(log.rewards, actions=self._features(log.action_rows))
        self.residuals = log.rewards - self.fit.held_out

    def _features(self, actions: np.ndarray) -> np.ndarray:
        spaces = self.study.spaces
        if spaces.discrete:
            return (actions[:, None] == self.common).astype(np.float32)
        scaled = (2 * (actions - spaces.low) / np.subtract(spaces.high, spaces.low) - 1).astype(np.float32)
        return np.column_stack([scaled, scaled**2, scaled**3])

    def q_and_v(self, candidate: Candidate) -> tuple[np.ndarray, np.ndarray, float]:
        """At each episode's first step: the expected reward of the logged action, and of the candidate's."""
        study, rows = self.study, self.study.observed_rows
        draws = nearest_known(candidate.draws(torch.from_numpy(study.logged_starts), DRAWS, 1), study.spaces).numpy()
        draws = draws[:, :1] if (draws == draws[:, :1]).all() else draws
        inputs = (np.column_stack([self.logger.inputs[rows], self._features(each)]) for each in draws.swapaxes(0, 1))
        values = np.mean([self.fit.predict(each, self.fit.folds[rows]) for each in inputs], axis=0)
        return self.fit.held_out[rows], values, 0.0
