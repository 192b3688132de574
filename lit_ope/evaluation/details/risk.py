"""The distribution of returns, and its bad end."""

from typing import Any

import numpy as np

from lit_ope.core.checks import objections
from lit_ope.core.estimate import Estimate, withheld
from lit_ope.evaluation.case import Case
from lit_ope.evaluation.estimators.simulated import MODEL
from lit_ope.evaluation.ladder import Assessment
from lit_ope.functional.score import orthogonal_score
from lit_ope.functional.tails import TAIL, quantiles, tail_estimates, tail_mean
from lit_ope.functional.weight_checks import WEIGHT_CHECKS, weight_diagnostics
from lit_ope.simulation.rollouts import Rollouts

LEVELS = np.arange(1, 20) / 20
MIN_EFFECTIVE = 50  # episodes, so that five or so are in the tail


def risk(case: Case, found: Assessment) -> dict[str, Any]:
    if found.doubts or found.estimator is None:
        return _record(withheld(found.doubts[0]))
    study, result = case.study, _record(withheld("Its estimator gives no distribution of returns."))
    if len(case.episodes) and (study.on_policy or not case.candidate.traits.given or found.overlap is not None):
        result = _from_weights(case, found.headline)
    simulated = found.estimates.get(MODEL.name)
    if result["source"] is None and simulated and simulated.supported and not study.one_step:
        result = _from_simulator(case, simulated)
    return result


def _record(
    quantile: Estimate, cvar: Estimate | None = None, source: str | None = None, spread: Any = ()
) -> dict[str, Any]:
    tails = {"quantile_10": quantile, "cvar_10": cvar or quantile}
    figures = {name: each.figures() | {"reasons": list(each.objections)} for name, each in tails.items()}
    return figures | {"source": source, "quantiles": list(map(float, spread)), "reasons": list(quantile.objections)}


def _from_weights(case: Case, mean: Estimate) -> dict[str, Any]:
    study, own = case.study, case.weights
    figures = weight_diagnostics(own, case.units)
    if figures["ess"] < MIN_EFFECTIVE or objections(figures, WEIGHT_CHECKS):
        reason = f"The weights of whole episodes are too uneven: the effective sample size is {figures['ess']:.0f}."
        advice = " Add `model` to --estimators to simulate them." if case.candidate.traits.acts else ""
        return _record(withheld(reason if study.one_step else reason + advice))
    returns, weights = own.episodes.returns(study.gamma), np.exp(own.final_logs - own.final_logs.max())
    bias = np.array(mean.bias if study.cut.any() else (0.0, 0.0)).clip(min=0)
    if case.candidate.traits.given and (study.episodes.log_probs is None or case.candidate.traits.exact):
        # Such weights may be a little off. How far their mean is from the headline measures that.
        bias += abs(np.average(returns, weights=weights) - mean.value)
    sign = study.direction
    quantile, cvar = (
        each.times(sign).adding(bias=tuple(bias)) for each in tail_estimates(sign * returns, weights, case.units)
    )
    return _record(quantile, cvar, "weights", quantiles(returns, weights, LEVELS))


def _from_simulator(case: Case, mean: Estimate) -> dict[str, Any]:
    """The simulator must first give the logged tail for an imitation of the logging policy. That gap widens ours."""
    study = case.study
    if study.cut.mean() > TAIL / 2 or len(study.whole_indices) < MIN_EFFECTIVE:
        return _record(withheld("The log has too few whole episodes to test the simulator's distribution of returns."))
    sign, mean = study.direction, mean.times(study.direction)
    real = tail_estimates(sign * study.returns, study.whole.relative_weights, study.whole.units)
    imitated = _tails(sign * _with_reward_noise(case, case.nuisances.simulated.imitation))
    gaps = np.array([abs(each.value - figure) for each, figure in zip(real, imitated, strict=True)])
    noises = np.array([each.width / 2 for each in real])
    if max(gaps - noises) > 0.3 * study.returns.std():
        return _record(withheld("The simulator does not reproduce the bad end of the logged returns."))
    returns = sign * _with_reward_noise(case, case.rollouts)
    returns += mean.value - returns.mean()
    members = np.ptp([_tails(own - own.mean()) for own in returns], axis=0) / 2
    quantile, cvar = (
        Estimate(figure, figure - (mean.value - mean.lower) - more, figure + (mean.upper - mean.value) + more)
        for figure, more in zip(_tails(returns), (gaps + np.hypot(noises, members)).tolist(), strict=True)
    )
    return _record(quantile.times(sign), cvar.times(sign), "simulator", np.quantile(sign * returns, LEVELS))


def _with_reward_noise(case: Case, found: Rollouts) -> np.ndarray:
    """A learned simulator gives expected rewards. Each rollout also gets the summed errors of a held-out episode."""
    study, backtest = case.study, case.nuisances.simulated.backtest
    log = backtest.design.log
    sums = orthogonal_score(
        log, 0, backtest.reward_errors() * log.discounts(study.gamma) * (log.timesteps < study.horizon)
    )
    return found.returns + np.random.default_rng(study.seed).choice(sums - sums.mean(), found.returns.shape)


def _tails(returns: np.ndarray) -> tuple[float, float]:
    return float(np.quantile(returns, TAIL)), tail_mean(returns.ravel(), np.ones(returns.size))
