"""A policy's discrete actions as the indices of a log. One that the log lacks gets the index past its last."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution

from lit_ope.core.errors import InputError, require
from lit_ope.core.names import FLAG_WORDS, indices_of, label, listed
from lit_ope.core.spaces import Spaces


class Translation:
    """Args:
    log: the spaces that the decisions must be in.
    own: the names of the policy's actions, where it has names.
    numbers_are_labels: whether a plain number is the action as the log writes it, and not its index.
    """

    def __init__(self, log: Spaces, own: Sequence[str] | None, numbers_are_labels: bool) -> None:
        self.log, self.numbers_are_labels = log, numbers_are_labels
        self.index = {name: place for place, name in enumerate(log.action_labels)}
        self.own = None if own is None else self._indices(own)
        self.back: Tensor | None = None  # from the log's index to what the policy expects in its history
        if self.own is not None:
            self.back = torch.zeros(len(self.index) + 1, dtype=torch.long)
            self.back[self.own] = torch.arange(len(self.own))
        elif numbers_are_labels and all(name.lstrip("-").isdecimal() for name in self.index):
            self.back = torch.tensor([*map(int, self.index), 0])

    @property
    def changes_nothing(self) -> bool:
        """To actions that are indices already."""
        return not self.numbers_are_labels and (self.own is None or self.own.tolist() == list(range(len(self.index))))

    def _indices(self, values: Any) -> Tensor:
        distinct, codes = np.unique(np.asarray(values), return_inverse=True)
        names = [label(int(value) if isinstance(value, np.bool_ | bool) else value) for value in distinct]
        names = [name if name in self.index else str(FLAG_WORDS.get(name.lower(), name)) for name in names]
        places = indices_of(names, list(self.index), loose=str.casefold)
        found = [len(self.index) if place is None else place for place in places]
        return torch.tensor(found)[codes.reshape(np.shape(values))]

    def _spread(self, probabilities: Tensor, indices: Tensor) -> Categorical:
        size = len(self.index) + bool((indices == len(self.index)).any())
        return Categorical(
            probabilities.new_zeros(*probabilities.shape[:-1], size).index_add_(-1, indices, probabilities)
        )

    def __call__(self, decision: Any) -> Any:
        if hasattr(decision, "columns") and decision.shape[1] > 1:  # a DataFrame of probabilities, a column an action
            return self._spread(torch.tensor(decision.to_numpy(np.float32)), self._indices(decision.columns))
        if isinstance(decision, Categorical) and self.own is not None:
            return self._spread(decision.probs, self.own)
        if isinstance(decision, Distribution):
            return self._by_id(decision) if self.log.action_ids and self.numbers_are_labels else decision
        values = decision.detach().cpu().numpy() if isinstance(decision, Tensor) else np.asarray(decision)
        if self.own is not None:
            return self.own[values]
        if values.dtype.kind in "OUST":
            return self._indices(values.astype(str))
        whole = values.dtype.kind == "b" or not (values % 1).any()  # anything else is refused further on
        return self._indices(values) if self.numbers_are_labels and whole else torch.tensor(values)

    def _by_id(self, decision: Distribution) -> Distribution:
        assert self.back is not None
        if isinstance(decision, Bernoulli):
            decision = Categorical(torch.column_stack([1 - decision.probs, decision.probs]))
        require(isinstance(decision, Categorical), "the actions are ids, so a distribution must be a Categorical.")
        probabilities, ids = decision.probs, self.back[:-1]  # type: ignore[attr-defined]
        if probabilities.shape[-1] == len(ids):  # one for each logged id, in rising order
            return decision
        require(
            probabilities.shape[-1] > ids.max(), f"it returned a distribution over {probabilities.shape[-1]} actions."
        )
        rest = 1 - probabilities[..., ids].sum(dim=-1, keepdim=True)
        return Categorical(torch.cat([probabilities[..., ids], rest * (rest > 1e-5)], dim=-1))


def numbers_are_labels(outputs: np.ndarray, log: Spaces, actions_as: str | None) -> bool:
    """Whether a policy that returned `outputs` means the log's own numbers, such as -1, 0 and 1, or their indices."""
    if actions_as:
        return actions_as == "labels"
    seen = {label(value) for value in np.unique(outputs)}
    names, indices = log.action_names, tuple(map(str, range(len(log.action_names))))
    if log.action_ids:
        require(
            len(seen) < 2 or seen <= set(names) or not seen <= set(indices),
            f"it returns {listed(sorted(seen))}, and the log's actions are {listed(names)}. If it returns their "
            "places in that order, pass --actions_as indices. If it means those numbers, pass --actions_as labels.",
        )
        return True
    if not names or not seen <= set(names):
        return bool(seen & set(names) - set(indices))  # it names some logged actions, and others too
    if not seen <= set(indices):
        return True
    if mistaken := [name for name in sorted(seen) if names[int(name)] != name]:
        raise InputError(
            f"it returns {mistaken[0]}, which could be the action {mistaken[0]} or the index of the action "
            f"{names[int(mistaken[0])]}, since the log's actions are {listed(names)}. Pass --actions_as labels or "
            "--actions_as indices."
        )
    return False
