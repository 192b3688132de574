"""How strong hidden confounding would have to be to overturn a verdict (the marginal sensitivity model, Tan 2006).

A hidden cause may multiply the odds of an action by up to G, or divide them by it. The steps on which the logger did
not take the candidate's action may then hide worse outcomes than those on which it did. At worst their mean is lower
by (1 - 1/G) times the mean of the lowest 1/(1 + G) of the outcomes' residuals (Dorn, Guo and Kallus 2021).
"""

import numpy as np
from scipy.optimize import brentq

from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.comparison import Comparison
from lit_ope.evaluation.needs import MODELLING
from lit_ope.functional.horizons import discounted_steps
from lit_ope.functional.importance import bellman_residuals
from lit_ope.functional.tails import tail_mean

MOST = 100.0
TESTED_STEPS = 20_000


def overturning_odds(candidate: Candidate, comparison: Comparison, both_move: bool) -> float | str:
    """The least G, up to `MOST`, or why there is none. With `both_move`, the baseline is a candidate too."""
    study, models, log = candidate.study, candidate.models, candidate.study.observed
    if study.episodes.log_probs is not None:
        return "The log has propensities, so the verdict does not assume that the logger saw only the observations."
    if comparison.verdict == "cannot_tell":
        return "There is no verdict to overturn."
    if (values := candidate.kept("q_and_v")) is not None:
        residuals = bellman_residuals(log, study.gamma, *values)
    elif study.one_step and all(need.met(study, candidate.traits) for need in MODELLING[:2]):
        residuals = models.outcomes.residuals[study.observed_rows]
    else:  # with no value function, all that follows a step counts as its outcome, which errs towards caution
        to_come = log.returns()[log.episode_index] - log.earned
        residuals = to_come - (np.bincount(log.timesteps, to_come) / np.bincount(log.timesteps))[log.timesteps]
    weights = np.ones(log.steps)  # a continuous action is almost never the logged one
    if study.spaces.discrete and not both_move:
        ratios = np.exp(models.weighting.log_ratios(candidate))
        weights = (ratios * (1 - np.exp(models.logging_policy.log_probs)))[study.observed_rows] + 1e-12
    steps = float(discounted_steps(log.lengths, study.gamma).mean()) * min(weights.mean(), 1) * (1 + both_move)
    residuals = (residuals - np.average(residuals, weights=weights)) * (1 if comparison.verdict == "better" else -1)
    rows = np.random.default_rng(study.seed).permutation(log.steps)[:TESTED_STEPS]

    def left(odds: float) -> float:
        return comparison.margin + steps * (1 - 1 / odds) * tail_mean(residuals[rows], weights[rows], 1 / (1 + odds))

    return MOST if left(MOST) > 0 else float(brentq(left, 1, MOST, rtol=1e-3))
