"""A simulator's measured error: the orthogonal score, with the simulator's own Q.

The error in a policy's value is the sum, over the steps that the policy takes, of
r + gamma V(real next state) - (predicted r + gamma V(predicted next state)), with V the policy's value function (the
simulation lemma). The logged steps give those gaps. Weighted to look like the policy's steps, they measure that error.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from lit_ope.core.budget import BUDGET
from lit_ope.core.episodes import Episodes
from lit_ope.core.seeding import seeded
from lit_ope.data.transitions import Transitions
from lit_ope.functional.horizons import discounted_steps
from lit_ope.functional.linear_values import LinearValues
from lit_ope.functional.regression import Regression
from lit_ope.functional.score import orthogonal_score
from lit_ope.nuisance.linear_model import Design
from lit_ope.simulation.rollouts import Replay, Rollouts
from lit_ope.simulation.simulator import Ensemble

DRAWS = 2


@dataclass(frozen=True, eq=False)
class Backtest:
    """Each member's predictions for the logged steps of a `design`.

    The simulator's `damping` is a ridge, for each step, on the weights. Exact balance would extrapolate among many
    features, and hundreds of steps would multiply its noise.

    Attributes:
        held_out: [N], the member that was not fitted to each step.
        endings: [members, N], see `Ensemble.logged_endings`.
        predictions: draws of the rewards, the next states and the probabilities of an ending, each [members, N, ...].
    """

    simulator: Ensemble
    design: Design
    steps: Transitions
    held_out: np.ndarray
    endings: np.ndarray
    predictions: list[list[np.ndarray]]

    @classmethod
    @torch.no_grad()
    def of(cls, simulator: Ensemble, log: Episodes, states: Episodes, among: np.ndarray, seed: int) -> "Backtest":
        """On as many as the budget allows of the episodes `among`. `states` is the log as the simulator's states."""
        chosen = among[states.select(among).sample(BUDGET.simulated, seed)]
        design = Design.fit(states, chosen, np.zeros(len(states), int), seed)
        design = design.with_state(design.drawn)
        fits = {name: getattr(design, name) for name in ("states_fit", "rewards_fit")}
        design = replace(design, **{k: replace(x, ridge=simulator.damping * design.log.steps) for k, x in fits.items()})
        steps, rows = Transitions.of(design.log), torch.arange(design.log.steps)
        batches = [steps.take(part.expand(simulator.members, -1)) for part in rows.split(BUDGET.batch)]
        predictions = []
        with seeded(seed, 5):
            for _ in range(DRAWS):
                parts = zip(*(simulator.advance(each.observations, each.actions) for each in batches), strict=True)
                rewards, following, ending = (torch.cat(part, dim=1) for part in parts)
                if states.exogenous:
                    replay = Replay(log.select(design.episodes), simulator)
                    following = torch.stack([replay.after_rows(each, rows) for each in following])
                predictions.append([rewards.numpy(), following.numpy(), ending.numpy()])
        endings = torch.cat([simulator.logged_endings(each) for each in batches], dim=1).numpy()
        held_out = simulator.held_out_members(states)[design.episodes][design.log.episode_index]
        return cls(simulator, design, steps, held_out, endings, predictions)

    @torch.no_grad()
    def with_reward(self, outcome: str) -> "Backtest":
        """For another outcome that the simulator predicts."""
        simulator, index = self.simulator, self.simulator.outcome_names.index(outcome)
        rows = torch.arange(self.design.log.steps).split(BUDGET.batch)
        batches = (self.steps.take(part.expand(simulator.members, -1)) for part in rows)
        rewards = torch.cat(
            [simulator.outcomes(each.observations, each.actions)[..., index] for each in batches], dim=1
        )
        design = self.design.with_reward(outcome)
        steps = self.steps._replace(rewards=torch.from_numpy(design.log.rewards).float())
        predictions = [[rewards.numpy(), *others] for _, *others in self.predictions]
        return replace(self, design=design, steps=steps, predictions=predictions)

    def errors(self, found: Rollouts, ratios: np.ndarray | None, gamma: float, horizon: int) -> tuple[np.ndarray, ...]:
        """The real value less the simulated one: as a score [E] of each of the design's episodes, and by member.

        `ratios` [N] are of the policy's probability of each logged action to the logger's, where those are known.
        """
        log, basis = self.design.log, self.design.basis
        coefficients = self._value_function(found, gamma, horizon)

        def value(states: np.ndarray) -> np.ndarray:
            parts = np.array_split(states, len(states) // BUDGET.batch + 1)
            return np.concatenate([basis.of_states(part) @ coefficients for part in parts])

        real_value, gaps = value(self.steps.next_observations.numpy()), np.zeros(self.endings.shape)
        for rewards, following, ending in self.predictions:
            drawn = np.stack([value(states) for states in following])
            real = np.where(self.steps.has_next, real_value, drawn) * (1 - self.endings)
            gaps += (log.rewards - rewards + gamma * (real - (1 - ending) * drawn)) / DRAWS
        weighted = gaps * self._weights(found, ratios)
        scores = orthogonal_score(log, 0.0, len(log) * weighted[self.held_out, np.arange(log.steps)])
        return scores, weighted.sum(axis=1)

    def reward_errors(self) -> np.ndarray:
        """[N]: the logged rewards less the held-out predictions."""
        log = self.design.log
        rewards = np.mean([rewards[self.held_out, np.arange(log.steps)] for rewards, *_ in self.predictions], axis=0)
        return log.rewards - rewards

    def explained(self) -> dict[str, float]:
        """The shares of the variance of the rewards, and of the observations' steps, that held-out members predict."""
        log, known, observe = self.design.log, self.steps.has_next.numpy(), self.simulator.observations
        before, after = (
            observe(each).numpy()[known] for each in (self.steps.observations, self.steps.next_observations)
        )
        first, second = (
            observe(torch.from_numpy(following[self.held_out, np.arange(log.steps)])).numpy()[known] - after
            for _, following, _ in self.predictions
        )
        # The product of two draws' errors is the squared error of their mean, on average.
        left = (first * second).sum(axis=0) / (np.square(after - before).sum(axis=0) + 1e-12)
        reward_left = np.mean(self.reward_errors() ** 2) / (log.rewards.var() + 1e-12)
        return {
            "reward_explained": max(1 - float(reward_left), 0),
            "state_explained": float((1 - left).clip(0, 1).mean()),
        }

    def _value_function(self, found: Rollouts, gamma: float, horizon: int) -> np.ndarray:
        """The coefficients of the value of a next state in the simulator, averaged over the steps."""
        steps, basis, log = found.steps, self.design.basis, self.design.log
        # The logged steps join in, with a tenth of the weight. They keep the function tame where no rollout went.
        rows = torch.arange(0, log.steps, 2 * log.steps // len(steps.rewards) + 1)
        logged = self.steps.take(rows)
        weights = np.r_[np.ones(len(steps.rewards)), np.full(len(rows), 0.1 * len(steps.rewards) / len(rows))]
        going_on = 1 - torch.cat([steps.ending, logged.terminal.float()]).numpy()
        if self.simulator.timed:
            going_on[np.r_[steps.timesteps, log.timesteps[rows]] + 1 >= horizon] = 0
        features = basis.of_states(torch.cat([steps.states, logged.observations]).numpy())
        following = basis.of_states(torch.cat([steps.following, logged.next_observations]).numpy()) * going_on[:, None]
        rewards = torch.cat([steps.rewards, logged.rewards]).double().numpy()
        fit = Regression(features, weights, np.zeros(len(weights), int), ridge=1e-4 * len(weights))
        by_left = LinearValues(fit, fit, rewards, np.pad(following, ((0, 0), (0, 1))), gamma, horizon).coefficients[
            :, :-1
        ]
        # Far from the log, linear backups can run away. They stop where the values pass any possible return.
        bounds = 1.5 * np.abs(rewards).max() * discounted_steps(np.arange(horizon + 1), gamma)
        with np.errstate(over="ignore", invalid="ignore"):
            tame = np.quantile(np.abs(features[:: len(rewards) // 500 + 1] @ by_left.T), 0.95, axis=0) <= bounds
        by_left = by_left[np.cumsum(np.cumprod(tame)) - 1]
        if self.simulator.timed:
            return by_left[-1]
        return np.bincount(horizon - 1 - steps.timesteps, minlength=horizon + 1) @ by_left / len(steps.rewards)

    def _weights(self, found: Rollouts, ratios: np.ndarray | None) -> np.ndarray:
        """[N]: weights that give the logged steps the features of one simulated episode."""
        design, basis = self.design, self.design.basis
        states = basis.of_states(found.steps.states.numpy())
        pairs = basis.of_pairs(states, basis.action(self.simulator.spaces.nearest(found.steps.actions).numpy()))
        initial = np.zeros((design.log.steps, 1))
        if ratios is not None:
            visits = design.states_fit.balance(found.length * states.mean(axis=0)[:, None], initial)
            initial = visits * (ratios / design.log.step_weights)[:, None]  # balancing applies those weights again
        return design.rewards_fit.balance(found.length * pairs.mean(axis=0)[:, None], initial)[:, 0]
