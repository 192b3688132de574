"""Policies that read a DataFrame of the log's columns: functions that ask for one, and scikit-learn's estimators."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require
from lit_ope.core.in_graph import with_blanks
from lit_ope.core.names import indices_of, label, listed
from lit_ope.core.policy import Decision, History, MarkovPolicy, Policy
from lit_ope.core.schema import BY_POSITION
from lit_ope.core.spaces import Spaces
from lit_ope.policies.frames import FrameRule


class TablePolicy(Policy):
    """A function of a DataFrame with the `columns`, or with all of the log's."""

    markov = takes_frame = True

    def __init__(self, decide: Callable[[Any], Any], columns: Sequence[str] | None = None) -> None:
        self.decide, self.columns = decide, None if columns is None else list(columns)

    def __call__(self, history: History) -> Decision:
        raise InputError("it asks for named columns, which only `evaluate` and `predict` on a table can give it.")

    def actions_as(self, log: Spaces) -> str | None:
        """Whether the numbers that it returns are `labels` or `indices`, if that is known."""
        return None

    def for_log(self, spaces: Spaces, log: Episodes | None) -> Policy:
        return FrameRule(self.decide, self.columns, spaces.schema, log)


def on_columns(*columns: str) -> Callable[[Callable[[Any], Any]], TablePolicy]:
    """Decorate a function that takes a DataFrame of these columns, or of all if none is named."""
    return lambda decide: TablePolicy(decide, columns or None)


def asks_for_frame(decide: Callable[..., Any]) -> bool:
    """Whether its first argument is annotated as a DataFrame."""
    with suppress(TypeError, ValueError, StopIteration):  # a built-in has no signature
        annotation = next(iter(inspect.signature(decide).parameters.values())).annotation
        return str(getattr(annotation, "__name__", annotation)).endswith("DataFrame")
    return False


class EstimatorPolicy(TablePolicy):
    """A fitted scikit-learn estimator or pipeline, through its `predict` or `predict_proba`."""

    def __init__(self, estimator: Any, method: str) -> None:
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        require(
            hasattr(estimator, method), f"a {type(estimator).__name__} has no `{method}`, so it chooses no actions."
        )
        try:
            check_is_fitted(estimator)
        except NotFittedError as error:
            raise InputError(f"this {type(estimator).__name__} has not been fitted.") from error
        self.estimator, self.method = estimator, method
        self.classes = [label(value) for value in getattr(estimator, "classes_", ())]
        super().__init__(getattr(estimator, method), getattr(estimator, "feature_names_in_", None))
        self.takes_frame = self.columns is not None

    def __call__(self, history: History) -> Decision:
        decision = self.for_log(Spaces(history.observations.shape[-1]), None)(history)
        return decision if isinstance(decision, torch.distributions.Distribution) else torch.as_tensor(decision)

    def actions_as(self, log: Spaces) -> str | None:
        """Classes are the log's own labels. If it was fitted on codes of them, those must be in the log's order."""
        if not (self.classes and log.action_names) or set(self.classes) <= set(log.action_names):
            return "labels" if self.classes else None
        if not all(name.isdecimal() for name in self.classes) or log.action_ids:
            return "labels"
        if all(name.lstrip("-").isdecimal() for name in log.action_names):
            return None if self.method == "predict" else "labels"
        require(
            sorted(log.action_names) == list(log.action_names),
            f"its classes are numbers, and the log's actions {listed(log.action_names)} sort in more than one way. "
            "Fit it on the names, or pass --actions_as indices if its classes follow that order.",
        )
        return "indices"

    def for_log(self, spaces: Spaces, log: Episodes | None) -> Policy:
        schema, decide = spaces.schema, partial(self._decision, spaces)
        if self.columns is None or not schema.features or schema.column_of("pair"):
            proper = schema.without_eligible()
            size = len(proper.names) if proper.features else spaces.observation_dim
            return MarkovPolicy(partial(self._by_position, replace(spaces, observation_dim=size, schema=proper)))
        offered = list(dict.fromkeys([*schema.raw_names, *(feature.column for feature in schema.features)]))
        require(
            any(index is not None for index in indices_of(self.columns, offered)),
            f"it was fitted on {listed(self.columns)}, and the log's observations are {listed(offered)}. Give them "
            f"the same names. {BY_POSITION}",
        )
        places = indices_of(self.columns, schema.raw_names)
        pairs = zip(self.columns, places, strict=True)
        fills = {name: schema.fills[place] for name, place in pairs if place is not None and schema.fills}

        def with_fills(frame: Any) -> Any:
            try:
                return decide(frame)
            except ValueError:  # an estimator that refuses NaN gets the filled values
                return decide(frame.fillna(fills))

        return FrameRule(with_fills, self.columns, schema, log)

    def _by_position(self, spaces: Spaces, observations: Tensor) -> Any:
        import pandas as pd

        def decide(rows: Tensor) -> Any:
            given = rows.numpy() if self.columns is None else pd.DataFrame(rows.numpy(), columns=self.columns)
            return self._decision(spaces, given)

        if getattr(self.estimator, "n_features_in_", None) == spaces.observation_dim:
            return decide(observations)
        try:
            return decide(with_blanks(observations, spaces))
        except ValueError:
            return decide(observations[:, : spaces.raw_dim])

    def _decision(self, spaces: Spaces, rows: Any) -> Any:
        import pandas as pd

        found = self.decide(rows)
        if self.method == "predict":
            return found
        are_indices = self.classes == list(map(str, range(len(self.classes))))
        if are_indices and not set(self.classes) & set(spaces.action_names):
            unused = max((spaces.action_count or 0) - len(self.classes), 0)
            probabilities = torch.nn.functional.pad(torch.tensor(found, dtype=torch.float32), (0, unused))
            return torch.distributions.Categorical(probabilities)
        return pd.DataFrame(found, columns=self.estimator.classes_)
