"""What a candidate does differently from the log, on the logged steps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.names import action_labels
from lit_ope.core.policy import action_log_prob, chosen_actions, over_log
from lit_ope.core.seeding import seeded
from lit_ope.core.spaces import IS_BLANK, Spaces
from lit_ope.evaluation.candidate import Candidate
from lit_ope.functional.intervals import by_unit, t_interval
from lit_ope.functional.residual_checks import z_score

COMPARED_STEPS, TREE_STEPS = 20_000, 4000
CLOSE = 0.1  # of the logged range: a continuous action this near, in every dimension, counts as the same
SHOWN_ACTIONS, RULES = 12, 3
RATIO_EDGES = (1e-12, 0.2, 0.5, 2, 5, 20)
NEVER_LOGGED = "(never logged)"


def differences(candidate: Candidate) -> dict[str, Any]:
    """The `agreement`, `actions`, `rules` and `overlap` of results.json."""
    study, whole = candidate.study, candidate.study.episodes
    found: dict[str, Any] = {"agreement": None, "agreement_interval": [None, None], "actions": [], "rules": []}
    ratios = candidate.kept("log_ratios")
    counts = (
        None
        if ratios is None
        else np.bincount(np.searchsorted(np.log(RATIO_EDGES), ratios), minlength=len(RATIO_EDGES) + 1)
    )
    found["overlap"] = None if counts is None else (counts / counts.sum()).tolist()
    if whole.actions is None or not (candidate.traits.acts or study.spaces.discrete):
        return found
    chosen = whole.sample(COMPARED_STEPS, study.seed)
    log, proposed = whole.select(chosen), None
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
    agrees = agrees.astype(float)
    interval = np.clip(t_interval(by_unit(agrees, log.units[log.episode_index])), 0, 1).tolist()
    found |= {"agreement": float(agrees.mean()), "agreement_interval": interval}
    if proposed is not None:
        found |= {
            "actions": _actions(candidate, log.action_rows, proposed),
            "rules": _rules(candidate, log, proposed),
        }
    return found


def _actions(candidate: Candidate, logged: np.ndarray, proposed: np.ndarray) -> list[dict[str, Any]]:
    """The shares of the commonest discrete actions, or the mean of each continuous dimension."""
    if not (spaces := candidate.study.spaces).discrete:
        names = ["mean action"] if logged.shape[1] == 1 else [f"mean of action {i}" for i in range(logged.shape[1])]
        theirs, ours = logged.mean(axis=0), proposed.mean(axis=0)
        shown = np.arange(len(names))[:SHOWN_ACTIONS]
    else:
        names = [*action_labels(spaces), NEVER_LOGGED]
        theirs, ours = (
            np.bincount(x.clip(max=len(names) - 1), minlength=len(names)) / len(x) for x in (logged, proposed)
        )
        shown = np.sort(
            np.argsort(-np.maximum(theirs, ours), kind="stable")[: min(SHOWN_ACTIONS, np.count_nonzero(theirs + ours))]
        )
    return [{"action": names[i], "logged": float(theirs[i]), "proposed": float(ours[i])} for i in shown]


def _gaps(spaces: Spaces, logged: np.ndarray, proposed: np.ndarray) -> np.ndarray:
    """[N, K]: the proposed action less the logged one, as indicators of the commonest or in shares of the range."""
    if not spaces.discrete:
        return (proposed - logged) / np.subtract(spaces.high, spaces.low)
    common = np.argsort(-np.bincount(np.r_[logged, proposed]))[:SHOWN_ACTIONS]
    return (proposed[:, None] == common) * 1.0 - (logged[:, None] == common)


def _rules(candidate: Candidate, log: Episodes, proposed: np.ndarray) -> list[dict[str, Any]]:
    """The leaves of a small tree in which the two differ most. Some of the steps grow it, and the others check it."""
    spaces, units = candidate.study.spaces, log.units[log.episode_index]
    gaps = _gaps(spaces, log.action_rows, proposed)
    if not log.observation_dim or log.steps < 100:
        return []
    from sklearn.tree import DecisionTreeRegressor

    grown, checked = np.split(np.random.default_rng(0).permutation(log.steps), [min(log.steps // 2, TREE_STEPS)])
    tree = DecisionTreeRegressor(max_depth=2, min_samples_leaf=0.01, random_state=0)
    nodes = tree.fit(log.features[grown], gaps[grown]).tree_
    names = log.observation_names or [f"obs_{index}" for index in range(log.observation_dim)]

    def leaves(node: int, rows: np.ndarray, conditions: list[str]) -> Iterator[tuple[np.ndarray, list[str]]]:
        """A split counts only if its two sides differ on the steps that did not grow the tree."""
        if (column := nodes.feature[node]) >= 0 and 0 < (
            above := log.features[rows, column] > nodes.threshold[node]
        ).mean() < 1:
            contrasts = (above - above.mean()) * (gaps[rows] - gaps[rows].mean(axis=0)).T
            if max(abs(z_score(contrast, units[rows])) for contrast in contrasts) > 3.5:
                for child, side in ((nodes.children_left[node], False), (nodes.children_right[node], True)):
                    words = _condition(names[column], nodes.threshold[node], side)
                    yield from leaves(child, rows[above == side], [*conditions, words])
                return
        if conditions:
            yield rows, conditions

    def change(row: dict[str, Any]) -> float:
        return row["proposed"] - row["logged"] if spaces.discrete else abs(row["proposed"] - row["logged"])

    rules = []
    for rows, conditions in leaves(0, checked, []):
        action = max(_actions(candidate, log.action_rows[rows], proposed[rows]), key=change)
        rule = {"where": " and ".join(conditions), "share": len(rows) / len(checked), **action}
        rules.append((float(np.abs(gaps[rows].mean(axis=0)).sum()), rule))
    rules.sort(key=lambda pair: -pair[0])
    return [rule for size, rule in rules[:RULES] if size > rules[0][0] / 2]


def _condition(name: str, threshold: float, above: bool) -> str:
    column, is_category, category = name.partition("=")
    if is_category or name.endswith(IS_BLANK):
        return f"{column.removesuffix(IS_BLANK)} is {'' if above else 'not '}{category or 'blank'}"
    return f"{name} {'>' if above else '≤'} {threshold:.3g}"
