"""Features of states: drawn at random, and then put in the order of what they explain."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.core.split import column_digest

CURVED = 0.25  # the size of every feature that is not linear. A ridge penalty then weighs more on those
DRAWN = 300  # ridges, and at most as many products
TAME = 4.0  # standard deviations: beyond them a square stops growing, or a few outliers would decide its fit


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns that vary, sorted by their content, so that the file's order of columns changes nothing.

    Attributes:
        knots: for each column, some of its values and their normal scores.
    """

    order: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    knots: list[tuple[np.ndarray, np.ndarray]]

    @classmethod
    def fit(cls, states: np.ndarray) -> "Columns":
        varying = np.flatnonzero(np.ptp(states, axis=0))
        order = np.array(sorted(varying, key=lambda column: column_digest(states[:, column])), int)
        columns, levels, knots = states[:, order].astype(np.float64), np.linspace(0.005, 0.995, 34), []
        for column in columns.T:
            values, index = np.unique(np.quantile(column, levels), return_inverse=True)
            knots.append((values, np.bincount(index, ndtri(levels)) / np.bincount(index)))
        return cls(order, columns.mean(axis=0), columns.std(axis=0), knots)

    def factors(self, states: np.ndarray) -> np.ndarray:
        """[1 + 2 D, N]: a constant, the standardised columns, and those again for products."""
        scaled = ((states[:, self.order] - self.centre) / self.scale).T
        return np.vstack([np.ones(len(states)), scaled, CURVED**0.5 * scaled.clip(-TAME, TAME)])

    def scores(self, states: np.ndarray) -> np.ndarray:
        """[D, N]: the normal scores."""
        scores = [np.interp(states[:, column], *own) for column, own in zip(self.order, self.knots, strict=True)]
        return np.array(scores).reshape(len(self.order), len(states))


