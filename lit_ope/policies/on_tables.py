"""Policies that read a DataFrame of the log's columns: functions that ask for one, and scikit-learn's estimators."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.blanks import with_blanks
from lit_ope.core.errors import InputError, require
from lit_ope.core.names import indices_of, label, listed
from lit_ope.core.policy import Decision, History, MarkovPolicy, Policy
from lit_ope.core.spaces import Spaces

if TYPE_CHECKING:
    import pandas


class TablePolicy(Policy):
    """A function of a DataFrame with the `columns`, or with all of the log's. Text stays text, and a blank is NaN."""

    markov = True

    def __init__(self, decide: Callable[[Any], Any], columns: Sequence[str] | None = None) -> None:
        self.decide, self.columns = decide, None if columns is None else list(columns)

    def __call__(self, history: History) -> Decision:
        raise InputError("it asks for named columns, which only `evaluate` on a table can give it.")

    def actions_as(self, log: Spaces) -> str | None:
        """Whether the numbers that it returns are `labels` or `indices`, if that is known."""
        return None

    def for_log(self, log: Spaces) -> Policy:
        read = frame_reader(log, self.columns)
        return MarkovPolicy(lambda observations: self.decide(read(observations)))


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

    def __call__(self, history: History) -> Decision:
        decision = self.for_log(Spaces(history.observations.shape[-1]))(history)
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

    def for_log(self, log: Spaces) -> Policy:
        import pandas as pd

        read, fill = self._reader(log), np.array(log.fills or 0, np.float32)
        keeps_blanks = True
        if log.gap_columns:  # an estimator that refuses NaN gets the filled values
            try:
                self.decide(read(torch.tensor([[*fill, *[1.0] * len(log.gap_columns)]])))
            except ValueError:
                keeps_blanks = False

        def decide(observations: Tensor) -> Any:
            found = self.decide(read(observations if keeps_blanks else observations[:, : log.raw_dim]))
            if self.method == "predict":
                return found
            if self.classes == list(map(str, range(len(self.classes)))) and not set(self.classes) & set(
                log.action_names
            ):
                probabilities = torch.tensor(found, dtype=torch.float32)
                unused = max((log.action_count or 0) - len(self.classes), 0)
                return torch.distributions.Categorical(torch.nn.functional.pad(probabilities, (0, unused)))
            return pd.DataFrame(found, columns=self.estimator.classes_)

        return MarkovPolicy(decide)

    def _reader(self, log: Spaces) -> Callable[[Tensor], Any]:
        import pandas as pd

        if self.columns is None:
            flagged = getattr(self.estimator, "n_features_in_", None) == log.observation_dim
            return lambda observations: (observations if flagged else with_blanks(observations, log)).numpy()
        if len(self.columns) == log.raw_dim and not any(
            place is not None for place in indices_of(self.columns, _offered(log))
        ):
            return lambda observations: pd.DataFrame(with_blanks(observations, log).numpy(), columns=self.columns)
        return frame_reader(log, self.columns)


def _offered(log: Spaces) -> list[str]:
    """A column for each raw feature, and then one for each set of one-hot features."""
    names = log.observation_names[: log.raw_dim]
    return [*names, *dict.fromkeys(name.partition("=")[0] for name in names if "=" in name)]


def frame_reader(log: Spaces, columns: Sequence[str] | None) -> Callable[[Tensor], "pandas.DataFrame"]:
    import pandas as pd

    require(bool(log.observation_names), "it asks for named columns, and the log has no names. Give a table.")
    offered = _offered(log)
    names = offered[: log.raw_dim]
    columns = list(dict.fromkeys(name.partition("=")[0] for name in names)) if columns is None else columns
    found = indices_of(columns, offered)
    if missing := [column for column, place in zip(columns, found, strict=True) if place is None]:
        raise InputError(
            f"it reads {listed(missing)}, which is not among the observations. Add it with --columns obs=."
        )
    words = {name: np.array([no, yes, np.nan], object) for name, no, yes in log.flag_words}

    def values(raw: np.ndarray, place: int) -> Any:
        if offered[place] in words:
            return words[offered[place]][np.nan_to_num(raw[:, place].round().clip(0, 1), nan=2).astype(int)]
        if place < len(names):
            return raw[:, place].astype(float)
        own = [index for index, name in enumerate(names) if name.startswith(f"{offered[place]}=")]
        categories: Any = np.array([*(names[index].partition("=")[2] for index in own), np.nan], object)
        with suppress(ValueError):
            categories = pd.to_numeric(categories)
        return categories[np.where(raw[:, own].max(axis=1) > 0.5, raw[:, own].argmax(axis=1), -1)]

    def read(observations: Tensor) -> pd.DataFrame:
        raw = with_blanks(observations, log).numpy()
        return pd.DataFrame({name: values(raw, place or 0) for name, place in zip(columns, found, strict=True)})

    return read
