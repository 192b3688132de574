"""A deterministic policy over continuous actions, valued from the logged actions that came close to its own."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lit_ope.core.estimate import Estimate
from lit_ope.evaluation import needs
from lit_ope.evaluation.estimators.weighted import DoublyRobust
from lit_ope.evaluation.study import Study
from lit_ope.functional import importance

if TYPE_CHECKING:
    from lit_ope.evaluation.candidate import Candidate

MAX_STEPS = 5


class Local(DoublyRobust):
    """Weighted doubly robust estimation, with a window round each of the candidate's actions (Kallus and Zhou 2018)."""

    needs = (
        *needs.MODELLING,
        needs.MARKOV,
        needs.Need(
            lambda study, traits: (
                not study.spaces.discrete and not (traits.tried and (traits.has_probabilities or study.on_policy))
            ),
            "a deterministic policy over continuous actions",
        ),
        needs.Need(lambda study, _: study.model_horizon <= MAX_STEPS, f"a horizon of at most {MAX_STEPS} steps"),
    )

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        if not (found := super().estimate(study, candidate)).supported:
            return found
        # The window's mean residual is not the residual at its centre. A parabola through it measures the gap.
        log, weighting = study.observed, candidate.models.weighting
        q, v, last_v = candidate.models.q_and_v(candidate)
        residuals = importance.bellman_residuals(log, study.gamma, q, v, last_v)
        weights = weighting.weights(candidate).normalized * study.gamma**log.timesteps
        offsets, roots = weighting.window_offsets(candidate)[study.observed_rows].clip(-1, 1), np.sqrt(weights)
        design = np.column_stack([np.ones(log.steps), offsets, offsets**2])
        centre = np.linalg.lstsq(design * roots[:, None], residuals * roots)[0][0]
        bias = float(centre * weights.sum() - weights @ residuals)
        return found.widened(max(-bias, 0), max(bias, 0)).noting(window_bias=bias)


LOCAL = Local("local", "doubly robust, from nearby actions", partial(importance.doubly_robust, normalize=True))
