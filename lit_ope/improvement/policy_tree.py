"""A small tree that copies a lesson at the least loss, and its rules in words."""

from typing import Any

import numpy as np
import torch

from lit_ope.core.in_graph import open_actions
from lit_ope.core.spaces import Spaces
from lit_ope.improvement.improver import Lesson
from lit_ope.nets.choice_tree import LEAVES, ChoiceTree

CUTS = 48  # thresholds to try in a column
LEAF_COST = 0.005  # of the gain that is to be had: what a further rule must add


def fit_tree(lesson: Lesson, spaces: Spaces, seed: int) -> ChoiceTree:
    """Several trees are grown by CART, and each is refined a node at a time (Carreira-Perpinan and Tavallali 2018)."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    log = lesson.episodes
    cuts = [_cuts(column) for column in log.features.T]
    bins = np.column_stack([np.searchsorted(own, column) for own, column in zip(cuts, log.features.T, strict=True)])
    weights, settings = log.step_weights, {"max_leaf_nodes": LEAVES, "min_samples_leaf": 0.005, "random_state": seed}
    if spaces.discrete:
        fallback, values = _values(lesson, spaces)
        values, options = values * weights[:, None], np.arange(spaces.action_features)
        regrets = -np.diff(-np.sort(-values, axis=1)[:, :2], axis=1).sum(axis=1)
        grown = [
            DecisionTreeClassifier(**settings).fit(bins, values.argmax(axis=1), regrets + 1e-9 * regrets.max() + 1e-30),
            DecisionTreeRegressor(**settings).fit(bins, values - values.mean(axis=1, keepdims=True)),
        ]
    else:
        targets = lesson.targets / np.subtract(spaces.high, spaces.low)
        grown = [DecisionTreeRegressor(**settings).fit(bins, targets, weights)]
        means = grown[0].tree_.value[grown[0].tree_.children_left < 0, :, 0]
        values = -np.square(targets[:, None] - means).sum(axis=2) * weights[:, None]
        options = means * np.subtract(spaces.high, spaces.low)
    least = LEAF_COST * (values.max(axis=1).sum() - values.mean(axis=1).sum())
    roots = [_refined(_nodes(each.tree_, 0), bins, values, least) for each in grown]
    root = max(roots, key=lambda node: _value(node, bins, values).sum())

    tree = ChoiceTree(spaces)
    for index, (node, first) in enumerate(_numbered(root)):
        if "column" in node:
            tree.split(index, node["column"], float(cuts[node["column"]][node["cut"]]), first)
        elif spaces.discrete:
            tree.values[index] = torch.from_numpy(fallback + (options == node["option"]))
        else:
            tree.values[index] = torch.tensor([float(f"{amount:.4g}") for amount in options[node["option"]]])
    return tree


def _cuts(column: np.ndarray) -> np.ndarray:
    """Thresholds with few digits, so that the printed rules are the very policy."""
    quantiles = np.quantile(column, np.arange(1, CUTS) / CUTS, method="lower").astype(np.float64)
    spread = np.subtract(*np.quantile(column, [0.9, 0.1])) or np.ptp(column) or 1.0
    rounded = np.round(np.r_[column.min(), quantiles], 2 - int(np.floor(np.log10(spread))))
    return np.unique(rounded.astype(np.float32))


def _values(lesson: Lesson, spaces: Spaces) -> tuple[np.ndarray, np.ndarray]:
    """The rank [actions], below 1, by which a closed action is replaced, and the worth [N, actions] of naming each."""
    scores, is_known = lesson.targets, np.isfinite(lesson.targets)
    worst = scores.min(where=is_known, initial=np.inf)
    scores = np.where(is_known, scores, worst - 2 * (scores.max() - worst))  # the log has no evidence for those
    is_open = open_actions(torch.from_numpy(lesson.episodes.features), spaces)
    if is_open is None:
        return np.zeros(scores.shape[1]), scores
    means = np.sum(scores, axis=0, where=is_open.numpy()) / is_open.numpy().sum(axis=0).clip(min=1)
    fallback = np.argsort(np.argsort(means)) / len(means)
    instead = np.take_along_axis(scores, np.where(is_open, fallback, -1).argmax(axis=1)[:, None], axis=1)
    return fallback, np.where(is_open, scores, instead)


def _nodes(tree: Any, index: int) -> dict[str, Any]:
    if tree.children_left[index] < 0:
        return {"option": 0}
    sides = [_nodes(tree, int(children[index])) for children in (tree.children_left, tree.children_right)]
    return {"column": int(tree.feature[index]), "cut": int(tree.threshold[index]), "sides": sides}


def _value(node: dict[str, Any], bins: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[N]: what each row gets from this node on."""
    if "column" not in node:
        return values[:, node["option"]]
    below, above = (_value(side, bins, values) for side in node["sides"])
    return np.where(bins[:, node["column"]] > node["cut"], above, below)


