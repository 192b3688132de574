"""A policy's input as a DataFrame of the file's own values, and its answers for a whole table."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor
from torch.distributions import Distribution

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require
from lit_ope.core.policy import History, Policy
from lit_ope.core.schema import Schema

if TYPE_CHECKING:
    import pandas

DEPENDS_ON_OTHERS = (
    "its answer for a row depends on the other rows, as with a quantile, a mean or a rank. Over several steps those "
    "rows would change with the policy itself. Compute that figure once, and write it into the rule."
)


class FrameRule(Policy):
    """A function of a DataFrame with the `columns`, or with all of the `schema`'s.

    At a step of the `log` it sees the file's cells. At a simulated one it sees the nearest values of their kind.
    A table of single decisions is given to it whole, so that a rule such as "the top fifth" means what it says.
    """

    markov = True

    def __init__(
        self, decide: Callable[[Any], Any], columns: Sequence[str] | None, schema: Schema, log: Episodes | None
    ) -> None:
        require(bool(schema.features), "it asks for named columns, and the log has no names. Give a table.")
        self.decide, self.columns, self.schema, self.log = decide, columns, schema, log
        self._decoded(np.zeros((1, len(schema.names)), np.float32))  # a column that the log lacks is refused at once

    def __call__(self, history: History) -> Any:
        if history.rows is None or self.log is None or self.log.table is None:
            return self._answer(self._decoded(history.observations[:, -1].numpy()))
        rows = history.rows.numpy()
        if (answers := self._answers) is None:
            return self._answer(self._whole.iloc[rows].reset_index(drop=True))
        return getattr(answers, "iloc", answers)[rows]

    def _decoded(self, observations: np.ndarray) -> "pandas.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.schema.columns(self.schema.decode(observations), self.columns))

    @cached_property
    def _whole(self) -> "pandas.DataFrame":
        import pandas as pd

        from lit_ope.sources.tables.features import columns_for, numbers_of

        assert self.log is not None
        pairs = zip(self.schema.features, columns_for(self.schema, self.log.table), strict=True)
        numbers = {feature: numbers_of(column, feature, self.schema) for feature, column in pairs}
        return pd.DataFrame(self.schema.columns(numbers, self.columns))

    @cached_property
    def _answers(self) -> Any:
        """For every row of the file, if each is an episode."""
        assert self.log is not None
        if self.log.steps == len(self.log):
            answers = self._answer(self._whole)
            if not isinstance(answers, Distribution) and np.shape(answers)[:1] == (len(self._whole),):
                return answers
        sample = self._whole.iloc[some_rows(len(self._whole), BUDGET.batch)].reset_index(drop=True)
        require(self._is_by_row(sample), DEPENDS_ON_OTHERS)
        return None

    def _answer(self, frame: "pandas.DataFrame") -> Any:
        answer = self.decide(frame.copy())
        if hasattr(answer, "iloc") and len(answer) == len(frame) and answer.index.sort_values().equals(frame.index):
            return answer.sort_index()  # the rule may have sorted its rows
        return answer if isinstance(answer, Distribution | Tensor) or hasattr(answer, "iloc") else np.asarray(answer)

    def _is_by_row(self, frame: "pandas.DataFrame") -> bool:
        """Whether parts of the frame get the answers that they get within it. A random rule cannot be told."""

        def answers(rows: np.ndarray) -> np.ndarray:
            answer = self._answer(frame.iloc[rows].reset_index(drop=True))
            if isinstance(answer, Distribution):
                answer = getattr(answer, "probs", getattr(answer, "loc", np.zeros(len(rows))))
            return np.asarray(answer.detach() if isinstance(answer, Tensor) else answer)

        def agree(first: np.ndarray, second: np.ndarray) -> bool:
            if first.shape != second.shape:  # such as probabilities of only those actions that the part calls for
                return True
            if first.dtype.kind == second.dtype.kind == "f":
                return np.allclose(first, second, rtol=1e-3, atol=1e-5, equal_nan=True)
            return np.array_equal(first, second)

        everything = np.arange(len(frame))
        whole = answers(everything)
        if whole.shape[:1] != (len(frame),) or not agree(whole, answers(everything)):
            return True
        orders = [np.argsort(column.to_numpy()) for _, column in frame.select_dtypes("number").iloc[:, :16].items()]
        parts = [order[: len(frame) // 3 + 1] for order in (*orders, everything[::-1])]
        return all(agree(whole[rows], answers(rows)) for rows in parts)
