"""The distribution of returns, and its bad end."""

from typing import Any

import numpy as np

from lit_ope.core.estimate import Estimate, withheld
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.decision import Assessment
from lit_ope.evaluation.estimators.weighted import weighted_supported
from lit_ope.evaluation.fitted.models import FittedModels
from lit_ope.evaluation.fitted.simulation import Simulation
from lit_ope.functional.tails import TAIL, quantiles, tail_estimates, tail_mean

LEVELS = np.arange(1, 20) / 20
MIN_EFFECTIVE = 50  # episodes, so that five or so are in the tail
MAX_BACKTEST_GAP = 0.3  # in standard deviations of the logged returns


def risk(candidate: Candidate, found: Assessment) -> dict[str, Any]:
    if found.doubts:
        return _record(withheld(found.doubts[0]))
    result = _record(withheld("No estimator that passed its checks gives a distribution of returns."))
    if usable := weighted_supported(found.estimates):
        result = _from_weights(candidate, found.headline, paper=list(usable) == ["dpe"])
    simulated = found.estimates.get("model")
    if result["source"] is None and simulated and simulated.supported and not candidate.study.one_step:
        result = _from_simulators(candidate, simulated)
    return result


def _record(
    quantile: Estimate, cvar: Estimate | None = None, source: str | None = None, spread: Any = ()
) -> dict[str, Any]:
    tails = {"quantile_10": quantile, "cvar_10": cvar or quantile}
    figures = {name: each.figures() | {"reasons": list(each.objections)} for name, each in tails.items()}
    return figures | {
        "source": source,
        "quantiles": [float(value) for value in spread],
        "reasons": list(quantile.objections),
    }


def _from_weights(candidate: Candidate, mean: Estimate, paper: bool) -> dict[str, Any]:
    study, weighting = candidate.study, candidate.models.weighting
    own = weighting.weights(candidate, paper)
    if own.ess_by_step[-1] < MIN_EFFECTIVE:
        return _record(
            withheld(
                f"The effective sample size is {own.ess_by_step[-1]:.0f} episodes, and this needs {MIN_EFFECTIVE}."
            )
        )
    returns, weights = study.observed.returns(study.gamma), np.exp(own.final_logs - own.final_logs.max())
    tails = tail_estimates(returns, weights, study.episodes.units, study.seed)
    # Fitted weights may be a little off. How far their mean is from the headline measures that.
    bias = abs(np.average(returns, weights=weights) - mean.value) * (
        candidate.traits.given and weighting.is_fitted(candidate)
    )
    below, above = (float(bias + more) for more in mean.beyond_terms) if study.cut.any() else (float(bias),) * 2
    quantile, cvar = (each.widened(below, above) for each in tails)
    return _record(quantile, cvar, "weights", quantiles(returns, weights, LEVELS))


def _from_simulators(candidate: Candidate, mean: Estimate) -> dict[str, Any]:
    """The simulators must first give the logged tail for an imitation of the logging policy. That gap widens ours."""
    study, models = candidate.study, candidate.models
    if study.cut.mean() > TAIL / 2 or len(study.whole_indices) < MIN_EFFECTIVE:
        return _record(withheld("The log has too few whole episodes to test the simulators' distribution of returns."))
    real = tail_estimates(study.returns, np.ones(len(study.returns)), study.whole.units, study.seed)
    imitated = _tails(_with_reward_noise(models, models.simulator.imitation))
    gaps = [abs(each.value - figure) for each, figure in zip(real, imitated, strict=True)]
    noises = [(each.upper - each.lower) / 2 for each in real]
    if max(np.subtract(gaps, noises)) > MAX_BACKTEST_GAP * study.returns.std():
        return _record(withheld("The learned simulators do not reproduce the bad end of the logged returns."))
    returns = _with_reward_noise(models, models.simulator.simulation(candidate))
    returns += mean.value - returns.mean()
    members = np.ptp([_tails(own - own.mean()) for own in returns], axis=0) / 2
    quantile, cvar = (
        Estimate(figure, figure, figure).widened(mean.value - mean.lower + more, mean.upper - mean.value + more)
        for figure, more in zip(_tails(returns), np.add(gaps, np.hypot(noises, members)).tolist(), strict=True)
    )
    return _record(quantile, cvar, "simulator", np.quantile(returns, LEVELS))


def _with_reward_noise(models: FittedModels, simulation: Simulation) -> np.ndarray:
    """A simulator gives expected rewards. Each rollout also gets the summed reward errors of a held-out episode."""
    study, residuals = models.study, models.simulators.best.residuals
    log = residuals.log
    errors = residuals.errors[:, 0] * log.rewards.std() * study.gamma**log.timesteps * (log.timesteps < study.horizon)
    sums = np.add.reduceat(errors, log.offsets[:-1])
    return simulation.returns + np.random.default_rng(study.seed).choice(sums - sums.mean(), simulation.returns.shape)


def _tails(returns: np.ndarray) -> tuple[float, float]:
    return float(np.quantile(returns, TAIL)), tail_mean(returns.ravel(), np.ones(returns.size))