@dataclass(frozen=True, eq=False)
class StateBasis:
    """Products of two factors, among them the constant and the columns, and ridge functions of the normal scores.

    Attributes:
        products: [P, 2], indices of `Columns.factors`.
        directions, shifts: [R, D] and [R], of the ridges.
        hinges: [R], which ridges are absolute values. The others are tanh curves.
        order: [P + R], in which the products and then the ridges are given out. The constant is first.
        needed: how many of the first features are used by default: all that explain more than noise, and half at least.
    """

    columns: Columns
    products: np.ndarray
    directions: np.ndarray
    shifts: np.ndarray
    hinges: np.ndarray
    order: np.ndarray
    needed: int = 0

    @classmethod
    def fit(cls, states: np.ndarray, targets: np.ndarray, count: int, seed: int) -> "StateBasis":
        """At most `count` features of `states` [N, D] for predicting `targets` [N, K]. The first three matter most."""
        rows = some_rows(len(states), 4 * BUDGET.sampled)
        states, targets = states[rows], targets[rows]
        columns = Columns.fit(states)
        scores = columns.scores(states)
        importance = _importances(scores.T, targets[:, :3], seed)
        products, linear = _products(importance), len(importance) + 1
        directions, shifts, hinges = _ridges(scores, importance, np.random.default_rng(seed))
        order = np.r_[:linear, len(products) + np.arange(len(shifts)), linear : len(products)]
        drawn = cls(columns, products, directions, shifts, hinges, order)
        selected, needed = _selected(drawn(states), targets, linear, count)
        return replace(drawn._keeping(order[selected]), needed=max(needed, (len(selected) + 1) // 2))

    def first(self, count: int) -> "StateBasis":
        return self._keeping(self.order[:count])

    def linear(self) -> "StateBasis":
        """The constant and the columns alone."""
        return self._keeping(self.order[np.isin(self.order, np.flatnonzero(self.products[:, 1] == 0))])

    def _keeping(self, kept: np.ndarray) -> "StateBasis":
        products, ridges = np.sort(kept[kept < len(self.products)]), np.sort(kept[kept >= len(self.products)])
        ridges -= len(self.products)
        own = {name: getattr(self, name)[ridges] for name in ("directions", "shifts", "hinges")}
        return replace(self, products=self.products[products], order=np.argsort(np.argsort(kept)), **own)

    def __len__(self) -> int:
        return len(self.order)

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """[N, features]."""
        factors = self.columns.factors(states)
        ridges = (self.directions @ self.columns.scores(states) - self.shifts[:, None]).astype(np.float32)
        ridges = CURVED * np.where(self.hinges[:, None], np.abs(ridges), np.tanh(ridges))
        return np.concatenate([factors[self.products[:, 0]] * factors[self.products[:, 1]], ridges])[self.order].T


def _importances(columns: np.ndarray, targets: np.ndarray, seed: int) -> np.ndarray:
    """[D], summing to 1: each column's importance in a small forest, evened out so that none is left unused."""
    if columns.shape[1] < 2:
        return np.ones(columns.shape[1])
    from sklearn.ensemble import ExtraTreesRegressor

    rows = some_rows(len(columns), 2 * BUDGET.sampled)
    ranks = np.column_stack([np.searchsorted(np.sort(each), each) for each in targets[rows].T])  # tames heavy tails
    forest = ExtraTreesRegressor(8, max_leaf_nodes=32, min_samples_leaf=10, random_state=seed)
    found = np.sqrt(forest.fit(columns[rows], ranks / (ranks.std(axis=0) + 1e-12)).feature_importances_) + 0.02
    return found / found.sum()


def _products(importance: np.ndarray) -> np.ndarray:
    """The constant, the columns, and the pairs of columns, each kind with the most important first."""
    size = len(importance)
    linear = np.column_stack([np.r_[0, 1 + np.argsort(-importance, kind="stable")], np.zeros(size + 1, int)])
    pairs = np.column_stack(np.triu_indices(size))
    pairs = pairs[np.argsort(-importance[pairs].prod(axis=1), kind="stable")[:DRAWN]]
    return np.vstack([linear, 1 + size + pairs])


def _ridges(scores: np.ndarray, importance: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The `directions`, `shifts` and `hinges`. A ridge reads up to five columns, and bends near a logged state."""
    shape = (DRAWN if len(importance) else 0, len(importance))
    turns = np.argsort(np.argsort(rng.exponential(size=shape) / importance))
    used = turns < rng.integers(1, 6, (shape[0], 1))
    directions = rng.normal(size=shape) * used * np.sqrt(importance)
    hinges = rng.random(shape[0]) < 0.4
    sharpest = np.where(used.sum(axis=1) == 1, 20, 5)  # a step in a single column is common, as at a threshold
    sharpness = np.where(hinges, 1, 0.7 * sharpest ** rng.random(shape[0]))
    directions *= (sharpness / np.linalg.norm(directions, axis=1))[:, None]
    centres = scores.T[rng.integers(scores.shape[1], size=shape[0])]
    return directions, 0.7 * (centres * directions).sum(axis=1), hinges


def _selected(features: np.ndarray, targets: np.ndarray, linear: int, count: int) -> tuple[np.ndarray, int]:
    """At most `count` features by forward selection, and how many are `needed`. It is a pivoted Cholesky factorisation.

    The next feature is the one that explains most of what is left of the `targets`. Once none explains more than noise
    would, the rest of the first `linear` follow, and then others: a value function may bend where no target does.
    """
    targets = (targets - targets.mean(axis=0))[:, np.ptp(targets, axis=0) > 0]
    gram = features.T @ features / len(features)
    cross = features.T @ (targets / targets.std(axis=0)) / len(features)
    left, unexplained = gram.diagonal().copy(), np.ones(cross.shape[1])
    factor, chosen = np.zeros((count, len(gram))), list[int]()
    needed = 0
    while len(chosen) < count and (is_new := left > 1e-3 * CURVED**2).any():
        chi_squared = len(features) * cross**2 / np.outer(left.clip(min=1e-9), unexplained.clip(min=1e-9))
        gains = (chi_squared - 8).clip(min=0).sum(axis=1) * is_new
        gains[:linear] *= 1.5  # a column wins a near-tie with a curve that mimics it
        is_due = not chosen or not gains.any() or np.count_nonzero(is_new[:linear]) >= count - len(chosen)
        index = int(np.argmax(is_new if is_due else gains))
        if needed == len(chosen) and (index < linear or not is_due):
            needed += 1
        elif len(chosen) >= max(2 * needed, count // 2):
            break
        earlier, root = factor[: len(chosen)], np.sqrt(left[index])
        factor[len(chosen)] = new = (gram[index] - earlier[:, index] @ earlier) / root
        explained = cross[index] / root
        left -= new**2
        cross -= np.outer(new, explained)
        unexplained -= explained**2
        chosen.append(index)
    return np.array(chosen), needed
