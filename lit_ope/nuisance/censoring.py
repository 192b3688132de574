"""Weights that make up for episodes that were cut off, with a model of the cuts where they depend on the state."""

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.functional.censoring import at_risk, staying_log_ratios
from lit_ope.functional.cross_fitting import CrossFit, classifiers
from lit_ope.functional.residual_checks import z_score

MIN_CUTS = 50  # fewer cannot show what the cuts depend on


def fit_censoring(log: Episodes, horizon: int, folds: np.ndarray, seed: int) -> np.ndarray:
    """[N]: the log-ratios for inverse probability of censoring weights. `log` is cut to the horizon."""
    going_on, cut = at_risk(log, horizon)
    if not cut.any():
        return np.zeros(log.steps)
    if cut.sum() < MIN_CUTS:
        return staying_log_ratios(log, horizon)
    rate = (np.bincount(log.timesteps, cut) / np.bincount(log.timesteps, going_on).clip(min=1))[log.timesteps]
    # Every cut step, and a sample of the others. That scales all the odds alike.
    keep = min(10 * cut.sum() / going_on.sum(), 1)
    rows = np.flatnonzero(cut | (going_on & (np.random.default_rng(seed).random(log.steps) < keep)))
    inputs = np.column_stack([rate, log.features, log.action_rows, log.rewards])
    inputs = (inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-12)
    inputs, folds = np.column_stack([inputs, inputs]), folds[log.episode_index]
    fit = CrossFit.fit(
        classifiers(2, inputs.shape[1] // 2, seed), inputs[rows], cut[rows] * 1, folds[rows], 2, log.step_weights[rows]
    )
    sampled = fit(inputs, folds)[:, 1].clip(1e-4, 0.99)
    risks = sampled * keep / (sampled * keep + 1 - sampled)
    # Do the fitted risks tell the cut episodes from the others that reached the same step?
    usual = np.bincount(log.timesteps, risks * going_on) / np.bincount(log.timesteps, going_on).clip(min=1)
    informative = z_score(going_on * (cut - rate) * (risks - usual[log.timesteps]), log.episode_index) > 3
    return staying_log_ratios(log, horizon, risks if informative else None)
