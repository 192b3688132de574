"""The models that the estimators declare, and the one place where they are fitted."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lit_ope.core.episodes import Episodes, join
from lit_ope.core.ranks import on_rank_zero
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.confounding import confounding_objections
from lit_ope.evaluation.study import Study
from lit_ope.functional.cross_fitting import FOLDS
from lit_ope.nuisance.cache import ModelCache, whole_log
from lit_ope.nuisance.censoring import fit_censoring
from lit_ope.nuisance.linear_model import LinearModel
from lit_ope.nuisance.outcome import Outcome, fit_outcome
from lit_ope.nuisance.propensity import Propensity, fit_propensity
from lit_ope.nuisance.q_function import Sieve
from lit_ope.simulation.simulator import Ensemble, RewardFunction

if TYPE_CHECKING:  # the networks need Lightning, which takes longer to import than most evaluations take
    from lit_ope.models.fqe import FittedQ
    from lit_ope.simulation.tested import TestedSimulator

DDPM_STEPS, FQE_STEPS = 1500, 1000
UNFITTED: Any = None


@dataclass(frozen=True)
class Fitting:
    """How models are fitted, and the parts that the user gave in their place. See `evaluate`'s arguments."""

    cache: ModelCache
    model_steps: int | None = None
    fqe_steps: int | None = None
    learners: Mapping[str, Any] = field(default_factory=dict)
    simulator: Ensemble | None = None
    reward_function: RewardFunction | None = None


@dataclass(frozen=True, eq=False)
class Nuisances:
    """Each attribute is None until `fitting` is asked for it. None of them depends on which others were fitted.

    Attributes:
        censoring: [steps within the horizon], the log-ratios that make up for episodes that were cut off.
        outcome: what is added to the `linear` model's rewards. It is fitted with that model, and may stay None.
        sieves: that model's features for Q, and coarser ones.
        confounding: the signs of it in that model's residuals, and `simulator_confounding`, those in the simulator's.
        synthetic_rewards: the two halves of the whole episodes, and what each half's diffusion model generates.
        q_networks: for each candidate, networks from the log, and then from each half with synthetic episodes.
    """

    censoring: np.ndarray
    linear: LinearModel = UNFITTED
    outcome: Outcome | None = None
    sieves: list[Sieve] = UNFITTED
    propensity: Propensity = UNFITTED
    confounding: tuple[str, ...] = UNFITTED
    simulated: TestedSimulator = UNFITTED
    simulator_confounding: tuple[str, ...] = UNFITTED
    synthetic_rewards: tuple[list[Episodes], list[Episodes]] = UNFITTED
    q_networks: Mapping[str, list[tuple[Episodes, FittedQ]]] = field(default_factory=dict)

    @classmethod
    def of(cls, study: Study) -> Nuisances:
        return cls(fit_censoring(study.observed, study.horizon, study.split.folds(FOLDS), study.seed))

    def with_reward(self, study: Study, how: Fitting, earlier: Nuisances | None) -> Nuisances:
        """These, for the `study` of another outcome. What an `earlier` call has derived is kept."""
        assert study.outcome is not None
        own: dict[str, Any] = {name: getattr(earlier, name, None) for name in ("linear", "outcome", "sieves")}
        if self.linear is not None and own["linear"] is None:
            own["linear"] = linear = self.linear.with_reward(study.outcome)
            own["outcome"] = _outcome(linear, study, replace(how, simulator=None, reward_function=None))
        if self.sieves is not None and own["sieves"] is None:
            if self.outcome is None and own["outcome"] is None:
                own["sieves"] = [sieve.with_reward(study.outcome) for sieve in self.sieves]
            else:
                own["sieves"] = Sieve.fine_and_coarse(
                    own["linear"].design, own["outcome"], study.gamma, study.model_horizon
                )
        return replace(self, **own)

    def fitting(
        self, wanted: Collection[str], study: Study, how: Fitting, candidates: Sequence[Candidate] = ()
    ) -> Nuisances:
        """These, and the attributes that are `wanted`. `q_networks` are fitted for the `candidates`."""
        missing = {name for name in wanted if getattr(self, name) is None}
        candidates = [each for each in candidates if each.name not in self.q_networks]
        if "q_networks" in wanted and candidates:
            missing.add("q_networks")
        if not missing:
            return self
        found, log = self, study.episodes.open_ended(study.horizon)
        if "simulated" in missing:
            found = replace(found, simulated=_simulated(log, study, how))
        # Only simulators that were learned here have held-out residuals. For any other, the closed form's serve.
        residuals = found.simulated and found.simulated.residuals
        if "simulator_confounding" in missing and residuals:
            found = replace(found, simulator_confounding=confounding_objections(study, residuals))
            missing.remove("simulator_confounding")
        if found.linear is None and missing - {"simulated", "synthetic_rewards"}:
            linear = LinearModel.fit(log, study.split.folds(FOLDS), study.horizon, study.seed)
            found = replace(found, linear=linear, outcome=_outcome(linear, study, how))
        if "sieves" in missing:
            sieves = Sieve.fine_and_coarse(found.linear.design, found.outcome, study.gamma, study.model_horizon)
            found = replace(found, sieves=sieves)
        if "propensity" in missing:
            found = replace(found, propensity=fit_propensity(found.linear, how.learners.get("propensity"), study.seed))
        for name in missing & {"confounding", "simulator_confounding"}:
            found = replace(found, **{name: confounding_objections(study, found.linear.residuals)})  # type: ignore[arg-type]
        if "synthetic_rewards" in missing:
            found = replace(found, synthetic_rewards=_synthetic(study, how, "rewards"))
        if "q_networks" in missing:
            found = replace(found, q_networks={**self.q_networks, **_q_networks(found.linear, study, how, candidates)})
        return found


