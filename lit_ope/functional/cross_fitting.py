"""Cross-fitting of scikit-learn models: each row is predicted by a copy that never saw it."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from operator import itemgetter
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.core.errors import InputError
from lit_ope.core.ranks import shared_map

FOLDS = 4
MAX_BOOSTED_CLASSES = 8  # boosting grows a tree for each class


@dataclass(frozen=True, eq=False)
class CrossFit:
    """A blend of learners, each fitted once outside each fold.

    Attributes:
        models: for each learner, its copies by fold.
        shares: of the learners.
        classes: their number, or 0 for a regression.
    """

    models: list[dict[int, Any]]
    shares: np.ndarray
    classes: int

    @classmethod
    def fit(
        cls,
        learners: Sequence[Any],
        inputs: np.ndarray,
        targets: np.ndarray,
        folds: np.ndarray,
        classes: int = 0,
        weights: np.ndarray | None = None,
    ) -> "CrossFit":
        """`learners` go from simple to rich. A richer one is kept only if it clearly lowers the first fold's loss."""
        first = folds == folds.min()
        weights = np.ones(len(targets)) if weights is None else weights / weights.mean()
        fitted = partial(_fitted, inputs, targets, weights)
        with quietly():
            models = [{int(folds.min()): fitted(learners[0], ~first)}]
            kept, shares = [learners[0]], np.ones(1)
            best = _predict(models[0][folds.min()], inputs[first], classes)
            for learner in learners[1:]:
                model = fitted(learner, ~first)
                predicted = _predict(model, inputs[first], classes)
                if share := _useful_share(best, predicted, targets[first], weights[first]):
                    kept.append(learner)
                    models.append({int(folds.min()): model})
                    shares = np.append((1 - share) * shares, share)
                    best = (1 - share) * best + share * predicted
            jobs = [(place, int(fold)) for place in range(len(kept)) for fold in np.unique(folds[~first])]
            copies = shared_map(lambda job: fitted(kept[jobs[job][0]], folds != jobs[job][1]), len(jobs))
        for (place, fold), model in zip(jobs, copies, strict=True):
            models[place][fold] = model
        return cls(models, shares, classes)

    def __call__(self, inputs: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """[N], or probabilities [N, classes], for rows of these `folds`."""
        found = np.zeros((len(inputs), self.classes) if self.classes else len(inputs))
        with quietly():
            for fold in np.unique(folds):
                rows = folds == fold
                for share, copies in zip(self.shares, self.models, strict=True):
                    model = copies.get(fold, next(iter(copies.values())))  # no copy has seen a fold that had no rows
                    found[rows] += share * _predict(model, inputs[rows], self.classes)
        return found


def _fitted(inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, learner: Any, allowed: np.ndarray) -> Any:
    from sklearn.base import clone, is_classifier
    from sklearn.dummy import DummyClassifier, DummyRegressor

    rows = np.flatnonzero(allowed if allowed.any() else ~allowed)
    rows = rows[some_rows(len(rows), BUDGET.learned)]
    if not inputs.shape[1] or not np.ptp(targets[rows]):
        learner = DummyClassifier() if is_classifier(learner) else DummyRegressor()
    keyword = f"{learner.steps[-1][0]}__sample_weight" if hasattr(learner, "steps") else "sample_weight"
    try:
        return clone(learner).fit(inputs[rows], targets[rows], **{keyword: weights[rows]} if np.ptp(weights) else {})
    except Exception as error:  # it may be the user's own
        raise InputError(f"the learner {type(learner).__name__} could not be fitted: {error}") from error


def _predict(model: Any, inputs: np.ndarray, classes: int) -> np.ndarray:
    if not classes:
        return model.predict(inputs).reshape(len(inputs))
    probabilities = np.zeros((len(inputs), classes))
    probabilities[:, model.classes_] = model.predict_proba(inputs)[:, : len(model.classes_)]
    return probabilities


def _useful_share(simple: np.ndarray, rich: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The best share of the `rich` predictions, or 0 if that lowers the loss by less than two standard errors."""
    shares = np.linspace(0, 1, 11)[:, None]
    if simple.ndim == 1:
        losses = np.square(simple + shares * (rich - simple) - targets)
    else:
        simple, rich = (each[np.arange(len(targets)), targets] for each in (simple, rich))
        losses = -np.log(simple + shares * (rich - simple) + 1e-6)
    losses = losses * weights
    best = losses.mean(axis=1).argmin()
    gains = losses[0] - losses[best]
    clear = gains.mean() > max(2 * gains.std() / np.sqrt(len(gains)), 0.01 * losses[0].mean())
    return float(shares[best, 0]) if clear else 0.0


def residual_learners(seed: int) -> list[Any]:
    """For what a linear model leaves over: nothing, or boosted trees."""
    from sklearn.dummy import DummyRegressor
    from sklearn.ensemble import HistGradientBoostingRegressor

    trees = HistGradientBoostingRegressor(
        learning_rate=0.15, max_iter=200, max_leaf_nodes=12, early_stopping=True, n_iter_no_change=6, random_state=seed
    )
    return [DummyRegressor(strategy="constant", constant=0.0), trees]


def classifiers(classes: int, raw_columns: int, seed: int) -> list[Any]:
    """For inputs that are `raw_columns` for the trees, and then features of about unit size for the linear model."""
    from sklearn.dummy import DummyClassifier
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    linear = make_pipeline(
        FunctionTransformer(itemgetter(np.s_[:, raw_columns:])), LogisticRegression(C=0.5, max_iter=25, tol=1e-3)
    )
    # Early stopping would split by class, which fails for a class that is logged once.
    boosted = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=100 // classes,
        max_leaf_nodes=8,
        l2_regularization=1,
        early_stopping=False,
        random_state=seed,
    )
    trees = make_pipeline(FunctionTransformer(itemgetter(np.s_[:, :raw_columns])), boosted)
    if raw_columns and classes <= MAX_BOOSTED_CLASSES:
        return [DummyClassifier(), linear, trees]
    return [DummyClassifier(), linear]


@cache
def _thread_pools() -> ThreadpoolController:
    import_module("sklearn.ensemble")  # the controller knows only the libraries that are loaded by now
    return ThreadpoolController()


@contextmanager
def quietly() -> Iterator[None]:
    """Small fits are fastest on one thread. They stop early on purpose, which scikit-learn warns about."""
    with _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):
        yield
