"""Predictions for each row from models that never saw it (cross-fitting), so that no model explains its own noise."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

FOLDS = 5
TRAINING_ROWS = 30_000
MAX_BOOSTED_CLASSES = 8  # boosting grows a tree for each class
MAX_PRODUCTS = 400
BLEND_PARTS = 20


class CrossFit:
    """A blend of a constant, a linear model, boosted trees and a network, in the shares that do best on held-out rows.

    Args:
        inputs: [N, F].
        targets: [N], numbers, or indices below `classes`.
        folds: [N], below `FOLDS`.
        crossed: the linear model also gets the products of the last `crossed` inputs with the others.

    Attributes:
        held_out: [N], or probabilities [N, classes]: each row's prediction from outside its fold.
    """

    def __init__(
        self,
        inputs: np.ndarray,
        targets: np.ndarray,
        folds: np.ndarray,
        classes: int = 0,
        crossed: int = 0,
        seed: int = 0,
    ) -> None:
        from sklearn.base import clone  # on first use, since `fit` often needs none of scikit-learn

        self.classes, self.folds = classes, folds
        self.centre, self.scale = (0.0, 1.0) if classes else (float(targets.mean()), float(targets.std()) or 1.0)
        scaled, order = (targets - self.centre) / self.scale, np.random.default_rng(seed).permutation(len(targets))

        def fit(model: Any, fold: int) -> Any:
            rows = order[folds[order] != fold][:TRAINING_ROWS]
            rows = rows if len(rows) else order
            plain = len(rows) < 50 or not inputs.shape[1] or not np.ptp(scaled[rows])
            return clone(contenders[0] if plain else model).fit(inputs[rows], scaled[rows].astype(targets.dtype))

        with _quietly():
            contenders, first = _contenders(inputs.shape[1], classes, crossed, seed), folds == folds[0]
            # The first fold is a heat: a model that adds nothing there is not fitted again.
            heat = [fit(model, folds[0]) for model in contenders]
            shares = self._blend([self._predict(model, inputs[first]) for model in heat], scaled[first])
            self.models = [
                {fold: tried if fold == folds[0] else fit(model, fold) for fold in np.unique(folds)}
                for index, (model, tried) in enumerate(zip(contenders, heat, strict=True))
                if index < 2 or shares[index] > 0.1
            ]
            each = self._each(inputs, folds)
        self.shares = self._blend(each, scaled)
        self.held_out = self._mixed(each)

    def predict(self, inputs: np.ndarray, folds: np.ndarray | None = None) -> np.ndarray:
        """For other `inputs` of the same rows, or of rows in these `folds`."""
        with _quietly():
            return self._mixed(self._each(inputs, self.folds if folds is None else folds))

    def _mixed(self, each: list[np.ndarray]) -> np.ndarray:
        return self.centre + self.scale * np.tensordot(self.shares, each, axes=1)

    def _each(self, inputs: np.ndarray, folds: np.ndarray) -> list[np.ndarray]:
        each = [np.zeros((len(inputs), self.classes) if self.classes else len(inputs)) for _ in self.models]
        for fold in np.unique(folds):
            for found, models in zip(each, self.models, strict=True):
                found[folds == fold] = self._predict(models[fold], inputs[folds == fold])
        return each

    def _predict(self, model: Any, inputs: np.ndarray) -> np.ndarray:
        if not self.classes:
            return model.predict(inputs)
        chances = np.zeros((len(inputs), self.classes))
        chances[:, model.classes_] = model.predict_proba(inputs)[:, : len(model.classes_)]
        return chances

    def _blend(self, each: list[np.ndarray], targets: np.ndarray) -> np.ndarray:
        """Shares that sum to 1, built up greedily, one part at a time (Caruana et al. 2004)."""
        own = np.array([found[np.arange(len(found)), targets.astype(int)] if self.classes else found for found in each])
        parts = np.zeros(len(own))
        for count in range(1, BLEND_PARTS + 1):
            trials = (parts @ own + own) / count
            losses = -np.log(trials + 1e-6) if self.classes else np.square(trials - targets)
            parts[losses.mean(axis=1).argmin()] += 1
        return parts / BLEND_PARTS


def _contenders(size: int, classes: int, crossed: int, seed: int) -> list[Any]:
    from sklearn.dummy import DummyClassifier, DummyRegressor
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.linear_model import LogisticRegression, RidgeCV
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    trees: dict[str, Any] = {"max_iter": 300, "max_leaf_nodes": 12, "early_stopping": True, "n_iter_no_change": 8}
    network = {"hidden_layer_sizes": (32, 32), "learning_rate_init": 5e-3, "max_iter": 15, "alpha": 0.05}
    if classes:
        neural = make_pipeline(StandardScaler(), MLPClassifier(random_state=seed, **network))
        linear = make_pipeline(StandardScaler(), LogisticRegression(C=0.3, max_iter=40))
        # Early stopping would split by class, which fails for a class that is logged once.
        boosted = HistGradientBoostingClassifier(
            max_iter=60, max_leaf_nodes=8, l2_regularization=1, early_stopping=False
        )
        return [
            DummyClassifier(),
            linear,
            neural,
            *[boosted.set_params(random_state=seed)] * (classes <= MAX_BOOSTED_CLASSES),
        ]

    def products(inputs: np.ndarray) -> np.ndarray:
        both = inputs[:, : size - crossed, None] * inputs[:, None, size - crossed :]
        return np.column_stack([inputs, both.reshape(len(inputs), -1)])

    expand = FunctionTransformer(products if crossed * (size - crossed) <= MAX_PRODUCTS else None)
    linear = make_pipeline(StandardScaler(), expand, RidgeCV(np.logspace(-2, 5, 8)))
    neural = make_pipeline(StandardScaler(), MLPRegressor(random_state=seed, **network))
    return [DummyRegressor(), linear, neural, HistGradientBoostingRegressor(random_state=seed, **trees)]


@cache
def _thread_pools() -> ThreadpoolController:
    import_module("sklearn.ensemble")  # the controller knows only the libraries that are loaded by now
    return ThreadpoolController()


@contextmanager
def _quietly() -> Iterator[None]:
    """Small fits are fastest on one thread. They stop early on purpose, which scikit-learn warns about."""
    with _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):
        yield
