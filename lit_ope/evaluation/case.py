"""All that an estimator is handed: a candidate, the episodes that it may use, and the fitted models."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.policy import Decisions
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.needs import Traits
from lit_ope.evaluation.nuisances import Nuisances
from lit_ope.evaluation.study import Study
from lit_ope.functional.importance import Weights
from lit_ope.nuisance.linear_model import Design
from lit_ope.nuisance.propensity import ContinuousPropensity
from lit_ope.nuisance.q_function import QFeatures, QFunction
from lit_ope.simulation.rollouts import Rollouts

FLOAT32_ROUNDING = 1e-6
WINDOW = 4.5  # half a window is this many deviations of the action, times steps^(-1/5) in one dimension


def ratios_use(study: Study, traits: Traits) -> set[str]:
    """The attributes of `Nuisances` that the ratios of actions need."""
    if study.on_policy:
        return set()
    if study.source.log_probs is None:
        return {"propensity"}
    return {"linear"} if traits.exact else set()


@dataclass(frozen=True, eq=False)
class Case:
    """Attributes:
    outcome: the one whose value is wanted, if that is not the reward. The `nuisances` are then for it.
    members: [E], the group of episodes whose value is wanted. None stands for all.
    left_out: [N], the steps on which the logging policy acts in the candidate's place.
    """

    candidate: Candidate
    nuisances: Nuisances
    outcome: str | None = None
    members: np.ndarray | None = None
    left_out: np.ndarray | None = None

    @property
    def study(self) -> Study:
        return self.candidate.study if self.outcome is None else self.candidate.study.by_outcome[self.outcome]

    @cached_property
    def population(self) -> np.ndarray:
        """The indices of the `members`."""
        return np.arange(len(self.study.episodes)) if self.members is None else np.flatnonzero(self.members)

    @cached_property
    def episodes(self) -> np.ndarray:
        """Those of the `population` that the candidate did not learn from."""
        return self.population[self.candidate.test_episodes[self.population]]

    @cached_property
    def rows(self) -> np.ndarray:
        """Their steps within the horizon."""
        return self.study.rows_of(self.episodes)

    @property
    def units(self) -> np.ndarray:
        return self.study.episodes.units[self.episodes]

    @cached_property
    def likeness(self) -> float:
        """1 for the logging policy itself, less for a candidate that is further from it, and 0 if that is unknown."""
        if self.study.episodes.log_probs is None or not self.candidate.traits.has_probabilities:
            return 0.0
        return 1 / max(float(np.mean(self.ratios**2)), 1)

    @cached_property
    def decisions(self) -> Decisions:
        """At every logged step."""
        own, log = self.candidate.decisions, self.study.episodes
        # The logged action times its ratio stands for the policy too. The nearer that is to the logger, the more of it
        # is mixed in, so that the noise of the logger's own choice cancels in the gain.
        logged = self.likeness * self.ratios if self.likeness else np.zeros(log.steps)
        if self.left_out is not None:
            logged = np.where(self.left_out, 1, logged)
        if not logged.any():
            return own
        actions = np.concatenate([own.actions, log.action_rows[:, None]], axis=1)
        return Decisions(actions, np.column_stack([own.probabilities * (1 - logged[:, None]), logged]))

    @cached_property
    def log_ratios(self) -> np.ndarray:
        """[N]: the log of the candidate's probability of each logged action over the logging policy's."""
        log, traits = self.study.episodes, self.candidate.traits
        if self.study.on_policy or not traits.given:
            return np.zeros(log.steps)
        if traits.exact:
            ratios = self._window_log_ratios()
        else:
            logging = self.nuisances.propensity.log_probs if log.log_probs is None else log.log_probs
            ratios = self.candidate.log_probs - logging
            # A policy computes in float32, so the logging policy itself would otherwise drift from a weight of 1.
            ratios[np.abs(ratios) <= FLOAT32_ROUNDING * np.maximum(np.abs(logging), 1)] = 0
        return ratios if self.left_out is None else np.where(self.left_out, 0.0, ratios)

    @cached_property
    def ratios(self) -> np.ndarray:
        return np.exp(self.log_ratios.clip(max=30))

    @cached_property
    def window(self) -> np.ndarray:
        """[D]: one exact continuous action is never logged, so those within this distance stand for it.

        It follows how much the logger varied its action in one state, and narrows as the log grows.
        """
        log, linear = self.study.episodes, self.nuisances.linear
        spread = linear.action_residuals[:, : log.action_rows.shape[1]].std(axis=0) * linear.design.basis.action.scale
        return WINDOW * (spread + 1e-12) * log.steps ** (-1 / (4 + len(spread)))

    def _window_log_ratios(self) -> np.ndarray:
        """Of a uniform window round the candidate's action (Kallus and Zhou 2018)."""
        log, chosen = self.study.episodes, self.candidate.actions
        near = (np.abs(log.action_rows - chosen) <= self.window).all(axis=1)
        if log.log_probs is not None:
            return np.where(near, -np.log(2 * self.window).sum() - log.log_probs, -np.inf)
        propensity = self.nuisances.propensity
        assert isinstance(propensity, ContinuousPropensity)
        probability = propensity.probability_between(chosen - self.window, chosen + self.window)
        return np.where(near, -np.log(probability.clip(min=0.02 * near.mean() + 1e-12)), -np.inf)

    @cached_property
    def weights(self) -> Weights:
        return self.weights_of(self.log_ratios)

    def weights_of(self, log_ratios: np.ndarray) -> Weights:
        """Products of `log_ratios` [N] along the `episodes`, which also make up for censoring."""
        observed = self.study.observed
        censoring = self.nuisances.censoring[observed.rows(self.episodes)]
        return Weights(self.select(observed), log_ratios[self.rows] + censoring, self.study.cut[self.episodes])

    def select(self, log: Episodes) -> Episodes:
        return log if len(self.episodes) == len(log) else log.select(self.episodes)

    @cached_property
    def design(self) -> Design:
        return self.nuisances.linear.design_of(self.episodes, self.study.seed)

    def q_function(self, features: QFeatures) -> QFunction:
        """The candidate's, solved on the episodes of the features' design."""
        solved, key = self.candidate.solved, id(features.design.rewards_fit)
        if self.left_out is not None or features.outcome is not None or self.members is not None:
            return self._solve(features)
        if key not in solved:  # it keeps the regression alive, so no other can take its id
            solved[key] = self._solve(features)
        return solved[key].with_features(features)

    def _solve(self, features: QFeatures) -> QFunction:
        study, design = self.study, features.design
        finals = design.log.next_observations()[design.log.offsets[1:] - 1, : study.spaces.observation_dim]
        is_unknown = study.one_step or self.candidate.traits.logged_only or np.isnan(finals).all()
        final = None if is_unknown else self.candidate.decisions_at(finals)
        decisions = self.decisions[study.episodes.rows(design.episodes)]
        return QFunction.fit(features, decisions, final, study.gamma, study.model_horizon, self.likeness)

    @cached_property
    def rollouts(self) -> Rollouts:
        """The candidate's, in the simulator: from the pool of starts if there is one, or else the logged starts."""
        simulation, policy, pool = self.nuisances.simulated.simulation, self.candidate.policy, self.study.starts
        if self.members is not None:
            found = simulation.shared(policy, simulation.spread(self.population, policy))
        elif (shared := self.candidate.rollouts) is not None:
            found = shared
        else:
            simulation = replace(simulation, pool=pool)
            among = self.population if pool is None else np.arange(len(pool))
            found = self.candidate.rollouts = simulation.shared(policy, simulation.spread(among, policy))
        return found.with_reward(simulation.simulator.outcome_names.index(self.outcome)) if self.outcome else found
