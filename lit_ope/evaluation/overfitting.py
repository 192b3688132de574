"""How much an estimate may overrate a candidate that was fitted to the very log that is to test it."""

from collections.abc import Iterator

import numpy as np

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.core.episodes import Episodes
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.case import Case
from lit_ope.functional.horizons import discounted_steps
from lit_ope.functional.residual_checks import SURE, z_score

OVERFITTED = (
    "It seems to have been fitted to this log: it prefers logged actions whose rewards were high by chance. "
    "Evaluate it on episodes that it has not seen. If it reads columns that are not among the observations, add "
    "them with --columns obs=."
)


def optimism(case: Case) -> float:
    """The part of the candidate's value that its fine detail owes to the residuals of single logged rewards, or 0.

    The detail is what a small tree cannot copy. A policy from elsewhere knows nothing of the residuals, except where
    it is more skilled than our model. One that was fitted to these steps favours the actions whose residuals were high.
    """
    study, log, candidate = case.study, case.study.episodes, case.candidate
    # Given no observations, any candidate that suits its action to the case would seem to foresee the reward.
    if not (log.observation_dim and log.actions is not None and (log.action_count or candidate.traits.acts)):
        return 0.0
    if candidate.optimised:  # it is tested only on episodes that it never saw
        return 0.0
    errors = case.nuisances.linear.residuals
    tested = candidate.test_episodes[log.episode_index[errors.rows]]
    if not tested.any():
        return 0.0
    rows = errors.rows[tested]
    terms = _detail_weights(case, rows) * errors.errors[tested, 0] * errors.log.rewards.std() * log.step_weights[rows]
    if study.direction * z_score(terms, log.units[log.episode_index[rows]]) < SURE:
        return 0.0
    return float(terms.mean() * discounted_steps(study.observed.lengths, study.gamma).mean())


def allowing_for_optimism(estimate: Estimate, optimism: float, mean: Estimate) -> Estimate:
    """Skill and overfitting look alike. Both widen the interval, and a gain that is mostly such detail is withheld."""
    if not optimism or not estimate.supported:
        return estimate
    if not 2 * abs(optimism) < abs(estimate.value - mean.value):
        return estimate.objecting(OVERFITTED)
    optimism *= 1.5  # the tree's own leaves may be overfitted too
    return estimate.adding(bias=(max(optimism, 0), max(-optimism, 0)))


def _detail_weights(case: Case, rows: np.ndarray) -> np.ndarray:
    """[rows]: the part of each step's ratio that comes from the candidate's detail."""
    from sklearn.tree import DecisionTreeRegressor

    log, candidate = case.study.episodes, case.candidate
    inputs, actions = (
        np.column_stack([log.features[rows], log.timesteps[rows], *_finer(log, rows)]),
        log.action_rows[rows],
    )

    def detail(values: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        grown = some_rows(len(values), BUDGET.batch)
        tree = DecisionTreeRegressor(max_leaf_nodes=8, random_state=case.study.seed)
        found = values - tree.fit(inputs[grown], values[grown]).predict(inputs).reshape(values.shape)
        return (found - found.mean(axis=0)).round(6)

    if log.action_count is None:  # to first order, a normal logger's ratio is linear in the action
        linear, size = case.nuisances.linear, actions.shape[1]
        surprises = linear.action_residuals[rows, :size]
        usual = candidate.decisions[rows].mean(linear.design.basis.action)[:, :size]
        return (detail(usual, inputs) * surprises / (surprises.var(axis=0) + 1e-12)).sum(axis=1)
    weights, probabilities = np.zeros(len(rows)), np.exp(candidate.log_probs[rows])
    for action in np.flatnonzero(np.bincount(actions) >= 30):
        own = actions == action
        weights[own] = detail(probabilities[own], inputs[own]) / own.mean()
    return weights


def _finer(log: Episodes, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The ranks of the columns whose values float32 merges. A rule that tells those apart is not overfitted."""
    if log.table is None:
        return
    from lit_ope.sources.tables.features import numbers_of

    for feature in log.schema.features:
        if feature.kind in ("number", "integer", "date") and feature.column in log.table.columns:
            numbers = numbers_of(log.table[feature.column], feature, log.schema)[np.asarray(log.file_rows)[rows], 0]
            values, ranks = np.unique(numbers, return_inverse=True)
            if len(np.unique(values.astype(np.float32))) < 0.99 * len(values):
                yield ranks