def _refined(
    node: dict[str, Any], bins: np.ndarray, values: np.ndarray, least: float, rounds: int = 3
) -> dict[str, Any]:
    """With the best action in each leaf and the best split at each node, and without splits that add under `least`."""
    leaf = {"option": int(values.sum(axis=0).argmax())}
    if "column" not in node or not len(bins):
        return leaf
    for round_ in range(rounds + 1):
        above = bins[:, node["column"]] > node["cut"]
        pairs = zip(node["sides"], (~above, above), strict=True)
        node["sides"] = [_refined(side, bins[rows], values[rows], least, 1) for side, rows in pairs]
        if round_ < rounds:
            gaps = np.subtract(*(_value(side, bins, values) for side in node["sides"]))
            gains = np.array([np.cumsum(np.bincount(column, gaps, CUTS + 1)) for column in bins.T])
            is_split = np.array([np.arange(CUTS + 1) < column.max() for column in bins.T])
            if is_split.any():
                node["column"], node["cut"] = map(
                    int, np.unravel_index(np.where(is_split, gains, -np.inf).argmax(), gains.shape)
                )
    simpler = max([leaf, *node["sides"]], key=lambda each: _value(each, bins, values).sum())
    return node if _value(node, bins, values).sum() - _value(simpler, bins, values).sum() > least else simpler


def _numbered(root: dict[str, Any]) -> list[tuple[dict[str, Any], int]]:
    """The nodes level by level, each with the index of its first child."""
    nodes, firsts = [root], []
    for node in nodes:
        firsts.append(len(nodes))
        nodes += node.get("sides", [])
    return list(zip(nodes, firsts, strict=True))


def rules(tree: ChoiceTree, spaces: Spaces, observations: np.ndarray) -> list[dict[str, Any]]:
    """For each leaf: its conditions, its action, what replaces that where it is closed, and its share of rows."""
    schema, found = spaces.schema.or_numbered(spaces.observation_dim), []
    leaves = tree.leaves(torch.from_numpy(observations)).numpy()
    is_open = open_actions(torch.from_numpy(observations), spaces)
    always_open = [True] * spaces.action_features if is_open is None else is_open.all(dim=0).tolist()
    pending: list[tuple[int, dict[tuple[int, bool], float]]] = [(0, {})]
    while pending:
        node, bounds = pending.pop()
        if (first := int(tree.firsts[node])) != node:
            column, threshold = int(tree.columns[node]), float(tree.thresholds[node])
            for above, tighter in ((True, max), (False, min)):
                bound = tighter(threshold, bounds.get((column, above), threshold))
                pending.append((first + above, bounds | {(column, above): bound}))
            continue
        ordered = sorted(bounds.items(), key=lambda bound: (bound[0][0], not bound[0][1]))
        conditions = [schema.condition(column, threshold, above) for (column, above), threshold in ordered]
        if spaces.discrete:  # in the order of preference, down to one that was always open
            order = tree.values[node].argsort(descending=True).tolist()
            last = next((place for place, index in enumerate(order) if always_open[index]), len(order))
            action, *others = (spaces.action_labels[index] for index in order[: last + 1])
        else:
            action, others = ", ".join(f"{amount:.4g}" for amount in tree.values[node].tolist()), []
        share = float(np.mean(leaves == node))
        found.append({"where": conditions, "action": action, "otherwise": others, "share": share})
    return found


def blanks(tree: ChoiceTree, spaces: Spaces) -> dict[str, float]:
    """What a blank counts as, in the columns that the tree reads and that had blanks."""
    used = set(tree.columns[tree.firsts != torch.arange(len(tree.firsts))].tolist())
    return {spaces.schema.raw_names[gap]: spaces.schema.fills[gap] for gap in spaces.schema.gaps if gap in used}
