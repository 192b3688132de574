"""The estimators that roll a candidate out in learned simulators: `model` and `assisted`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from lit_ope.core.estimate import Estimate
from lit_ope.core.seeding import seeded
from lit_ope.data.transitions import Transitions
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.fitted.coverage import Shares
from lit_ope.evaluation.fitted.simulation import Simulation, nearest_known, simulate
from lit_ope.functional.intervals import hull, mean_interval
from lit_ope.functional.residual_checks import explained_variance
from lit_ope.models.dynamics import MEMBERS

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels

MAX_SURPRISING = 0.1
GROUP_STARTS, MAX_GROUPS = 8, 8
EDGE = 0.1  # of the logged returns, at either end
SIMULATED_STEPS = 100_000  # for each member; a quarter of it for a policy with memory, which costs far more
MAX_POOL = 2000


class Simulator:
    def __init__(self, models: "FittedModels") -> None:
        self.models, self.study = models, models.study

    def run(self, candidate: Candidate, starts: np.ndarray, stream: int = 0) -> Simulation:
        study, dynamics = self.study, self.models.dynamics
        each = torch.from_numpy(starts).expand(MEMBERS, -1, -1)
        with seeded(study.seed, 3, stream):
            return simulate(dynamics, candidate.policy, each, study.gamma, study.model_horizon, study.spaces)

    def from_starts(self, candidate: Candidate, share: Callable[..., list[Simulation]] | None = None) -> Simulation:
        """Rollouts from the start states. `share(work, count)` deals groups of them out to ranks.

        The groups and their seeds do not depend on the number of ranks, so neither does the result.
        """
        study = self.study
        budget = SIMULATED_STEPS // (1 if candidate.policy.context == 1 else 4)
        count = int(np.clip(budget // study.model_horizon, 16, 4096 if share is None else 256))
        starts = self._pool[np.resize(np.random.default_rng(study.seed).permutation(len(self._pool)), count)]
        if share is None:
            return self.run(candidate, starts)
        groups = np.array_split(starts, min(count // GROUP_STARTS, MAX_GROUPS))
        return Simulation.join(share(lambda index: self.run(candidate, groups[index], 3 + index), len(groups)))

    @property
    def _pool(self) -> np.ndarray:
        return self.study.logged_starts if self.study.starts is None else self.study.starts

    def model(self, candidate: Candidate) -> Estimate:
        """The mean simulated return, bounded only on the sides where a learned model is not known to err."""
        study, found = self.study, candidate.simulation or self.from_starts(candidate)
        shares = self.models.coverage.shares(found.observations, found.actions)
        shares = replace(shares, far=shares.far + (1 - shares.far) * found.escaped)
        disagreement = (
            self._disagreement(found.observations, nearest_known(found.actions, study.spaces))
            / self._usual_disagreement
        )

        value, values = float(found.returns.mean()), found.returns.mean(axis=1)
        # Members differ in data and in training. One more would land this far off; the starts are a sample too.
        member_error = stdtrit(MEMBERS - 1, 0.975) * values.std(ddof=1)
        start_error = 1.96 * found.returns.std() / math.sqrt(min(len(self._pool), found.returns.shape[1]))
        half_width = math.hypot(member_error, start_error) + self.models.coverage.allowance(shares)
        diagnostics = shares.figures(smooth=not study.spaces.discrete and study.model_horizon > 1)
        diagnostics |= {"disagreement": disagreement, "member_spread": float(values.std(ddof=1))}
        diagnostics["hidden_share"] = self._hidden_share
        estimate = Estimate(value, value - half_width, value + half_width, diagnostics=diagnostics)
        return self._open_ends(estimate, shares)

    def _open_ends(self, estimate: Estimate, shares: Shares) -> Estimate:
        """A learned model pulls rollouts back to the logs, so it understates how far from them a policy's value is."""
        study = self.study
        if study.model_horizon == 1 or study.cut_objection or not np.ptp(study.returns):
            return estimate
        low, high = np.quantile(study.returns, [EDGE, 1 - EDGE])
        if low < estimate.value < high and shares.surprising <= MAX_SURPRISING:
            return estimate
        cause = (
            "It acts unlike the logs"
            if low < estimate.value < high
            else "Its value is at the edge of the logged returns"
        )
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
        study = self.study
        if not len(study.whole_indices):
            return study.for_whole_log(Estimate(math.nan))
        assert study.starts is not None
        rng, count = np.random.default_rng(study.seed), len(study.whole)
        pool = self.run(candidate, rng.permutation(study.starts)[:MAX_POOL], stream=1).returns
        repeats = int(np.clip(SIMULATED_STEPS // (study.model_horizon * count), 1, 32))
        starts = study.logged_starts[study.whole_indices]
        logged = (
            self.run(candidate, starts.repeat(repeats, axis=0), stream=2)
            .returns.reshape(MEMBERS, count, repeats)
            .mean(axis=2)
        )
        member = self.models.dynamics.folds(study.episodes)[study.whole_indices]
        predicted = logged[member, np.arange(count)]
        terms = study.returns - predicted + pool.mean(axis=1)[member]

        value = float(terms.mean())
        # The model errs on rare starts, which a few episodes can miss. Members that disagree on the pool reveal them.
        unseen = 1.96 * math.sqrt(pool.var(axis=0, ddof=1).mean() / count)
        lower, upper = hull(mean_interval(terms, seed=study.seed), (value - unseen, value + unseen))
        pool_error = 1.96 * pool.mean(axis=0).std() / math.sqrt(pool.shape[1])
        lower, upper = value - math.hypot(value - lower, pool_error), value + math.hypot(upper - value, pool_error)
        estimate = study.for_whole_log(Estimate(value, lower, upper, diagnostics={"ess": count}))
        sampling_error = pool.std() * math.sqrt(1 / count + 1 / pool.shape[1])
        if abs(logged.mean() - pool.mean()) > 5 * sampling_error + 1e-6 * abs(value):
            return estimate.objecting(
                "The given start states differ from the logged ones, so the log cannot correct them."
            )
        return estimate

    @cached_property
    def _checking(self) -> tuple[np.ndarray, Transitions]:
        rows = self.models.dynamics.checking_rows(self.study.episodes)
        return rows, Transitions.of(self.study.episodes).take(torch.from_numpy(rows))

    @torch.no_grad()
    def _disagreement(self, observations: Tensor, actions: Tensor) -> float:
        dynamics = self.models.dynamics
        predicted = dynamics(dynamics.inputs(observations, actions).expand(MEMBERS, -1, -1))
        parts = (
            predicted.reward[..., None],
            predicted.step * dynamics.states.moving,
            predicted.level_logits.softmax(dim=-1),
        )
        return float(torch.cat(parts, dim=-1).var(dim=0).sum(dim=-1).sqrt().mean())

    @cached_property
    def _usual_disagreement(self) -> float:
        _, steps = self._checking
        return self._disagreement(steps.observations, steps.actions) + 1e-3

    @cached_property
    @torch.no_grad()
    def _hidden_share(self) -> float:
        """How much of the rewards' variance the model gets wrong, while the past or the clock predicts it."""
        log, dynamics, (rows, steps) = self.study.episodes, self.models.dynamics, self._checking
        predicted = dynamics(dynamics.inputs(steps.observations, steps.actions).expand(MEMBERS, -1, -1)).reward.mean(
            dim=0
        )
        residuals = (dynamics.standardize_reward(steps.rewards) - predicted).double().numpy()
        time, actions = log.timesteps[rows], dynamics.actions(steps.actions).numpy()[:, :8]
        previous = rows - (time > 0)
        period = time * 8 // log.lengths.max()
        past = [
            log.features[rows - time, :16],
            log.features[previous, :16],
            (log.rewards[previous] * (time > 0))[:, None],
        ]
        history = np.column_stack([*past, period[:, None] == np.arange(8)])
        history -= history.mean(axis=0)
        joint = (history[:, :, None] * (actions - actions.mean(axis=0))[:, None]).reshape(len(rows), -1)
        return explained_variance(residuals, np.column_stack([history, joint])) * (self.study.model_horizon > 1)
