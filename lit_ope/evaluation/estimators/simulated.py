"""The estimators that roll a candidate out in a simulator."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri, stdtrit

from lit_ope.core.checks import Check, Figures, checked
from lit_ope.core.estimate import Estimate, withheld
from lit_ope.evaluation import needs
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.estimators.marginal import MIS, REMEMBERING, model_assumptions
from lit_ope.evaluation.needs import Traits
from lit_ope.evaluation.study import Study
from lit_ope.functional.horizons import discounted_steps
from lit_ope.functional.monte_carlo import allow_for_cut, cut_objection

if TYPE_CHECKING:
    from lit_ope.evaluation.case import Case
    from lit_ope.simulation.rollouts import Rollouts

MAX_SURPRISING = 0.1
ACTION_CHECKS = (
    Check("unlogged_share", 0.05, "{unlogged_share:.0%} of its actions were never logged."),
    Check(
        lambda figures: figures["surprising_share"] / max(figures["unexplained_share"], MAX_SURPRISING),
        1.0,
        "{surprising_share:.0%} of its actions are ones that the logging policy hardly takes in such a state, and that "
        "policy varied its actions too little to show what they do.",
    ),
)
ROLLOUT_CHECKS = (
    *ACTION_CHECKS,
    Check("far_share", 0.6, "{far_share:.0%} of its steps are far from every logged step."),
    Check(
        "disagreement",
        4.0,
        "The learned simulators disagree {disagreement:.0f} times as much on its steps as on logged ones.",
    ),
)


def return_scale(study: Study, value: float) -> float:
    """How much the logged returns vary, or how far a simulated `value` is from them, if that is more."""
    if not len(study.whole_indices):
        return float(np.ptp(study.episodes.rewards) * discounted_steps(study.model_horizon, study.gamma))
    return float(max(np.ptp(np.quantile(study.returns, [0.05, 0.95])), abs(value - study.returns.mean())))


def untested_share(figures: Figures, escaped: float = 0.0) -> float:
    """No backtest reaches steps that are far from the log. One logged step in a hundred is that far itself."""
    return max((figures["far_share"] - escaped) / max(1 - escaped, 1e-9) - 0.01, figures["unlogged_share"])


class Simulated(Estimator):
    """The mean simulated return, corrected by the backtest."""

    name, label, needs, rung = "model", "simulator", (*needs.MODELLING, needs.ANY_STATE), 5

    def by_default(self, study: Study, traits: Traits) -> bool:
        return not study.on_policy and not study.one_step

    def weighs_actions(self, study: Study, traits: Traits) -> bool:
        """Over many continuous decisions, the `ROLLOUT_CHECKS` stand in for the test of overlap."""
        return study.one_step or study.spaces.discrete

    def uses(self, study: Study, traits: Traits) -> set[str]:
        return MIS.uses(study, traits) if study.one_step else {"simulated"}

    def confounding_test(self, study: Study) -> str:
        return "confounding" if study.one_step else "simulator_confounding"

    def run(self, case: Case) -> Estimate:
        study = case.study
        if study.one_step:  # only the reward is left to simulate
            return checked(MIS.run(case), MIS.checks)
        simulator = case.nuisances.simulated.simulator
        if case.outcome and case.outcome not in simulator.outcome_names:
            return withheld(f"The simulator does not predict `{case.outcome}`.")
        if case.candidate.is_cross_fitted and not study.spaces.discrete:
            return withheld("The simulators learned the same noise as the policy, and no weights can take that out.")
        found = case.rollouts
        figures = case.nuisances.simulated.coverage.figures(found) | {"forgotten_share": simulator.forgotten}
        mean, (error, member_errors) = self._mean(case, found), self._backtest(case, found)
        # A correction that is no larger than its own noise does not move the value.
        noise = math.sqrt(error.sampling_variance)
        value = mean.value + error.value * max(1 - noise**2 / max(error.value**2, 1e-300), 0)
        spread = _member_spread(found.returns + member_errors[:, None])
        scale = return_scale(study, value)
        untested = untested_share(figures, found.escaped) * scale + float(np.finfo(np.float32).eps) * abs(value)
        # A rollout that escaped was ended there, so the rest of its return is missing, and that has a known sign.
        missing = found.escaped * scale * np.sign(float(found.steps.rewards.mean()))
        bias = untested + max(-missing, 0), untested + max(missing, 0)
        estimate = (mean + error).adding(spread**2, bias).moved_to(value).assuming(*model_assumptions(case))
        estimate = estimate.noting(**figures, member_spread=spread, backtest_error=error.value, backtest_noise=noise)
        if simulator.shrinks and not study.spaces.discrete:
            estimate = _with_open_end(estimate, study)
        return checked(estimate, (*ROLLOUT_CHECKS, REMEMBERING))

    def _mean(self, case: Case, found: Rollouts) -> Estimate:
        """A start's rollouts are one score, so their noise is in its influence. A pool's starts are other units."""
        returns = found.returns.mean(axis=0)
        if case.study.starts is None or case.members is not None:
            return Estimate.from_scores(returns, case.study.episodes.units[found.starts])
        return Estimate.from_scores(returns, found.starts).unpaired()

    def _backtest(self, case: Case, found: Rollouts) -> tuple[Estimate, np.ndarray]:
        """The real value less the simulated one, and that for each member."""
        study = case.study
        backtest = case.nuisances.simulated.backtest_on(case.episodes if case.candidate.optimised else case.population)
        backtest = backtest.with_reward(case.outcome) if case.outcome else backtest
        tested = backtest.design.episodes
        ratios = case.ratios[study.episodes.rows(tested)] if study.spaces.discrete else None
        scores, member_errors = backtest.errors(found, ratios, study.gamma, study.model_horizon)
        # The posterior for a normal prior on the error. Over hundreds of steps the measurement says less than that.
        usual = backtest.simulator.usual_error * (return_scale(study, float(found.returns.mean())) or 1)
        trust = 1 / (1 + scores.var() / len(scores) / usual**2)
        scores = trust * scores.mean() + trust**0.5 * (scores - scores.mean())
        return Estimate.from_scores(scores, study.episodes.units[tested]), trust * member_errors


def _member_spread(returns: np.ndarray) -> float:
    """How far corrected members [members, B] differ beyond their rollouts' noise, widened because they are few."""
    members, count = returns.shape
    if members == 1:
        return 0.0
    variance = returns.mean(axis=1).var(ddof=1) - returns.var(axis=0, ddof=1).mean() / count
    return math.sqrt(max(variance, 0)) * stdtrit(members - 1, 0.975) / ndtri(0.975)


