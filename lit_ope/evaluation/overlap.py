"""Where the logger never tried what the candidate would do (a lack of positivity)."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.sparse import csr_array

from lit_ope.core.budget import BUDGET
from lit_ope.core.checks import Check
from lit_ope.evaluation.case import Case
from lit_ope.nuisance.propensity import DiscretePropensity

REGION_ERRORS = 4.5  # standard errors. It is stricter than for one test, since the worst of many regions is taken
OVERLAP_CHECKS = (
    Check("never_logged_share", 1e-3, "{never_logged_share:.1%} of its actions were never logged."),
    Check(
        "unsupported_share",
        2e-3,
        "On {unsupported_share:.1%} of the logged steps it takes an action that the logging policy did not try in such "
        "a state, so the outcome there is unknown.",
    ),
)


@dataclass(frozen=True, eq=False)
class Overlap:
    """Attributes:
    figures: those that the `OVERLAP_CHECKS` read.
    lacking: [N], the steps whose states are in a region without overlap.
    """

    figures: dict[str, float]
    lacking: np.ndarray

    @classmethod
    def of(cls, case: Case) -> "Overlap":
        """In any region of states the ratios average 1, less the candidate's mass on actions that were never open."""
        log = case.study.episodes
        share, lacking = _region(case)
        if log.log_probs is not None and log.action_count is not None:  # a propensity of 1 leaves no room for doubt
            missing = (log.log_probs > -1e-9) * (1 - case.ratios).clip(min=0)
            share, lacking = max(share, float(np.average(missing, weights=log.step_weights))), lacking | (missing > 0)
        return cls({"never_logged_share": _never_logged(case), "unsupported_share": share}, lacking)


def _never_logged(case: Case) -> float:
    """The share of its steps on a discrete action that is nowhere in the log, beyond what bad luck explains."""
    log = case.study.episodes
    if log.action_count is None or not case.candidate.traits.acts:
        return 0.0
    counts = np.bincount(log.action_rows)
    unlogged = ~np.isin(case.candidate.actions, np.flatnonzero(counts))
    share = float(np.mean(unlogged if case.left_out is None else unlogged & ~case.left_out))
    if not share or log.log_probs is None:
        return share
    # Among thousands of actions some go unlogged by chance. Those that were logged once measure that (Good and Turing).
    return max(share - 2 * case.ratios[counts[log.action_rows] == 1].sum() / log.steps, 0.0)


def _region(case: Case) -> tuple[float, np.ndarray]:
    """The missing mass, and its region. A tree grown on half of the steps proposes one, and the others measure it."""
    log, ratios = case.study.episodes, case.ratios
    if log.steps < 100 or (ratios == 1).all():
        return 0.0, np.zeros(log.steps, bool)
    from sklearn.tree import DecisionTreeRegressor

    inputs, propensity = np.column_stack([log.features, log.timesteps]), case.nuisances.propensity
    if log.log_probs is None and isinstance(propensity, DiscretePropensity) and case.candidate.traits.acts:
        # The edge of a region is often no single column's threshold, but it is one of the fitted propensity.
        chosen = propensity.classes[case.study.spaces.nearest(case.candidate.actions)]
        probability = propensity.probabilities[np.arange(log.steps), chosen]
        inputs = np.column_stack([inputs, probability if case.left_out is None else probability + case.left_out])
    predicted, halves = np.empty(log.steps), np.random.default_rng(case.study.seed).permutation(log.steps)
    for grown, measured in permutations(np.array_split(halves, 2)):
        grown = grown[: 2 * BUDGET.sampled]
        tree = DecisionTreeRegressor(max_leaf_nodes=12, min_samples_leaf=10, random_state=case.study.seed)
        tree.fit(inputs[grown], ratios[grown].clip(max=20), log.step_weights[grown])
        predicted[measured] = tree.predict(inputs[measured])
    levels, region = np.unique(predicted, return_inverse=True)
    weights = log.step_weights / log.step_weights.mean()
    shortfalls = weights * (1 - ratios)
    sizes, missing, squares = (np.cumsum(np.bincount(region, x)) for x in (weights, shortfalls, shortfalls**2))
    if log.groups is not None:  # the steps of one unit may share their action
        by_unit = csr_array((shortfalls, (region, log.units[log.episode_index]))).toarray().cumsum(axis=0)
        squares = np.maximum(squares, np.square(by_unit).sum(axis=1))
    # A window may reach past the logged actions, and a fitted logging policy may be somewhat off anywhere.
    tolerance = 0.55 if case.candidate.traits.exact else 0.4 if log.log_probs is None else 0.1
    scores = (missing - tolerance * sizes) / np.sqrt(np.maximum(squares, sizes * squares[-1] / log.steps))
    if scores.max() <= REGION_ERRORS:
        return 0.0, np.zeros(log.steps, bool)
    return float(missing[scores.argmax()] / log.steps), predicted <= levels[scores.argmax()]
