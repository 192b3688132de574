"""A policy that learned from every episode of a log, tested on that log through copies that each left a fold out."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.episodes import Episodes
from lit_ope.core.policy import History, Policy, PolicyWrapper, draw
from lit_ope.core.split import TrainingRecord
from lit_ope.data.conforming import with_columns_of
from lit_ope.policies.matching import own_spaces


def training_folds(policy: Policy, log: Episodes) -> np.ndarray:
    """[E]: the member of a policy that never saw each episode, or -1 where the policy itself never did."""
    spaces = own_spaces(policy)
    assert spaces is not None
    assert policy.training_record is not None
    return TrainingRecord(**policy.training_record).folds(with_columns_of(log, spaces))


class CrossFitted(PolicyWrapper):
    """At a logged step, the member of the episode's fold acts. In any other state, the policy itself does."""

    def __init__(self, policy: Policy, members: Sequence[Policy], log: Episodes, folds: np.ndarray) -> None:
        super().__init__(policy)
        assert log.file_rows is not None
        self.members, self.folds = members, torch.full((int(log.file_rows.max()) + 1,), -1)
        self.folds[log.file_rows] = torch.from_numpy(folds[log.episode_index])

    def __call__(self, history: History) -> Tensor:
        if history.rows is None:
            return draw(self.policy(history))
        folds, acting = self.folds[history.rows], [*self.members, self.policy]
        parts = [draw(acting[fold](history[folds == fold])) for fold in folds.unique().tolist()]
        return torch.cat(parts)[folds.argsort(stable=True).argsort()]
