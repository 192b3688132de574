"""What can make every estimate wrong: actions that the logger never tried, and a candidate fitted to this log."""

from typing import TYPE_CHECKING

import numpy as np

from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.fitted.history import tested_episodes
from lit_ope.functional.residual_checks import z_score

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels

TESTED_STEPS = 30_000
SURE = 4.5  # standard errors
SIMPLE_LEAVES = 8


def figures(models: "FittedModels", candidate: Candidate) -> dict[str, float]:
    """Those of the measures below that apply. Over many continuous decisions, `Coverage` takes their place."""
    study, log, found = models.study, models.study.episodes, {}
    if study.on_policy or log.actions is None or not (study.spaces.discrete or study.one_step):
        return {}
    share = unsupported_mass(models, candidate)
    if study.spaces.discrete and candidate.traits.acts:
        found["never_logged_share"] = unlogged_mass(candidate)
    # Given no observations, any candidate that suits its action to the case would seem to foresee the reward.
    if log.observation_dim and (study.spaces.discrete or candidate.traits.acts):
        found["foresight"] = foresight(models, candidate)
    return {"unsupported_share": share, **found}


def unlogged_mass(candidate: Candidate) -> float:
    """The share of its steps on a discrete action that is nowhere in the log, beyond what bad luck explains."""
    log = candidate.study.episodes
    counts = np.bincount(log.action_rows)
    share = float(np.mean(~np.isin(candidate.actions, np.flatnonzero(counts))))
    if not share or log.log_probs is None:
        return share
    # Among thousands of actions some go unlogged by chance. Those that were logged once measure that (Good and Turing).
    once = counts[log.action_rows] == 1
    return max(share - 2 * np.exp(candidate.log_probs - log.log_probs)[once].sum() / log.steps, 0.0)


def unsupported_mass(models: "FittedModels", candidate: Candidate) -> float:
    """The share of its steps on actions that the logger could not take in that state (a lack of positivity).

    In any region of states the ratios average 1, less the candidate's mass on such actions. A tree grown on half
    of the steps proposes the regions, and the other half measures them.
    """
    log, seed = models.study.episodes, models.study.seed
    rows = np.random.default_rng(seed).permutation(log.steps)[:TESTED_STEPS]
    ratios = np.exp(models.weighting.log_ratios(candidate)[rows].clip(max=30))
    inputs, certain = np.column_stack([log.features[rows], log.timesteps[rows]]), 0.0
    if log.log_probs is not None and log.action_count is not None:  # a propensity of 1 leaves no room for doubt
        certain = float(np.mean((log.log_probs[rows] > -1e-9) * (1 - ratios).clip(min=0)))
    elif models.weighting.is_fitted(candidate):
        inputs = models.logging_policy.inputs[rows]
        if (chances := models.logging_policy.chances) is not None and candidate.traits.acts:
            inputs = np.column_stack([inputs, chances[rows, candidate.actions[rows].clip(max=chances.shape[1] - 1)]])
    if len(rows) < 100 or not np.ptp(ratios):
        return certain
    from sklearn.tree import DecisionTreeRegressor

    predicted = np.empty(len(rows))
    for half in (0, 1):
        tree = DecisionTreeRegressor(max_leaf_nodes=12, min_samples_leaf=10, random_state=seed)
        predicted[1 - half :: 2] = tree.fit(inputs[half::2], ratios[half::2].clip(max=20)).predict(
            inputs[1 - half :: 2]
        )
    ordered, sizes = ratios[np.argsort(predicted, kind="stable")], np.arange(1, len(rows) + 1)
    missing = np.cumsum(1 - ordered)
    variances = np.maximum(np.cumsum((1 - ordered) ** 2), sizes * np.mean((1 - ratios) ** 2))
    scores = (missing - 0.1 * sizes) / np.sqrt(variances)  # a fitted logger may be off by a tenth anywhere
    return max(certain, float(missing[scores.argmax()] / len(rows)) * bool(scores.max() > SURE))


def foresight(models: "FittedModels", candidate: Candidate) -> float:
    """In standard errors: how well the candidate's fine detail foresees the luck of single logged steps.

    The detail is what a small tree cannot copy, and the luck is what a cross-fitted model of the reward leaves over. A
    policy from elsewhere knows neither. One that was fitted to these steps favours the actions that were lucky.
    """
    log, seed = models.study.episodes, models.study.seed
    tested = log.rows(tested_episodes(log, seed)) if models.simulates else np.arange(log.steps)
    picked = np.random.default_rng(seed).permutation(np.flatnonzero(candidate.judges[log.episode_index[tested]]))
    rows = tested[picked := picked[:TESTED_STEPS]]
    inputs, actions = np.column_stack([log.features[rows], log.timesteps[rows]]), log.action_rows[rows]

    from sklearn.tree import DecisionTreeRegressor

    def detail(values: np.ndarray, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        tree = DecisionTreeRegressor(max_leaf_nodes=SIMPLE_LEAVES, random_state=seed).fit(inputs[among], values)
        return values - tree.predict(inputs[among]).reshape(values.shape)

    if log.action_count is None:
        favour = (detail(candidate.actions[rows]) * models.logging_policy.residuals[rows]).sum(axis=1)
    else:
        favour, chances = np.zeros(len(rows)), np.exp(candidate.log_probs[rows])
        for action in np.flatnonzero(np.bincount(actions) >= 30):
            favour[actions == action] = detail(chances[actions == action], actions == action)
    if np.abs(favour).max() < 1e-6:
        return 0.0
    if models.simulates:
        luck = models.simulators.small.residuals.errors[picked, 0]
    else:
        luck = models.outcomes.residuals[rows] / models.outcomes.fit.scale
    # Where rewards have next to no noise, a model's slight misfit is all that there is to foresee.
    material = favour @ luck > 0.02 * np.abs(favour).sum()
    return z_score(favour * luck, log.units[log.episode_index[rows]]) * bool(material)
