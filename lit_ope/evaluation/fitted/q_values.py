"""FQE's estimate, and the action values that the doubly robust estimators use.

The networks learn features. The last layer is then solved exactly for every horizon, which takes thousands of Bellman
backups out of the optimiser's hands and is cheap enough to repeat for a jackknife.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from lit_ope.core.episodes import Episodes
from lit_ope.core.estimate import Estimate
from lit_ope.data.transitions import Transitions, assign_folds
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.fitted import cache
from lit_ope.evaluation.fitted.coverage import USUAL, Coverage
from lit_ope.evaluation.study import Study
from lit_ope.functional.horizons import discounted_steps, linear_fqe
from lit_ope.models.fqe import FittedQ

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels

GROUPS = 20  # of episodes, for the jackknife
SOLVED_STEPS = 200_000
CONVERGED = 0.05  # the most that solving may move the value, as a share of the largest typical return
CHUNK = 4096


def train_networks(models: "FittedModels", log: Episodes, candidates: list[Candidate]) -> list["QValues"]:
    """Networks for every candidate, trained side by side, except for those that the cache holds."""
    study, coverage, transitions = models.study, models.coverage, Transitions.of(log)
    draws = 2 if models.large else 8
    next_actions = [coverage.clamp(c.draws(transitions.next_observations, draws, stream=0)) for c in candidates]
    blank = partial(FittedQ, study.gamma, study.model_horizon, bf16=models.large)
    paths = [models.cache.path(blank(), log, models.fqe_steps, actions.numpy().tobytes()) for actions in next_actions]
    nets = {index: net for index, path in enumerate(paths) if (net := cache.load(FittedQ, path)) is not None}
    if missing := [index for index in range(len(paths)) if index not in nets]:
        together = blank(len(missing))
        together.next_actions = torch.stack([next_actions[index] for index in missing])
        models.cache.fit(together, log, models.fqe_steps, "FQE")
        for index, net in zip(missing, together.split(), strict=True):
            nets[index] = net.requires_grad_(False)
            cache.store(net, paths[index])
    return [QValues(study, log, transitions, c, nets[i], next_actions[i], coverage) for i, c in enumerate(candidates)]


@dataclass(frozen=True, eq=False)
class QValues:
    study: Study
    log: Episodes
    transitions: Transitions
    candidate: Candidate
    model: FittedQ
    next_actions: Tensor
    coverage: Coverage

    def _features(self, observations: Tensor, actions: Tensor) -> Tensor:
        """[2, B, F]: each network's features, averaged over the actions [B, draws, ...], and a constant."""
        inputs = self.model.inputs(observations[:, None].expand(-1, actions.shape[1], -1), actions)
        features = self.model.net.features(inputs.flatten(0, 1).expand(2, -1, -1)).unflatten(1, actions.shape[:2])
        return torch.nn.functional.pad(features.mean(dim=2), (0, 1), value=1.0).double()

    @cached_property
    def _groups(self) -> np.ndarray:
        """Group g lies in the training fold of network g % 2."""
        return assign_folds(len(self.log), GROUPS, self.study.seed)

    @cached_property
    def _sums(self) -> np.ndarray:
        """[groups, 2, F, 2F + 1]: the sums that `linear_fqe` takes, side by side."""
        usable = np.random.default_rng(self.study.seed).permutation(self.model.usable_rows(self.log))[:SOLVED_STEPS]
        group, size = self._groups[self.log.episode_index[usable]], self.model.hparams["width"] + 1
        sums = torch.zeros(min(GROUPS, len(self.log)), 2, size, 2 * size + 1, dtype=torch.float64)
        for index, total in enumerate(sums):
            for rows in torch.from_numpy(usable[group == index]).split(CHUNK):
                steps = self.transitions.take(rows)
                features = self._features(steps.observations, steps.actions[:, None])
                following = self._features(steps.next_observations, self.next_actions[rows]) * ~steps.terminal[:, None]
                rewards = torch.from_numpy(self.log.rewards[rows.numpy()]).expand(2, -1)[..., None]
                total += features.mT @ torch.cat([features, rewards, following], dim=-1)
        return sums.numpy()

    def _solve(self, sums: np.ndarray) -> np.ndarray:
        size = len(sums)
        return linear_fqe(
            sums[:, :size], sums[:, size], sums[:, size + 1 :], self.study.gamma, self.study.model_horizon
        )

    @cached_property
    def _starts(self) -> tuple[Tensor, Tensor]:
        """The real log's start states, some thousands at most, and the candidate's actions there."""
        starts = torch.from_numpy(np.random.default_rng(self.study.seed).permutation(self.study.logged_starts)[:CHUNK])
        return starts, self.coverage.clamp(self.candidate.draws(starts, max(32_768 // len(starts), 8), stream=1))

    @cached_property
    def _start_features(self) -> np.ndarray:
        return self._features(*self._starts).numpy()

    @np.errstate(over="ignore", invalid="ignore")
    def start_values(self, sums: np.ndarray | None = None) -> np.ndarray:
        """[2, starts]: each network's solved value of each start."""
        sums = self._sums.sum(axis=0) if sums is None else sums
        return np.stack(
            [features @ self._solve(own)[-1] for features, own in zip(self._start_features, sums, strict=True)]
        )

    @cached_property
    def _solved_starts(self) -> np.ndarray | None:
        """`start_values` on the whole log; None where the backups diverge past any return that the rewards allow."""
        starts, rewards = self.start_values(), self.log.rewards
        bound = (np.abs(rewards).max() + np.ptp(rewards)) * discounted_steps(self.study.model_horizon, self.study.gamma)
        return starts if abs(starts.mean()) <= 1.01 * bound + 1e-9 else None

    def value(self) -> float:
        return self._network_value if self._solved_starts is None else float(self._solved_starts.mean())

    @np.errstate(over="ignore", invalid="ignore")
    def estimate(self) -> Estimate:
        study, rewards, value = self.study, self.log.rewards, self.value()
        if (starts := self._solved_starts) is None:
            return Estimate(value, diagnostics={"converged": False}).objecting(
                "FQE has not converged: its backups diverge."
            )
        groups, reach = len(self._sums), discounted_steps(study.model_horizon, study.gamma)
        without = np.array([self.start_values(self._sums.sum(axis=0) - left_out).mean() for left_out in self._sums])
        variance = (
            (groups - 1) * without.var() + starts.mean(axis=0).var() / starts.shape[1] + starts.mean(axis=1).var()
        )

        rows = torch.from_numpy(self.coverage.rows[:1500])
        shares = self.coverage.shares(
            observed := self.transitions.observations[rows], self.candidate.draws(observed, 1, stream=2)[:, 0]
        )
        drift, half_width = abs(value - self._network_value), stdtrit(groups - 1, 0.975) * math.sqrt(variance)
        typical = np.sqrt(np.mean(rewards**2)) * reach if study.cut_objection else np.sqrt(np.mean(study.returns**2))
        converged = bool(drift <= CONVERGED * typical + min(half_width, CONVERGED * typical))
        objections: tuple[str, ...] = ()
        if not converged:
            objections += (
                f"FQE has not converged: more backups move its value from {self._network_value:.4g} "
                f"to {value:.4g}. Raise --fqe_steps.",
            )
        half_width += drift + self.coverage.allowance(shares)
        diagnostics = {"converged": converged, **shares.figures(smooth=False)}
        # These shares are of logged states. FQE never sees the others that one unusual action can lead to.
        diagnostics["unusual_actions_an_episode"] = float((shares.surprising - (1 - USUAL)) * reach)
        return Estimate(value, value - half_width, value + half_width, diagnostics=diagnostics).objecting(*objections)

    @cached_property
    def _network_value(self) -> float:
        observations, actions = self._starts
        return float(self.model(observations.repeat_interleave(actions.shape[1], dim=0), actions.flatten(0, 1)).mean())

    @cached_property
    def cross_fitted(self) -> tuple[np.ndarray, np.ndarray]:
        """Q and V at the steps of the study's whole episodes, each from the half of the log that it is not in."""
        study, log, all_rows = self.study, self.log, self.study.whole_rows
        halves = np.stack([self._solve(self._sums[half::2, half].sum(axis=0)) for half in (0, 1)])
        weights = torch.from_numpy(np.nan_to_num(halves).clip(-1e100, 1e100))
        remaining = np.minimum(study.horizon_with_deadline - log.timesteps, study.model_horizon)
        other = 1 - self._groups[log.episode_index] % 2
        # A step's draws were made as the previous step's next actions. First steps need their own.
        actions, firsts = self.next_actions.roll(1, dims=0), torch.from_numpy(log.offsets[:-1])
        actions[firsts] = self.coverage.clamp(
            self.candidate.draws(self.transitions.observations[firsts], actions.shape[1], stream=3)
        )
        values = []
        for rows in torch.from_numpy(all_rows).split(CHUNK):
            steps, index = self.transitions.take(rows), rows.numpy()
            own = weights[other[index], remaining[index]]
            features = (self._features(steps.observations, each) for each in (steps.actions[:, None], actions[rows]))
            values.append(
                torch.stack([(each[other[index], np.arange(len(rows))] * own).sum(dim=1) for each in features])
            )
        q, v = torch.cat(values, dim=1).numpy()
        bound = np.abs(log.rewards).max() * discounted_steps(study.model_horizon, study.gamma)
        # A fit that runs past any possible return only adds variance. Without it these are the plain estimators.
        return (q, v) if max(np.abs(q).max(), np.abs(v).max()) <= 10 * bound else (np.zeros_like(q), np.zeros_like(v))
