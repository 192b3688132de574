"""What a candidate does differently from the log, on the logged steps."""

from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from lit_ope.core.episodes import Episodes
from lit_ope.core.names import action_labels
from lit_ope.core.policy import action_log_prob, chosen_actions, over_log
from lit_ope.core.seeding import seeded
from lit_ope.core.spaces import IS_BLANK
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
            "rules": _rules(candidate, log, proposed, agrees),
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


def _rules(candidate: Candidate, log: Episodes, proposed: np.ndarray, agrees: np.ndarray) -> list[dict[str, Any]]:
    """The leaves of a small tree in which the two differ most. Half of the steps grow it, and the others check it."""
    spaces = candidate.study.spaces
    if spaces.discrete:
        gaps = 1 - agrees
    else:
        gaps = (np.abs(proposed - log.action_rows) / np.subtract(spaces.high, spaces.low)).mean(axis=1)
    if not log.observation_dim or log.steps < 100 or np.ptp(gaps) < 1e-6:
        return []
    order = np.random.default_rng(0).permutation(log.steps)
    grown, checked = order[: min(log.steps // 2, TREE_STEPS)], order[min(log.steps // 2, TREE_STEPS) :]
    tree = DecisionTreeRegressor(max_depth=2, min_samples_leaf=0.01, random_state=0).fit(
        log.features[grown], gaps[grown]
    )
    names = log.observation_names or [f"obs_{index}" for index in range(log.observation_dim)]
    nodes, rules, passes = tree.tree_, [], tree.decision_path(log.features[checked]).toarray().astype(bool)

    def visit(node: int, conditions: list[str]) -> None:
        rows, left, right = checked[passes[:, node]], nodes.children_left[node], nodes.children_right[node]
        units = log.units[log.episode_index]
        # A split counts only if its two sides differ on the steps that did not grow the tree.
        sides = passes[passes[:, node], max(left, 0)]
        if (
            left >= 0
            and len(rows)
            and abs(z_score((sides - sides.mean()) * (gaps[rows] - gaps[rows].mean()), units[rows])) > 3
        ):
            for child, above in ((left, False), (right, True)):
                visit(child, [*conditions, _condition(names[nodes.feature[node]], nodes.threshold[node], above)])
        elif conditions and len(rows) and gaps[rows].mean() > gaps.mean():
            actions = _actions(candidate, log.action_rows[rows], proposed[rows])
            change = max(
                actions,
                key=lambda row: (
                    (row["proposed"] - row["logged"]) if spaces.discrete else abs(row["proposed"] - row["logged"])
                ),
            )
            rules.append(
                (gaps[rows].mean(), {"where": " and ".join(conditions), "share": len(rows) / len(checked), **change})
            )

    visit(0, [])
    return [rule for _, rule in sorted(rules, key=lambda pair: -pair[0])[:RULES]]


def _condition(name: str, threshold: float, above: bool) -> str:
    column, is_category, category = name.partition("=")
    if is_category or name.endswith(IS_BLANK):
        return f"{column.removesuffix(IS_BLANK)} is {'' if above else 'not '}{category or 'blank'}"
    return f"{name} {'>' if above else '≤'} {threshold:.3g}"