def _outcome(linear: LinearModel, study: Study, how: Fitting) -> Outcome | None:
    """For one decision, a simulator or a reward function is itself a model of the outcome."""
    simulator, reward_function = how.simulator, how.reward_function

    def given(states: np.ndarray, actions: np.ndarray, folds: np.ndarray) -> np.ndarray:
        observations, taken = torch.tensor(states[:, : study.spaces.observation_dim]), torch.tensor(actions)
        if simulator is not None:
            first = simulator.first_states(observations, torch.zeros(len(states)))
            given = (each.expand(simulator.members, *each.shape) for each in (first, taken))
            return simulator.advance(*given)[0].mean(dim=0).numpy()
        assert reward_function is not None
        return reward_function(observations, taken, torch.full_like(observations, torch.nan)).numpy()

    if study.one_step and (simulator or reward_function):
        return given
    if study.one_step or "outcome" in how.learners:
        return fit_outcome(linear, how.learners.get("outcome"), study.seed)
    return None


def _simulated(log: Episodes, study: Study, how: Fitting) -> TestedSimulator:
    from lit_ope.simulation.learned import LearnedSimulator
    from lit_ope.simulation.tested import TestedSimulator

    simulator = how.simulator or LearnedSimulator.fit(log, how.cache, how.model_steps).knowing(how.reward_function)
    return TestedSimulator.of(simulator, log, study.gamma, study.model_horizon, how.cache)


def _synthetic(
    study: Study, how: Fitting, channels: Any, count: int | None = None
) -> tuple[list[Episodes], list[Episodes]]:
    from lit_ope.models.reward_ddpm import RewardDDPM

    updates = DDPM_STEPS if channels == "rewards" else 2 * DDPM_STEPS
    model = how.cache.fitted(RewardDDPM(channels=channels), study.whole, updates, "diffusion")
    synthetic = [model.generate(half, count or model.options["samples"]) for half in (0, 1)]
    return model.halves(whole_log(study.whole, study.seed)), synthetic


def _q_networks(
    linear: LinearModel, study: Study, how: Fitting, candidates: Sequence[Candidate]
) -> dict[str, list[tuple[Episodes, FittedQ]]]:
    from lit_ope.nuisance.q_networks import fit_networks

    logs = [linear.states]
    if study.fqe_synthetic:  # the diffusion paper's Algorithm 1, cross-fitted
        real, synthetic = _synthetic(study, how, "transitions", study.fqe_synthetic)
        logs += [join([real[1 - half], synthetic[half]]).open_ended(study.horizon) for half in (0, 1)]
    found: dict[str, list[tuple[Episodes, FittedQ]]] = {candidate.name: [] for candidate in candidates}
    for log in logs:
        following = log.next_observations()[:, : study.spaces.observation_dim]
        next_actions = [candidate.decisions_at(following).sample(4, study.seed) for candidate in candidates]
        updates = how.fqe_steps or FQE_STEPS
        networks = on_rank_zero(
            partial(fit_networks, log, next_actions, study.gamma, study.model_horizon, how.cache, updates)
        )
        for own, network in zip(found.values(), networks, strict=True):
            own.append((log, network))
    return found
