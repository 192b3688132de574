"""Episodes whose reward is unknown. Similar episodes stand in for them (inverse probability weighting)."""

from dataclasses import replace

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require
from lit_ope.core.split import canonical_order
from lit_ope.functional.cross_fitting import FOLDS, CrossFit, classifiers

LEAST_KNOWN = 0.03  # a reward that was less likely than this to be recorded has nothing to stand in for it


def without_lost_outcomes(log: Episodes, unknown: np.ndarray, weights: np.ndarray | None) -> Episodes:
    """The episodes with no `unknown` [N] reward. Their `weights` are divided by the probability of being so."""
    weights = np.ones(len(log)) if weights is None else weights
    lost = np.logical_or.reduceat(unknown, log.offsets[:-1])
    known = _probabilities_known(log, unknown, weights)
    hopeless = np.average(np.logical_or.reduceat(known < LEAST_KNOWN, log.offsets[:-1]) & lost, weights=weights)
    require(
        hopeless < 0.01 and not lost.all(),
        f"{hopeless:.0%} of the episodes are of a kind whose reward is almost never known, so no others can stand in "
        "for them. Remove that kind, such as the most recent ones or those of one site, and value the rest.",
    )
    kept = np.flatnonzero(~lost & (weights > 0))
    complete = np.multiply.reduceat(known.clip(min=LEAST_KNOWN), log.offsets[:-1])
    note = (
        f"Episodes with an unknown reward: {lost.sum():,} of {len(log):,}. Those with similar observations and actions "
        "stand in for them."
    )
    return replace(log.select(kept), weights=(weights / complete)[kept], lost_outcomes=True, notes=(*log.notes, note))


def _probabilities_known(log: Episodes, unknown: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[N]: that each step's reward is known, given that the earlier ones of its episode are."""
    order, split = canonical_order(replace(log, rewards=np.where(unknown, log.rewards.min() - 1, log.rewards)), 0)
    rows, folds = log.rows(order), np.repeat(split.folds(FOLDS), log.lengths[order])
    earlier = np.cumsum(unknown) - unknown
    is_last = np.diff(log.episode_index, append=-1) != 0
    at_risk = (earlier == earlier[log.offsets[:-1]][log.episode_index]) & (is_last | unknown[~is_last].any())
    rows, folds = rows[at_risk[rows]], folds[at_risk[rows]]

    actions = log.action_rows[rows]
    if log.action_count is not None:
        actions = actions[:, None] == np.argsort(-np.bincount(actions), kind="stable")[:16]
    earned = log.earned[rows].round(9)
    states = _standardised(np.column_stack([log.features[rows], log.timesteps[rows], earned, log.terminal[rows]]))
    actions = _standardised(actions)
    crossed = (actions[:, :4, None] * states[:, None, :32]).reshape(len(rows), -1)  # each arm may lose other people
    inputs = np.column_stack([states, actions, states, actions, crossed])
    learners = classifiers(2, states.shape[1] + actions.shape[1], seed=0)
    fit = CrossFit.fit(learners, inputs, 1 - unknown[rows], folds, 2, weights[log.episode_index[rows]])
    known = np.ones(log.steps)
    known[rows] = fit(inputs, folds)[:, 1]
    return known


def _standardised(columns: np.ndarray) -> np.ndarray:
    return ((columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-12)).astype(np.float32)
