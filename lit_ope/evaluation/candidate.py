"""A policy under evaluation, and what it does at the logged steps."""

import copy
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require
from lit_ope.core.in_graph import open_actions
from lit_ope.core.policy import (
    Decision,
    Decisions,
    History,
    LoggedProbabilities,
    Policy,
    chosen_actions,
    draw,
    logged_log_probs,
    over_log,
)
from lit_ope.core.seeding import seeded
from lit_ope.evaluation.needs import Traits
from lit_ope.evaluation.study import Study
from lit_ope.nets.layers import ActionCoder
from lit_ope.nuisance.q_function import QFunction
from lit_ope.policies.checked import CheckedPolicy
from lit_ope.policies.cross_fitted import CrossFitted, training_folds
from lit_ope.policies.matching import matched_to_log, unseen_episodes
from lit_ope.simulation.rollouts import Rollouts

DRAWS = 8  # stand for a distribution over more actions than can be listed


def _checked(name: str, study: Study, actions_as: str | None, policy: Policy) -> Policy:
    return CheckedPolicy(name, matched_to_log(name, policy, study.source, actions_as), study.spaces)


class Candidate:
    """Making one tries the policy on part of the log, so that a broken policy is reported before any training.

    Attributes:
        policy: where it can act, the policy, held to the log's shapes.
        test_episodes: [E], those that it did not learn from.
        optimised: whether it was trained or picked to earn more than the log, and not only to imitate it.
        is_cross_fitted: whether, on each episode that it learned from, a member that did not acts in its place.
        rollouts, solved: its rollouts and its Q-functions, once they have been made. All outcomes share them.
    """

    def __init__(
        self, name: str, source: Policy | LoggedProbabilities | None, study: Study, actions_as: str | None = None
    ) -> None:
        """With no `source`, it stands for the logging policy."""
        self.name, self.source, self.study = name, source, study
        self.test_episodes, self.optimised = np.ones(len(study.source), bool), False
        self.is_cross_fitted, self.unproven = False, getattr(source, "unproven", None)
        self.rollouts: Rollouts | None = None
        self.solved: dict[int, QFunction] = {}
        is_column = isinstance(source, LoggedProbabilities)
        self.traits = Traits(source is not None, is_column, exact=False, acts=False, markov=False)
        if isinstance(source, Policy) and study.source.actions is not None:
            checked = partial(_checked, name, study, actions_as)
            self.policy, self.optimised = checked(source), source.unseen is not None or source.selected
            if not study.on_policy:
                self.test_episodes = unseen_episodes(source, study.source)[study.order]
            if source.members and (folds := training_folds(source, study.source)[study.order]).max() >= 0:
                self.policy = CrossFitted(self.policy, list(map(checked, source.members)), study.episodes, folds)
                self.is_cross_fitted, self.test_episodes = True, self.test_episodes | (folds >= 0)
            with seeded(study.seed), torch.no_grad():
                self._probe()

    def _probe(self) -> None:
        study, log = self.study, self.study.episodes
        sample = log.select(log.sample(BUDGET.batch, study.seed)).head(BUDGET.batch)
        first = History.at(log, log.offsets[:-1][:2])
        self.stochastic = isinstance(self.policy(first), Distribution)
        has_probabilities = self.stochastic or study.spaces.discrete
        self.traits = Traits(
            True,
            has_probabilities,
            not has_probabilities,
            markov=self.policy.markov,
            logged_only=self.policy.logged_only,
        )
        chosen = chosen_actions(self.policy, sample)
        log_probs = logged_log_probs(self.policy, sample) if self.stochastic else None
        # A function that draws its own random actions gives another answer each time.
        self.stochastic |= not np.array_equal(chosen, chosen_actions(self.policy, sample))
        if not study.on_policy or (log_probs is None and self.stochastic):
            return
        if log_probs is None:
            actions = sample.action_rows
            tolerance = 0 if study.spaces.discrete else 0.02 * np.subtract(study.spaces.high, study.spaces.low)
            differs = np.abs(chosen.clip(actions.min(), actions.max()) - actions) > tolerance
        else:
            differs = np.isneginf(log_probs) if sample.log_probs is None else np.abs(log_probs - sample.log_probs) > 0.1
        require(
            np.mean(differs) <= 0.1,
            f"--on_policy says that {self.name!r} wrote this log, but it disagrees with {np.mean(differs):.0%} of the "
            "logged steps that were tried. Give the logging policy itself, with its noise, or leave --on_policy out.",
        )

    def on(self, study: Study, episodes: np.ndarray) -> "Candidate":
        """The same candidate in the `study` of one of the outcomes, with these episodes alone."""
        other = self._copy()
        other.study = replace(study, source=study.source.select(study.order[episodes]))
        if isinstance(self.source, LoggedProbabilities):
            other.source = LoggedProbabilities(self.source.probabilities[study.source.rows(study.order[episodes])])
        return other

    def _copy(self) -> "Candidate":
        other = copy.copy(self)
        for name in ("actions", "log_probs", "decisions", "in_sample"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def in_sample(self) -> "Candidate":
        """A cross-fitted policy itself, on the episodes that it learned from."""
        assert isinstance(self.policy, CrossFitted)
        other = self._copy()
        other.policy, other.is_cross_fitted, other.solved = self.policy.policy, False, {}
        return other

    @cached_property
    def instability(self) -> float:
        """For a cross-fitted policy, the share of its difference from the log that changes with its training data."""
        if not self.is_cross_fitted:
            return 0.0
        log, members = self.study.episodes, self.policy.members
        rows = some_rows(log.steps, BUDGET.sampled)
        code = ActionCoder(self.study.spaces)
        chosen = torch.stack([code(draw(member(History.at(log, rows)))) for member in members])
        jackknife = (len(members) - 1) * chosen.var(dim=0, correction=0).sum(dim=1).mean()
        logged = code(torch.from_numpy(log.action_rows[rows]))
        # The variance of the logger's draws is no part of the difference between the two policies.
        difference = (chosen - logged).square().sum(dim=2).mean() - logged.var(dim=0).sum()
        # Of a hard choice between discrete actions, only a share of 2/pi follows the data linearly.
        return float((jackknife / difference.clamp(min=1e-12)).clamp(max=1)) * (2 / np.pi if log.action_count else 1)

    @cached_property
    def ineligible_rows(self) -> np.ndarray:
        """The file's rows on which it may take an action that is not eligible."""
        study, log = self.study, self.study.episodes
        if not (self.traits.acts and study.source.schema.eligible):
            return np.zeros(0, int)
        is_open = np.asarray(open_actions(torch.from_numpy(log.features), study.spaces))
        closed = ~np.take_along_axis(is_open, self.decisions.actions, axis=1)
        return np.sort(np.asarray(log.file_rows)[(closed * self.decisions.probabilities).sum(axis=1) > 1e-6])

    @cached_property
    def actions(self) -> np.ndarray:
        """[N, ...]: an action of its own at each logged step."""
        with seeded(self.study.seed):
            return chosen_actions(self.policy, self.study.episodes)

    @cached_property
    def log_probs(self) -> np.ndarray:
        """[N]: its log-probability of each logged action."""
        study = self.study
        with np.errstate(divide="ignore"), seeded(study.seed, 1):
            if isinstance(self.source, LoggedProbabilities):
                return np.log(self.source.probabilities[study.source.rows(study.order)])
            if not self.stochastic:
                return np.log(self.actions == study.episodes.action_rows, dtype=np.float64)
            return logged_log_probs(self.policy, study.episodes)

    @cached_property
    def decisions(self) -> Decisions:
        """At each logged step, within the actions that the models know."""
        if not self.stochastic:
            return Decisions.drawn(self.study.spaces.nearest(self.actions)[:, None])
        return self._decisions(self.study.episodes)

    def decisions_at(self, observations: np.ndarray) -> Decisions:
        """For a policy without memory. Rows of NaN get an arbitrary decision."""
        count, log = len(observations), self.study.episodes
        observations = np.where(np.isnan(observations), log.features[0], observations)
        actions, zeros = log.action_rows[np.zeros(count, int)], np.zeros(count)
        steps = Episodes(zeros, np.arange(count + 1), zeros, observations, actions, action_count=log.action_count)
        return self._decisions(steps)

    def _decisions(self, log: Episodes) -> Decisions:
        count = log.action_count or 0

        def probabilities(decision: Decision, logged: Tensor) -> Tensor:
            if isinstance(decision, Distribution):
                return torch.stack([decision.log_prob(torch.full_like(logged, a)).exp() for a in range(count)], dim=1)
            return torch.nn.functional.one_hot(self.study.spaces.nearest(decision), count).float()

        def draws(decision: Decision, _: Tensor) -> Tensor:
            return torch.stack([draw(decision) for _ in range(DRAWS if isinstance(decision, Distribution) else 1)], 1)

        with seeded(self.study.seed, 2):
            if self.stochastic and 0 < count <= 4 * DRAWS:
                table = over_log(self.policy, log, probabilities).astype(np.float64)
                table /= table.sum(axis=1, keepdims=True).clip(min=1e-300)
                return Decisions(np.broadcast_to(np.arange(count), table.shape), table)
            return Decisions.drawn(self.study.spaces.nearest(over_log(self.policy, log, draws)))
