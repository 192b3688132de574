"""What proposes policies. It is shown the training episodes alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError
from lit_ope.core.in_graph import open_actions
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.limits import Limit
from lit_ope.policies.checked import reporting
from lit_ope.policies.loading import load_policy

SOFTNESS = 0.2  # of the usual regret: actions that are closer than this count as nearly tied


@dataclass(frozen=True, eq=False)
class Lesson:
    """What a proposed policy does at the steps of some episodes, for a policy of ours to copy.

    Attributes:
        targets: [N, D], its continuous actions. Or [N, actions]: its score of each, and -inf for one to avoid.
        weights: those of a network that is the proposed policy already, if there is one.
        cautious_weights: those of one to fall back on, if the gate cannot vouch for that.
    """

    episodes: Episodes
    targets: np.ndarray
    weights: Mapping[str, torch.Tensor] | None = None
    cautious_weights: Mapping[str, torch.Tensor] | None = None

    def probabilities(self) -> np.ndarray:
        """[N, actions]. A near-tie between scores becomes a soft label, so that a copy need not learn its noise."""
        regrets = self.targets.max(axis=1, keepdims=True) - self.targets
        losses = regrets[np.isfinite(regrets) & (regrets > 0)]
        odds = np.exp(-regrets / (SOFTNESS * losses.mean() if len(losses) else 1))
        return odds / odds.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Task:
    """Attributes:
    evaluator: of the training episodes, with the user's discount, horizon and own parts.
    has_memory: whether the policy will read the episode's history.
    test_size: how many episodes will test it, for each of the training episodes.
    """

    evaluator: Evaluator
    has_memory: bool = False
    limits: Sequence[Limit] = field(default_factory=tuple)
    test_size: float = 1.0

    @property
    def log(self) -> Episodes:
        return self.evaluator.study.observed


# From the expected total that each limited outcome is to have at worst, to a lesson.
Teacher = Callable[[Sequence[Limit]], Lesson]


class Improver:
    """Subclass this, define `propose`, and pass an instance as `ImproveOptions(improver=...)`.

    Attributes:
        folds: with 2 or more, `propose` runs once without each fold and once on everything, and every episode tests.
            With 0 it runs once, and some episodes are held back.
    """

    folds = 0

    def propose(self, log: Episodes) -> Any:
        """A policy in any form that `evaluate` takes, learned from these episodes. Its actions are indices."""
        raise InputError(f"the improver {type(self).__name__} has no `propose` method. Define one.")

    def teacher(self, task: Task) -> Teacher:
        """The built-in improvers define this in place of `propose`."""
        study = task.evaluator.study
        with reporting("the improver"), torch.enable_grad():
            proposed = load_policy(self.propose(task.log))
        decisions = Candidate("proposed", proposed, study, "indices").decisions
        if not study.spaces.discrete:
            lesson = Lesson(study.episodes, decisions.mean(lambda actions: actions))
            return lambda _: lesson
        scores = decisions.mean(lambda actions: actions[:, None] == np.arange(study.spaces.action_features))
        if (is_open := open_actions(torch.from_numpy(study.episodes.features), study.spaces)) is not None:
            scores[~is_open.numpy()] = -np.inf
        return lambda _: Lesson(study.episodes, scores)
