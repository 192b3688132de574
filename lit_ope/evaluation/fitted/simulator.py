"""A candidate's rollouts in the learned simulators, and the estimates that rest on them."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from lit_ope.core.estimate import Estimate
from lit_ope.core.policy import Policy
from lit_ope.core.seeding import seeded
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.fitted.backtest import Backtest
from lit_ope.evaluation.fitted.coverage import COMPARED_STEPS, Shares
from lit_ope.evaluation.fitted.simulation import Simulation, nearest_known, simulate
from lit_ope.functional.intervals import by_unit, from_terms, hull, mean_interval
from lit_ope.functional.monte_carlo import allow_for_cut, cut_objection
from lit_ope.models.dynamics import DynamicsEnsemble
from lit_ope.nets.dynamics_net import MEMBERS

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels

MAX_SURPRISING = 0.1
GROUP_STARTS, MAX_GROUPS = (48, 12), 8  # starts in a group, for a policy without memory and with it
EDGE = 0.1  # of the logged returns, at either end
SIMULATED_STEPS = 100_000  # for each member; a quarter of it for a policy with memory, which costs far more
MAX_POOL = 2000
PRIOR_ERROR = 0.15  # of the scale of returns: how far off a large simulator usually is near the log, at most


class Simulator:
    def __init__(self, models: "FittedModels") -> None:
        self.models, self.study = models, models.study
        self._backtests: dict[bytes, Backtest] = {}

    @cached_property
    def dynamics(self) -> DynamicsEnsemble:
        return self.models.simulators.best.dynamics

    @cached_property
    def _on_device(self) -> DynamicsEnsemble:
        """The copy that rollouts run in. The checks, which work in NumPy, keep theirs on the CPU."""
        return copy.deepcopy(self.dynamics).to(self.models.cache.device)

    def backtest(self, judges: np.ndarray) -> Backtest:
        if (key := judges.tobytes()) not in self._backtests:
            self._backtests[key] = Backtest(self.models, judges)
        return self._backtests[key]

    def first_states(self, given: bool) -> Tensor:
        """The states of the `given` pool of starts, or of the logged starts."""
        study, memory = self.study, self.dynamics.net.memory
        pool = study.starts if given and study.starts is not None else study.logged_starts
        places = self.models.confounding.places if memory.recall.order else None
        places = np.zeros(len(pool)) if places is None else np.resize(places, len(pool))
        return memory.start(torch.from_numpy(pool), torch.from_numpy(places).float())

    def run(self, policy: Policy, starts: Tensor, stream: int = 0) -> Simulation:
        study, dynamics = self.study, self._on_device
        # `seeded` seeds the current GPU, so that must be the simulators' one.
        with torch.accelerator.device_index(dynamics.device.index), seeded(study.seed, 3, stream):
            return simulate(dynamics, policy, starts.expand(MEMBERS, -1, -1), study.gamma, study.model_horizon)

    def from_starts(
        self, policy: Policy, share: Callable[..., list[Simulation]] | None = None, among: np.ndarray | None = None
    ) -> Simulation:
        """Rollouts from the start states, or from those `among` [E] the logged. `share` deals groups out to ranks.

        The groups and their seeds do not depend on the number of ranks, so neither does the result.
        """
        study = self.study
        pool = self.first_states(given=True) if among is None else self.first_states(given=False)[among]
        budget = SIMULATED_STEPS // (1 if policy.context == 1 else 4)
        count = int(np.clip(budget // study.model_horizon, 16, 4096 if share is None else 256))
        starts = pool[np.resize(np.random.default_rng(study.seed).permutation(len(pool)), count)]
        if share is None:
            return self.run(policy, starts)
        groups = starts.tensor_split(int(np.clip(count // GROUP_STARTS[policy.context > 1], 1, MAX_GROUPS)))
        return Simulation.join(share(lambda index: self.run(policy, groups[index], 3 + index), len(groups)))

    def simulation(self, candidate: Candidate) -> Simulation:
        return candidate.simulation or candidate.once("simulation", lambda: self.from_starts(candidate.policy))

    @cached_property
    def imitation(self) -> Simulation:
        """Rollouts of the fitted logging policy, whose real returns the log holds."""
        return self.from_starts(self.models.behavior.policy())

    def model(self, candidate: Candidate, among: np.ndarray | None = None) -> Estimate:
        """The mean simulated return. Its interval holds the error that the backtest measures, and that one's own."""
        study, coverage = self.study, self.models.coverage
        found = self.simulation(candidate) if among is None else self.from_starts(candidate.policy, among=among)
        measured, raw = self.backtest(candidate.judges).measure(candidate, found), float(found.returns.mean())
        if self.models.long_and_wide:
            measured = measured.given_prior(PRIOR_ERROR * coverage.scale(raw))
        counted = np.full(len(study.episodes), float(study.starts is None)) if among is None else among / among.mean()
        starts = (measured.start_values - np.mean(counted * measured.start_values)) * counted
        corrected = from_terms(raw + starts + measured.errors, study.episodes.units, study.seed)
        # A correction that is no larger than its own noise does not move the value.
        error, by_units = float(measured.errors.mean()), by_unit(measured.errors, study.episodes.units)
        noise = float(by_units.std() / math.sqrt(len(by_units)))
        value = raw + error * max(1 - noise**2 / max(error**2, 1e-300), 0)

        # Once corrected, the members differ only by errors that the logged steps cannot show, and by their rollouts.
        count, members = found.returns.shape[1], found.returns.mean(axis=1) + measured.member_errors
        rollout_variance = found.returns.var(axis=0, ddof=1).mean() / count
        spread = math.sqrt(max(members.var(ddof=1) - rollout_variance, 0))
        sampling = math.sqrt(found.returns.mean(axis=0).var() / count)
        shares, disagreement = self.strangeness(found)
        allowance = coverage.allowance(
            replace(shares, far=(shares.far - found.escaped) / max(1 - found.escaped, 1e-9)), value
        )
        # A rollout that escaped was ended there, so the rest of its return is missing, and that has a known sign.
        missing = found.escaped * coverage.scale(value) * np.sign(float(found.steps.rewards.mean()))
        half = (corrected.upper - corrected.lower) / 2
        more = math.hypot(half, stdtrit(MEMBERS - 1, 0.975) * spread, 1.96 * sampling) - half + allowance
        estimate = (
            corrected.widened(more + max(-missing, 0), more + max(missing, 0))
            .moved_to(value)
            .noting(
                **shares.figures(),
                disagreement=disagreement,
                member_spread=spread,
                backtest_error=error,
                backtest_noise=noise,
            )
        )
        return self._open_ends(estimate, shares)

    @torch.no_grad()
    def strangeness(self, found: Simulation) -> tuple[Shares, float]:
        """How unlike the log the rollouts are, and the members' disagreement there over that on logged steps."""
        states, actions = found.steps.states[:COMPARED_STEPS], found.steps.actions[:COMPARED_STEPS]
        shares = self.models.coverage.shares(states, actions)
        disagreement = self.dynamics.disagreement(states, nearest_known(actions, self.study.spaces)).mean()
        return replace(shares, far=shares.far + (1 - shares.far) * found.escaped), float(
            disagreement
        ) / self.usual_disagreement

    def _open_ends(self, estimate: Estimate, shares: Shares) -> Estimate:
        """A learned model pulls rollouts back to the logs, so it understates how far from them a policy's value is.

        The backtest measures that for discrete actions, which it weights exactly, but not for continuous ones.
        """
        study = self.study
        if study.spaces.discrete or not len(study.whole_indices) or not np.ptp(study.returns):
            return estimate
        low, high = np.quantile(study.returns, [EDGE, 1 - EDGE])
        inside = low < estimate.value < high
        if inside and shares.surprising <= MAX_SURPRISING:
            return estimate
        cause = "It acts unlike the logs" if inside else "Its value is at the edge of the logged returns"
        if estimate.value >= study.returns.mean():
            estimate, side = replace(estimate, upper=math.inf), "higher"
        else:
            estimate, side = replace(estimate, lower=-math.inf), "lower"
        return estimate.noting(f"{cause}, and a learned simulator cannot say how much {side} the truth may be.")

    def assisted(self, candidate: Candidate) -> Estimate:
        """Simulated returns from many starts, corrected by the real returns of episodes that the simulator never saw.

        A term is G_i - M(start_i) + mean of M over the pool, with M the member that holds episode i out. A poor model
        makes the terms vary more but leaves their mean right.
        """
        study, policy = self.study, candidate.policy
        if objection := cut_objection(study.episodes, study.horizon):
            return Estimate(math.nan).objecting(objection)
        given, count = self.first_states(given=True), len(study.whole)
        pool = self.run(policy, given[np.random.default_rng(study.seed).permutation(len(given))[:MAX_POOL]], 1).returns
        repeats = int(np.clip(SIMULATED_STEPS // (study.model_horizon * count), 1, 32))
        starts = self.first_states(given=False)[study.whole_indices].repeat_interleave(repeats, dim=0)
        logged = self.run(policy, starts, stream=2).returns.reshape(MEMBERS, count, repeats).mean(axis=2)
        member = self.dynamics.folds(study.episodes)[study.whole_indices]
        terms = study.returns - logged[member, np.arange(count)] + pool.mean(axis=1)[member]

        value = float(terms.mean())
        # The model errs on rare starts, which a few episodes can miss. Members that disagree on the pool reveal them.
        unseen = 1.96 * math.sqrt(pool.var(axis=0, ddof=1).mean() / count)
        sampled = mean_interval(by_unit(terms, study.whole.units), seed=study.seed)
        lower, upper = hull(sampled, (value - unseen, value + unseen))
        pool_error = 1.96 * pool.mean(axis=0).std() / math.sqrt(pool.shape[1])
        lower, upper = value - math.hypot(value - lower, pool_error), value + math.hypot(upper - value, pool_error)
        sampling_error = pool.std() * math.sqrt(1 / count + 1 / pool.shape[1]) + 2e-7 * abs(value) + 1e-300
        figures = {"ess": count, "start_shift": float(abs(logged.mean() - pool.mean()) / sampling_error)}
        return allow_for_cut(Estimate(value, lower, upper, diagnostics=figures), study.returns, int(study.cut.sum()))

    def summary(self) -> dict[str, Any]:
        """For the report: what the simulators are, and how they do on held-out episodes and end to end."""
        net, errors = self.dynamics.net, self.models.simulators.best.residuals.errors
        kinds = {
            "states that repeat": net.coder.columns,
            "values that stick or recur exactly": net.coder.options,
            "a mixture of normals": net.normals > 1,
        }
        explained = (1 - np.mean(errors**2, axis=0)).clip(0, 1)
        return {
            "memory": net.memory.recall.describe(),
            "next_state": [name for name, used in kinds.items() if used],
            "reward_explained": float(explained[0]),
            "state_explained": float(explained[2:].mean()),
            "fitted_logger_value": float(self.imitation.returns.mean()),
        }

    @cached_property
    @torch.no_grad()
    def usual_disagreement(self) -> float:
        log = self.models.simulators.best.states
        steps = (torch.from_numpy(column[:: log.steps // 4096 + 1]) for column in (log.features, log.action_rows))
        return float(self.dynamics.disagreement(*steps).mean()) + 0.01
