"""Marginal importance sampling: weights on single steps, which do not multiply up along an episode."""

from typing import TYPE_CHECKING

import numpy as np

from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.fitted.state_features import StateFeatures
from lit_ope.functional.intervals import from_terms
from lit_ope.functional.linear_values import LinearValues, weight_figures

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels

SOLVED_STEPS = 200_000


@np.errstate(over="ignore", invalid="ignore")
def marginal_estimate(models: "FittedModels", candidate: Candidate) -> Estimate:
    """A step's weight is its action's ratio, times the ratio of how often the two policies visit its state."""
    study, log, simulators = models.study, models.simulators.states, models.simulators
    rows = log.rows(log.sample(SOLVED_STEPS, study.seed))
    ratios = np.exp(models.weighting.log_ratios(candidate)[rows].clip(max=30))
    found = []
    for draw in range(3):  # smooth features are random, and their errors differ between draws
        features = StateFeatures(log, simulators.memory, study.seed + draw)
        following = features(log.next_observations()[rows]) * ~simulators.ends[rows, None]
        following = following.tocsr() if features.tabular else following
        system = LinearValues(
            features(log.features[rows]),
            following,
            log.rewards[rows],
            ratios,
            study.gamma,
            study.model_horizon,
            features.ridge,
        )
        starts = features(log.features[log.offsets[:-1]])
        weights, influences = system.weights_and_influences(starts.mean(axis=0))
        errors = np.bincount(log.episode_index[rows], influences, len(log)) * len(log)
        found.append((starts @ system.coefficients[-1] + errors - errors.mean(), weights))
        if features.tabular:
            break
    terms, weights = (np.array(parts) for parts in zip(*found, strict=True))
    if not ratios.any() or not np.abs(terms).max() < 1e100:
        return Estimate(np.nan).objecting("No weights can make the logged steps look like this policy's.")
    more = float(np.ptp(terms.mean(axis=1)))
    estimate = from_terms(terms.mean(axis=0), log.units, study.seed).widened(more, more)
    return estimate.noting(**weight_figures(weights.mean(axis=0)))
