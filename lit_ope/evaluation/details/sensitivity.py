"""How strong hidden confounding would have to be to overturn a verdict (the marginal sensitivity model, Tan 2006).

A hidden cause may multiply the odds of an action by up to G, or divide them by it. The steps on which the logger did
not take the candidate's action may then hide worse outcomes than those on which it did. At worst their mean is lower
by (1 - 1/G) times the mean of the lowest 1/(1 + G) of the outcomes' residuals (Dorn, Guo and Kallus 2021).
"""

import numpy as np
from scipy.optimize import brentq

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.evaluation.assumptions import NO_CONFOUNDING
from lit_ope.evaluation.case import Case
from lit_ope.evaluation.comparison import Comparison
from lit_ope.evaluation.estimators.simulated import MODEL
from lit_ope.evaluation.ladder import Assessment
from lit_ope.functional.horizons import discounted_steps
from lit_ope.functional.tails import tail_mean

MOST = 100.0


def overturning_odds(case: Case, found: Assessment, comparison: Comparison, both_move: bool) -> float | str:
    """The least G, up to `MOST`, or why there is none. With `both_move`, the baseline is a candidate too."""
    study, log = case.study, case.study.episodes
    if comparison.verdict == "cannot_tell":
        return "There is no verdict to overturn."
    if NO_CONFOUNDING not in found.headline.assumptions or log.actions is None:
        return (
            "The verdict rests on logged propensities, and does not assume that the logger saw only the observations."
        )
    # All that follows a step counts as its outcome, which errs towards caution.
    rows = study.rows_of(case.population)
    to_come = np.zeros(log.steps)
    to_come[rows] = study.observed.returns()[log.episode_index[rows]] - log.earned[rows]
    to_come -= (np.bincount(log.timesteps, to_come) / np.bincount(log.timesteps))[log.timesteps]
    rows = rows[some_rows(len(rows), BUDGET.learned)]
    residuals = to_come[rows]
    if study.one_step or found.estimator is not MODEL:
        residuals = residuals - case.nuisances.linear.held_out(to_come[:, None], with_action=True)[rows, 0]
    weights = np.ones(len(rows))  # a continuous action is almost never the logged one
    if study.spaces.discrete and not both_move:
        logging = case.nuisances.propensity.log_probs if log.log_probs is None else log.log_probs
        weights = (case.ratios * (1 - np.exp(logging)))[rows].clip(min=1e-12)
    weights = weights * log.step_weights[rows]
    steps = discounted_steps(study.observed.lengths, study.gamma).mean() * min(weights.mean(), 1) * (1 + both_move)
    residuals = (residuals - np.average(residuals, weights=weights)) * np.sign(comparison.gain.value)

    def left(odds: float) -> float:
        return comparison.margin + steps * (1 - 1 / odds) * tail_mean(residuals, weights, 1 / (1 + odds))

    return MOST if left(MOST) > 0 else float(brentq(left, 1, MOST, rtol=1e-3))
