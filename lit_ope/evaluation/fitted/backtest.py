"""The simulators' measured error: how what they predict differs from what held-out episodes did.

A simulator's error in a policy's value is the sum, over the steps that the policy takes, of
r + gamma V(real next state) - (predicted r + gamma V(predicted next state)), with V the policy's value function (the
simulation lemma). The logged steps give those gaps. Weighted to look like the policy's steps, they measure that error.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from lit_ope.core.seeding import seeded
from lit_ope.data.transitions import Transitions
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.fitted.simulation import Simulation, nearest_known
from lit_ope.evaluation.fitted.state_features import StateFeatures
from lit_ope.functional.horizons import discounted_steps
from lit_ope.functional.linear_values import Features, LinearValues, RandomFeatures, balancing_weights
from lit_ope.nets.dynamics_net import MEMBERS

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels

TESTED_STEPS, DRAWS = 80_000, 2
LOGGED_SHARE = 0.1


@dataclass(frozen=True)
class Measured:
    """Attributes:
    errors: [episodes], whose mean is the real value less the simulated one. Each is from the member that held it out.
    member_errors: [members], that error for each member, on all the tested episodes.
    start_values: [episodes], the simulated value of each logged start, roughly.
    """

    errors: np.ndarray
    member_errors: np.ndarray
    start_values: np.ndarray

    def given_prior(self, usual: float) -> "Measured":
        """The posterior for an error that is normal with the deviation `usual`.

        Over hundreds of steps the measurement's noise can pass the value itself, and it then says less than that prior.
        """
        mean, variance = self.errors.mean(), self.errors.var() / len(self.errors)
        trust = usual**2 / max(usual**2 + variance, 1e-300)
        return Measured(trust * mean + trust**0.5 * (self.errors - mean), trust * self.member_errors, self.start_values)


class Backtest:
    @torch.no_grad()
    def __init__(self, models: "FittedModels", judges: np.ndarray) -> None:
        """`judges` [E] marks the episodes that may be tested on."""
        self.models, self.study, fit = models, models.study, models.simulators.best
        log, self.dynamics = fit.states, fit.dynamics
        self.chosen = log.sample(int(TESTED_STEPS / judges.mean()), self.study.seed)
        self.chosen = self.chosen[judges[self.chosen]] if judges[self.chosen].any() else np.flatnonzero(judges)
        self.rows, self.log = log.rows(self.chosen), log
        self.steps = Transitions.of(log).take(torch.from_numpy(self.rows))
        self.features = StateFeatures(log, self.dynamics.net.memory, self.study.seed)
        self.member = self.dynamics.folds(log)[log.episode_index[self.rows]]
        batches = [self.steps.take(part.expand(MEMBERS, -1)) for part in torch.arange(len(self.rows)).split(2048)]
        self.going_on = 1 - self.steps.terminal.float().numpy()
        if self.dynamics.ends_seen and np.mean(fit.residuals.errors[:, 1] ** 2) < 0.5:
            # The next state decides the ending, as with a fall. A simulator that misses one ends a step later, at
            # little cost, but V is too rough there to know that. So its own rule judges real next states too.
            chances = [
                self.dynamics.ending_chance(self.dynamics.net.inputs(b.observations, b.actions), b.next_observations)
                for b in batches
            ]
            self.going_on = 1 - torch.cat(chances, dim=1).numpy()
        with seeded(self.study.seed, 5):
            draws = ([self.dynamics.step(each.observations, each.actions) for each in batches] for _ in range(DRAWS))
            self.predicted = [[torch.cat(parts, dim=1).numpy() for parts in zip(*d, strict=True)] for d in draws]

    def measure(self, candidate: Candidate, simulation: Simulation) -> Measured:
        log, steps, gamma = self.log, self.steps, self.study.gamma
        later, first = self._value_function(simulation)

        def worth(states: np.ndarray) -> np.ndarray:
            return np.concatenate(
                [self.features(part) @ later for part in np.array_split(states, len(states) // 2048 + 1)]
            )

        real_worth, gaps = worth(steps.next_observations.numpy()), np.zeros((MEMBERS, len(self.rows)))
        for rewards, following, ending in self.predicted:
            drawn = np.stack([worth(states) for states in following])
            real = np.where(steps.has_next, real_worth, drawn) * self.going_on
            gaps += (log.rewards[self.rows] - rewards + gamma * (real - (1 - ending) * drawn)) / DRAWS
        weighted = gaps * self._weights(candidate, simulation)
        held_out = weighted[self.member, np.arange(len(self.rows))]
        errors = np.bincount(log.episode_index[self.rows], held_out, len(log)) * len(log)
        return Measured(errors, weighted.sum(axis=1), self.features(log.features[log.offsets[:-1]]) @ first)

    def _value_function(self, simulation: Simulation) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients of the value in the simulators: of a next state, averaged over the steps, and of a start."""
        steps, horizon, clocked = simulation.steps, self.study.model_horizon, bool(self.dynamics.net.memory.knots)
        # The logged steps join in, with a little weight. They keep the function tame where no rollout went.
        logged = self.steps.take(torch.arange(0, len(self.rows), len(self.rows) // 10_000 + 1))
        last = (
            torch.cat(
                [steps.timesteps, torch.from_numpy(self.log.timesteps[self.rows[:: len(self.rows) // 10_000 + 1]])]
            )
            + 1
            >= horizon
        )
        going_on = ((1 - torch.cat([steps.ending, logged.terminal.float()])) * ~(last & clocked)).numpy()
        features = self.features(torch.cat([steps.states, logged.observations]).numpy())
        following = self.features(torch.cat([steps.following, logged.next_observations]).numpy()) * going_on[:, None]
        rewards = torch.cat([steps.rewards, logged.rewards]).double().numpy()
        shares = np.where(
            np.arange(len(rewards)) < len(steps.rewards), 1, LOGGED_SHARE * len(steps.rewards) / len(logged.rewards)
        )
        ridge = 1.0 if self.features.tabular else 1e-4 * len(rewards)
        found = LinearValues(features, following, rewards, shares, self.study.gamma, horizon, ridge).coefficients
        # Far from the log, linear backups can run away. They stop where the values pass any possible return.
        bounds = 1.5 * np.abs(rewards).max() * discounted_steps(np.arange(horizon + 1), self.study.gamma)
        with np.errstate(over="ignore", invalid="ignore"):
            tame = np.quantile(np.abs(features[:: len(rewards) // 500 + 1] @ found.T), 0.95, axis=0) <= bounds
        found = found[np.cumsum(np.cumprod(tame)) - 1]
        later = (
            found[-1]
            if clocked
            else np.bincount(horizon - 1 - steps.timesteps, minlength=horizon + 1) @ found / len(steps.rewards)
        )
        return np.nan_to_num(later), np.nan_to_num(found[-1])

    def _weights(self, candidate: Candidate, simulation: Simulation) -> np.ndarray:
        """[N]: weights that give the logged steps the mean features of the simulated ones, and sum to an episode."""
        study, steps = self.study, simulation.steps
        logged: Features
        if study.spaces.discrete:
            ratios = np.exp(self.models.weighting.log_ratios(candidate)[self.rows])
            logged, simulated = (self.features(x.numpy()) for x in (self.steps.observations, steps.states))
        else:
            ratios, actions = np.ones(len(self.rows)), nearest_known(steps.actions, study.spaces)
            both = torch.column_stack([self.steps.observations, self.steps.actions]).numpy()
            features = RandomFeatures(
                both, int(np.clip(min(24 * both.shape[1], len(both) // 100), 16, 192)), study.seed
            )
            logged, simulated = features(both), features(torch.column_stack([steps.states, actions]).numpy())
        ridge = 1.0 if self.features.tabular and study.spaces.discrete else 1e-5 * len(ratios)
        if self.models.long_and_wide:  # exact balance would extrapolate, and hundreds of steps would multiply its noise
            ridge = 0.05 * len(ratios)
        return simulation.length * balancing_weights(logged, ratios, simulated.mean(axis=0), ridge)
