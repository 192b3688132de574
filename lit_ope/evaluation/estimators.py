"""Each estimator's name, tied to its computation."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from lit_ope.core.episodes import join
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.coverage import Coverage
from lit_ope.evaluation.model_based import Simulator
from lit_ope.evaluation.model_cache import fitted, whole_log
from lit_ope.evaluation.q_values import QValues, train_networks
from lit_ope.evaluation.study import Study
from lit_ope.evaluation.weighted import Weighting
from lit_ope.functional import importance
from lit_ope.functional.monte_carlo import augmented_mean, plain_mean
from lit_ope.models.reward_ddpm import RewardDDPM

USE_Q_VALUES = {"fqe", "dr", "wdr"}
DDPM_STEPS = 1500


class Estimators:
    """Runs estimators on one study. Whatever two of them share is computed once."""

    def __init__(self, study: Study) -> None:
        self.study, self.weighting = study, Weighting(study)
        self._q_values: dict[Candidate, QValues] = {}
        self._cross_fitted: dict[Candidate, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.study)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.study, self.coverage)

    def prepare(self, plans: dict[Candidate, list[str]]) -> None:
        """Train what the plans need: the Q-networks of all candidates go much faster together."""
        if any({"model", "assisted"} & set(names) for names in plans.values()):
            _ = self.study.dynamics
        if candidates := [candidate for candidate, names in plans.items() if USE_Q_VALUES & set(names)]:
            trained = train_networks(self.study, self.study.episodes, candidates, self.coverage)
            self._q_values = dict(zip(candidates, trained, strict=True))

    def on_policy(self, name: str) -> Estimate:
        """`mc` or `ddpm`, which need no candidate."""
        study = self.study
        if not len(study.whole_indices):
            return study.for_whole_log(Estimate(math.nan))
        mean = study.for_whole_log(plain_mean(study.returns, study.seed))
        if name == "mc" or not mean.supported:
            return mean
        model = fitted(RewardDDPM(), study.whole, DDPM_STEPS, study.seed, "diffusion", study.progress)
        real = [half.returns(study.gamma) for half in model.halves(whole_log(study.whole, study.seed))]
        synthetic = [model.generate(half, model.options["samples"]).returns(study.gamma) for half in (0, 1)]
        return _moved(mean, augmented_mean(real, synthetic))

    def run(self, name: str, candidate: Candidate) -> Estimate:
        gamma, weighted = self.study.gamma, self.weighting.estimate
        match name:
            case "mc" | "ddpm":
                return self.on_policy(name)
            case "is" | "dpe":
                return weighted(
                    candidate, lambda w: importance.importance_sampling(w, gamma), always_fitted=name == "dpe"
                )
            case "wis":
                return weighted(candidate, lambda w: importance.weighted_importance_sampling(w, gamma))
            case "pdis":
                return weighted(candidate, lambda w: importance.per_decision(w, gamma, w.episodes.rewards))
            case "pdwis":
                return weighted(candidate, lambda w: importance.weighted_per_decision(w, gamma, w.episodes.rewards))
            case "dr" | "wdr":
                return weighted(
                    candidate, lambda w: importance.doubly_robust(w, gamma, *self._q_and_v(candidate), name == "wdr")
                )
            case "fqe":
                return self._fqe(candidate)
            case "model":
                return self.simulator.model(candidate)
            case "assisted":
                return self.simulator.assisted(candidate)
        raise KeyError(name)

    def _q_and_v(self, candidate: Candidate) -> tuple[np.ndarray, np.ndarray]:
        if candidate not in self._cross_fitted:
            self._cross_fitted = {candidate: self._q_values[candidate].cross_fitted()}
        return self._cross_fitted[candidate]

    def _fqe(self, candidate: Candidate) -> Estimate:
        study, estimate = self.study, self._q_values[candidate].estimate()
        if not study.fqe_synthetic:
            return estimate
        # The diffusion paper's Algorithm 1, cross-fitted. The interval and the checks rest on the real episodes alone.
        model = fitted(
            RewardDDPM(channels="transitions"), study.whole, 2 * DDPM_STEPS, study.seed, "diffusion", study.progress
        )
        real = model.halves(whole_log(study.whole, study.seed))
        logs = [join([real[1 - half], model.generate(half, study.fqe_synthetic)]) for half in (0, 1)]
        values = [train_networks(study, log, [candidate], self.coverage)[0].value() for log in logs]
        return _moved(estimate, float(np.mean(values))).noting("It was fitted on real and synthetic episodes.")


def _moved(estimate: Estimate, value: float) -> Estimate:
    """Another value for the same evidence: the interval stays, and grows if it must to hold the value."""
    return replace(estimate, value=value, lower=min(estimate.lower, value), upper=max(estimate.upper, value))
