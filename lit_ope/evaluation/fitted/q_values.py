"""FQE's estimate, and the action values that the doubly robust estimators use.

The networks learn features. The last layer is then solved exactly for every horizon, which takes thousands of Bellman
backups out of the optimiser's hands and gives each episode's influence on the value.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.episodes import Episodes
from lit_ope.core.estimate import Estimate
from lit_ope.data.transitions import Transitions
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.fitted import cache
from lit_ope.evaluation.fitted.coverage import COMPARED_STEPS, USUAL
from lit_ope.evaluation.fitted.simulation import nearest_known
from lit_ope.functional.horizons import discounted_steps
from lit_ope.functional.intervals import from_terms
from lit_ope.functional.linear_values import LinearValues, weight_figures
from lit_ope.models.fqe import FittedQ

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels

SOLVED_STEPS = 100_000
CONVERGED = 0.05  # the most that solving may move the value, as a share of the largest typical return
CHUNK = 4096


def train_networks(models: "FittedModels", candidates: list[Candidate], log: Episodes | None = None) -> list["QValues"]:
    """Networks for every candidate, trained side by side, except for those that the cache holds.

    They read the simulators' states, or the observations of another `log`.
    """
    study, ends = models.study, None
    if log is None:
        log, ends, spread = models.simulators.states, models.simulators.ends, models.simulators.memory.with_clock_spread
        states, finals = (spread(torch.as_tensor(x)).numpy() for x in (log.observations, log.final_observations))
        log = replace(log, observations=states, final_observations=finals, observation_names=(), fills=())
    steps, draws = Transitions.of(log), 2 if models.large else 8
    steps = steps if ends is None else steps._replace(terminal=torch.from_numpy(ends))
    next_actions = [nearest_known(c.draws(steps.next_observations, draws, stream=0), study.spaces) for c in candidates]
    updates = models.fqe_steps or (4000 if models.wide else 1000)
    blank = partial(FittedQ, study.gamma, study.model_horizon, bf16=models.wide)
    paths = [models.cache.path(blank(), log, updates, actions.numpy().tobytes()) for actions in next_actions]
    nets = {index: net for index, path in enumerate(paths) if (net := cache.load(FittedQ, path)) is not None}
    if missing := [index for index in range(len(paths)) if index not in nets]:
        together = blank(len(missing))
        together.transitions, together.next_actions = steps, torch.stack([next_actions[index] for index in missing])
        models.cache.fit(together, log, updates, "FQE")
        for index, net in zip(missing, together.split(), strict=True):
            nets[index] = net.requires_grad_(False)
            cache.store(net, paths[index])
    return [QValues(log, steps, c, nets[index], next_actions[index]) for index, c in enumerate(candidates)]


@dataclass(frozen=True, eq=False)
class QValues:
    log: Episodes
    transitions: Transitions
    candidate: Candidate
    model: FittedQ
    next_actions: Tensor

    def _features(self, observations: Tensor, actions: Tensor) -> np.ndarray:
        """[2, B, F]: each network's features, averaged over the actions [B, draws, ...], and a constant."""
        parts = []
        actions = actions[:, :1] if (actions == actions[:, :1]).all() else actions
        for seen, taken in zip(observations.split(CHUNK), actions.split(CHUNK), strict=True):
            inputs = self.model.inputs(seen[:, None].expand(-1, taken.shape[1], -1), taken)
            features = self.model.net.features(inputs.flatten(0, 1).expand(2, -1, -1)).unflatten(1, taken.shape[:2])
            parts.append(torch.nn.functional.pad(features.mean(dim=2), (0, 1), value=1.0).double())
        return torch.cat(parts, dim=1).numpy()

    def _systems(self) -> tuple[np.ndarray, list[LinearValues]]:
        """The solved rows, and the linear system on each network's features."""
        study, log = self.candidate.study, self.log
        rows = log.rows(log.sample(SOLVED_STEPS, study.seed))
        rows = rows[(self.transitions.has_next | self.transitions.terminal).numpy()[rows]]
        steps, ones = self.transitions.take(torch.from_numpy(rows)), np.ones(len(rows))
        following = self._features(steps.next_observations, self.next_actions[rows]) * ~steps.terminal.numpy()[:, None]
        return rows, [
            LinearValues(
                own,
                later,
                log.rewards[rows],
                ones,
                study.gamma,
                study.model_horizon,
                1e-7 * np.sum(own**2) / own.shape[1],
            )
            for own, later in zip(self._features(steps.observations, steps.actions[:, None]), following, strict=True)
        ]

    @cached_property
    def _starts(self) -> tuple[Tensor, Tensor]:
        """The real log's first states, and the candidate's actions there."""
        study = self.candidate.study
        real = self.log.observation_dim == study.episodes.observation_dim
        starts = torch.from_numpy(study.logged_starts if real else self.log.features[self.log.offsets[:-1]])
        return starts, nearest_known(
            self.candidate.draws(starts, max(32_768 // len(starts), 4), stream=1), study.spaces
        )

    def _network_value(self) -> float:
        observations, actions = (part[:CHUNK] for part in self._starts)
        return float(self.model(observations.repeat_interleave(actions.shape[1], dim=0), actions.flatten(0, 1)).mean())

    def _diverged(self, value: float) -> bool:
        """Whether a value is past any return that the rewards allow."""
        study, rewards = self.candidate.study, self.log.rewards
        bound = (np.abs(rewards).max() + np.ptp(rewards)) * discounted_steps(study.model_horizon, study.gamma)
        return not abs(value) <= 1.01 * bound + 1e-9

    @np.errstate(over="ignore", invalid="ignore")
    def value(self) -> float:
        pairs = zip(self._features(*self._starts), self._systems()[1], strict=True)
        solved = float(np.mean([starts @ system.coefficients[-1] for starts, system in pairs]))
        return self._network_value() if self._diverged(solved) else solved

    @np.errstate(over="ignore", invalid="ignore")
    def estimate(self) -> Estimate:
        study, log, coverage = self.candidate.study, self.log, self.candidate.models.coverage
        (rows, systems), starts = self.candidate.once("systems", self._systems), self._features(*self._starts)
        start_values = np.stack([own @ system.coefficients[-1] for own, system in zip(starts, systems, strict=True)])
        value, network_value = float(start_values.mean()), self._network_value()
        if self._diverged(value):
            failed = Estimate(network_value, diagnostics={"converged": False})
            return failed.objecting("FQE has not converged: its backups diverge.")
        pairs = zip(starts, systems, strict=True)
        weights, influences = np.mean(
            [system.weights_and_influences(own.mean(axis=0)) for own, system in pairs], axis=0
        )
        errors = np.bincount(log.episode_index[rows], influences, len(log)) * len(log)
        found = from_terms(start_values.mean(axis=0) + errors - errors.mean(), log.units, study.seed)

        states = torch.from_numpy(self.candidate.models.simulators.states.features[coverage.rows[:COMPARED_STEPS]])
        shares = coverage.shares(states, self.candidate.draws(states, 1, stream=2)[:, 0])
        reach, drift = float(discounted_steps(study.model_horizon, study.gamma)), abs(value - network_value)
        typical = max(np.sqrt(np.mean(study.observed.returns(study.gamma) ** 2)), abs(value))
        converged = bool(drift <= CONVERGED * typical + 2 * (found.upper - found.lower))
        # The two networks' features err in different ways, so their gap shows the size of that error.
        more = float(np.ptp(start_values.mean(axis=1))) + drift / 2 + coverage.allowance(shares, value)
        found = found.widened(more, more).noting(
            **shares.figures(),
            **weight_figures(weights),
            converged=converged,
            # These shares are of logged states. FQE never sees the others that one unusual action can lead to.
            unusual_actions_an_episode=(shares.surprising - (1 - USUAL)) * reach,
        )
        moved = f"more backups move its value from {network_value:.4g} to {value:.4g}"
        return found if converged else found.objecting(f"FQE has not converged: {moved}. Raise --fqe_steps.")

    def q_and_v(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Q and V at the study's observed steps, and V after each episode's last one.

        Each comes from the half of the log that its episode is not in.
        """
        study, log, steps = self.candidate.study, self.log, self.transitions
        (solved, systems), fold = self.candidate.once("systems", self._systems), log.folds(2, study.seed)
        halves = []
        for half, system in enumerate(systems):
            own = fold[log.episode_index[solved]] == half
            parts = {name: getattr(system, name)[own] for name in ("features", "following", "rewards", "ratios")}
            halves.append(np.nan_to_num(replace(system, **parts).coefficients).clip(-1e100, 1e100))
        coefficients, other = np.stack(halves), 1 - fold[log.episode_index]

        def values(rows: np.ndarray, states: Tensor, actions: Tensor, later: int = 0) -> np.ndarray:
            found = []
            for part in np.array_split(rows, len(rows) // CHUNK + 1):
                left = np.minimum(study.horizon_with_deadline - log.timesteps[part] - later, study.model_horizon)
                features = self._features(states[part], actions[part])[other[part], np.arange(len(part))]
                found.append((features * coefficients[other[part], left]).sum(axis=1))
            return np.concatenate(found)

        # A step's draws were made as the previous step's next actions. First steps need their own.
        actions, firsts = self.next_actions.roll(1, dims=0), torch.from_numpy(log.offsets[:-1])
        actions[firsts] = nearest_known(
            self.candidate.draws(steps.observations[firsts], actions.shape[1], 3), study.spaces
        )
        q = values(study.observed_rows, steps.observations, steps.actions[:, None])
        v = values(study.observed_rows, steps.observations, actions)
        last = log.offsets[:-1] + study.observed.lengths - 1
        last_v = values(last, steps.next_observations, self.next_actions, later=1) * study.cut
        bound = np.abs(log.rewards).max() * discounted_steps(study.model_horizon, study.gamma)
        # A fit that runs past any possible return only adds variance. Without it these are the plain estimators.
        sane = max(np.abs(q).max(), np.abs(v).max()) <= 10 * bound
        return q * sane, v * sane, last_v * sane
