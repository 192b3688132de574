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
        inputs, folds, first = self.logger.inputs[rows], self.fit.folds[rows], self._features(draws[:, 0])
        values = np.tile(self.fit.predict(np.column_stack([inputs, first]), folds), (DRAWS, 1))
        for own, features in zip(values[1:], map(self._features, draws.swapaxes(0, 1)[1:]), strict=True):
            if (new := (features != first).any(axis=1)).any():  # most draws repeat the first
                own[new] = self.fit.predict(np.column_stack([inputs[new], features[new]]), folds[new])
        return self.fit.held_out[rows], values.mean(axis=0), 0.0
