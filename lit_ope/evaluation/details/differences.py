"""What a candidate does differently from the log, on the logged steps."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lit_ope.core.budget import BUDGET
from lit_ope.core.episodes import Episodes
from lit_ope.core.estimate import Estimate
from lit_ope.core.policy import action_log_prob, chosen_actions, over_log
from lit_ope.core.seeding import seeded
from lit_ope.core.spaces import Spaces
from lit_ope.evaluation.case import Case
from lit_ope.evaluation.ladder import Assessment
from lit_ope.functional.residual_checks import SURE, z_score

CLOSE = 0.1  # of the logged range: a continuous action this near, in every dimension, counts as the same
SHOWN_ACTIONS = 12
RATIO_EDGES = (1e-12, 0.2, 0.5, 2, 5, 20)
NEVER_LOGGED = "(never logged)"


def differences(case: Case, found: Assessment) -> dict[str, Any]:
    """The `agreement`, `actions`, `rules` and `overlap` of results.json."""
    candidate, study, whole = case.candidate, case.study, case.study.episodes
    record: dict[str, Any] = {"agreement": None, "agreement_interval": [None, None], "actions": [], "rules": []}
    record["overlap"] = None
    if found.overlap is not None:
        counts = np.bincount(np.searchsorted(RATIO_EDGES, case.ratios), minlength=len(RATIO_EDGES) + 1)
        record["overlap"] = (counts / counts.sum()).tolist()
    if whole.actions is None or not (candidate.traits.acts or study.spaces.discrete):
        return record
    chosen = whole.sample(5 * BUDGET.sampled, study.seed)
    log = whole.select(chosen)
    if not candidate.traits.acts:
        agrees = np.exp(candidate.log_probs[whole.rows(chosen)])
    else:
        with seeded(study.seed, 9):
            proposed = chosen_actions(candidate.policy, log)
            if study.spaces.discrete:
                agrees = over_log(candidate.policy, log, lambda *both: action_log_prob(*both).exp())
            else:
                near = np.abs(proposed - log.action_rows) <= CLOSE * np.subtract(study.spaces.high, study.spaces.low)
                agrees = near.all(axis=1)
        record |= {
            "actions": action_rows(log, np.arange(log.steps), proposed),
            "rules": _rules(study.spaces, log, proposed),
        }
    share = Estimate.from_scores(agrees.astype(float), log.units[log.episode_index], log.step_weights)
    return record | {"agreement": share.value, "agreement_interval": [max(share.lower, 0.0), min(share.upper, 1.0)]}


def action_rows(log: Episodes, rows: np.ndarray, proposed: np.ndarray) -> list[dict[str, Any]]:
    """On these `rows`: the shares of the commonest discrete actions, or the mean of each continuous dimension."""
    logged, proposed, weights = log.action_rows[rows], proposed[rows], log.step_weights[rows]
    if log.action_count is None:
        names = ["mean action"] if logged.shape[1] == 1 else [f"mean of action {i}" for i in range(logged.shape[1])]
        theirs, ours = weights @ logged, weights @ proposed
        shown = np.arange(len(names))[:SHOWN_ACTIONS]
    else:
        names = [*Spaces.of(log).action_labels, NEVER_LOGGED]
        theirs = np.bincount(logged, weights, len(names))
        ours = np.bincount(proposed.clip(max=len(names) - 1), weights, len(names))
        commonest = np.argsort(-np.maximum(theirs, ours), kind="stable")
        shown = np.sort(commonest[: min(SHOWN_ACTIONS, np.count_nonzero(theirs + ours))])
    theirs, ours = theirs / weights.sum(), ours / weights.sum()
    return [{"action": names[i], "logged": float(theirs[i]), "proposed": float(ours[i])} for i in shown]


def largest_change(rows: Sequence[Mapping[str, Any]], log: Episodes) -> Mapping[str, Any]:
    """Of `action_rows`: the discrete action that gains most, or the continuous dimension that moves most."""
    changes = np.array([row["proposed"] - row["logged"] for row in rows])
    return rows[int(np.argmax(changes if log.action_count else np.abs(changes)))]


def _rules(spaces: Spaces, log: Episodes, proposed: np.ndarray) -> list[dict[str, Any]]:
    """The leaves of a small tree in which the two differ most. Some of the steps grow it, and the others check it."""
    if not log.observation_dim or log.steps < 100:
        return []
    from sklearn.tree import DecisionTreeRegressor

    logged, units = log.action_rows, log.units[log.episode_index]
    if spaces.discrete:
        common = np.argsort(-np.bincount(np.r_[logged, proposed]))[:SHOWN_ACTIONS]
        gaps = (proposed[:, None] == common) * 1.0 - (logged[:, None] == common)
    else:
        gaps = (proposed - logged) / np.subtract(spaces.high, spaces.low)

    def is_real(rows: np.ndarray, above: np.ndarray) -> bool:
        contrasts = (above - above.mean()) * (gaps[rows] - gaps[rows].mean(axis=0)).T
        return max(abs(z_score(contrast, units[rows])) for contrast in contrasts) > SURE

    grown, checked = np.split(np.random.default_rng(0).permutation(log.steps), [min(log.steps // 2, BUDGET.sampled)])
    tree = DecisionTreeRegressor(max_depth=2, min_samples_leaf=0.01, random_state=0)
    rules = []
    for rows, where in leaves(tree.fit(log.features[grown], gaps[grown]), log, checked, is_real):
        action = largest_change(action_rows(log, rows, proposed), log)
        size = float(np.abs(gaps[rows].mean(axis=0)).sum())
        rules.append((size, {"where": where, "share": len(rows) / len(checked), **action}))
    rules.sort(key=lambda pair: -pair[0])
    return [rule for size, rule in rules[:3] if size > rules[0][0] / 2]


def leaves(
    tree: Any, log: Episodes, rows: np.ndarray, is_real: Callable[[np.ndarray, np.ndarray], bool] = lambda *_: True
) -> Iterator[tuple[np.ndarray, str]]:
    """Those of the `rows` that are in each leaf of a tree over the observations, and the leaf's conditions in words.

    A split counts only if `is_real` says so of its rows and their sides.
    """
    nodes, schema = tree.tree_, log.schema.or_numbered(log.observation_dim)
    pending: list[tuple[int, np.ndarray, dict[tuple[int, bool], str]]] = [(0, rows, {})]
    while pending:
        node, own, conditions = pending.pop(0)
        column, threshold = nodes.feature[node], nodes.threshold[node]
        above = log.features[own, max(column, 0)] > threshold
        if column >= 0 and 0 < above.mean() < 1 and is_real(own, above):
            for child, side in ((nodes.children_left[node], False), (nodes.children_right[node], True)):
                # A later bound on the same side of a column is the tighter one, and replaces the earlier.
                bound = {(column, side): schema.condition(column, _rounded(threshold, log.features[own, column]), side)}
                pending.append((child, own[above == side], conditions | bound))
        elif conditions:
            yield own, " and ".join(conditions.values())


def _rounded(threshold: float, values: np.ndarray) -> float:
    return round(threshold, 2 - int(np.floor(np.log10(np.ptp(values)))))
