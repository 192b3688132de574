"""A policy in a loop of the user's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from lit_ope.core.errors import require
from lit_ope.core.policy import History, Policy, draw


class Agent:
    """Steps a policy through one episode at a time, for use in your own environment loop."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._last: tuple[History, torch.Tensor] | None = None

    def reset(self) -> None:
        """Forget the episode so far."""
        self._last = None

    @torch.no_grad()
    def act(self, observation: np.ndarray | Mapping[str, Any], reward: float = 0.0) -> Any:
        """The action for `observation`. `reward` is what the previous action earned.

        A policy that was trained on a table also takes a row of one, and then gives a named action by its name.
        """
        require(
            not hasattr(observation, "columns"),
            "`act` takes one observation of one episode. For a table of rows, call lit_ope.predict(policy, table).",
        )
        spaces, is_row = self.policy.spaces, hasattr(observation, "keys")
        is_row = is_row and (isinstance(observation, Mapping) or bool(spaces and spaces.observation_names))
        values = np.asarray(self._encoded(observation) if is_row else observation)
        require(
            spaces is None or values.size in (spaces.raw_dim, spaces.observation_dim),
            f"the observation has the shape {list(values.shape)}. Give one of size {spaces and spaces.raw_dim}, or "
            "for many rows call lit_ope.predict(policy, table).",
        )
        current = torch.tensor(values, dtype=torch.float32).reshape(1, -1)
        if self._last is None:
            history = History.start(current)
        else:
            history, action = self._last
            history = history.advance(action, torch.tensor([float(reward)]), current, self.policy.context)
        action = draw(self.policy(history))
        self._last = history, action
        if is_row and spaces and spaces.action_names:
            return spaces.action_names[int(action)]
        return action.numpy()[0].copy()

    def _encoded(self, row: Any) -> np.ndarray:
        from lit_ope.sources.tables.new_rows import raw_observations, table_of_row

        spaces = self.policy.spaces
        require(
            spaces is not None and bool(spaces.observation_names),
            "this policy does not know its columns' names. Give its observation as an array.",
        )
        assert spaces is not None
        return raw_observations(table_of_row(row, spaces.schema), spaces.schema, np.zeros(1, int))