def _with_open_end(estimate: Estimate, study: Study) -> Estimate:
    """A learned model pulls rollouts back to the logs, so it understates how far from them a policy's value is.

    The backtest measures that for discrete actions, which it weights exactly, but not for continuous ones.
    """
    if not len(study.whole_indices) or not np.ptp(study.returns):
        return estimate
    low, high = np.quantile(study.returns, [0.1, 0.9])
    inside = low < estimate.value < high
    if inside and estimate.diagnostics["surprising_share"] <= MAX_SURPRISING:
        return estimate
    cause = "It acts unlike the logs" if inside else "Its value is at the edge of the logged returns"
    bias, side = ((0, math.inf), "higher") if estimate.value >= study.returns.mean() else ((math.inf, 0), "lower")
    return estimate.adding(bias=bias).noting(
        f"{cause}, and a learned simulator cannot say how much {side} the truth may be."
    )


class Assisted(Estimator):
    """Simulated returns from many starts, corrected by the real returns of episodes that the simulator never saw.

    A score is G_i - M(start_i) + the mean of M over the pool, with M the member that holds episode i out. A poor model
    makes the scores vary more but leaves their mean right.
    """

    name, label, rung = "assisted", "simulator, corrected by real episodes", 1
    needs = (needs.ON_POLICY, needs.STARTS, *needs.MODELLING, needs.ANY_STATE)
    checks = (
        Check(
            "start_shift", 5.0, "The given start states differ from the logged ones, so the log cannot correct them."
        ),
    )

    def by_default(self, study: Study, traits: Traits) -> bool:
        return True

    def uses(self, study: Study, traits: Traits) -> set[str]:
        return {"simulated"}

    def run(self, case: Case) -> Estimate:
        study, simulated, policy = case.study, case.nuisances.simulated, case.candidate.policy
        if objection := cut_objection(study.episodes, study.horizon):
            return withheld(objection)
        if case.outcome:
            return withheld("It values only the reward.")
        simulation, count = simulated.simulation, len(study.whole)
        assert study.starts is not None
        pool = np.random.default_rng(study.seed).permutation(len(study.starts))[:2000]
        pooled = replace(simulation, pool=study.starts).run(policy, pool, 1).returns
        repeats = np.clip(len(simulation.spread(study.whole_indices, policy)) // count, 1, 32)
        logged = simulation.run(policy, study.whole_indices.repeat(repeats), 2).returns
        logged = logged.reshape(-1, count, repeats).mean(axis=2)
        member = simulation.simulator.held_out_members(simulated.states)[study.whole_indices]
        scores = study.returns - logged[member, np.arange(count)] + pooled.mean(axis=1)[member]
        found = Estimate.from_scores(scores, study.episodes.units[study.whole_indices], study.whole.weights)
        # The model errs on rare starts, which a few episodes can miss. Members that disagree on the pool reveal them.
        unseen = 2.2 * math.sqrt(pooled.var(axis=0).mean() / count)
        found = found.adding(pooled.mean(axis=0).var() / len(pool)).reaching(found.value - unseen, found.value + unseen)
        sampling_error = pooled.std() * math.sqrt(1 / count + 1 / len(pool)) + 2e-7 * abs(found.value) + 1e-300
        found = found.noting(
            ess=count,
            start_shift=float(
                abs(np.average(logged.mean(axis=0), weights=study.whole.weights) - pooled.mean()) / sampling_error
            ),
        )
        return allow_for_cut(found, study.returns, int(study.cut.sum()))


MODEL, ASSISTED = Simulated(), Assisted()
