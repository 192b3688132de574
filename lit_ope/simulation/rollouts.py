"""The one rollout loop, and what its rollouts found."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.budget import BUDGET
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require
from lit_ope.core.policy import History, Policy, draw
from lit_ope.core.ranks import shared_map
from lit_ope.core.seeding import seeded
from lit_ope.core.spaces import Spaces
from lit_ope.nets.actor import ActorPolicy
from lit_ope.nets.memory import relative_times
from lit_ope.simulation.simulator import Ensemble

KEPT_STEPS = 20_000
DROP_EVERY = 50  # steps, on a GPU


class Steps(NamedTuple):
    """Simulated steps. `actions` are the policy's own, and `ending` is the probability that the episode ended there."""

    states: Tensor
    actions: Tensor
    rewards: Tensor
    following: Tensor
    ending: Tensor
    timesteps: Tensor
    outcomes: Tensor


class Replay:
    """The logged paths of the exogenous columns. Past the end of a path, the simulator's own prediction stands."""

    def __init__(self, log: Episodes, simulator: Ensemble) -> None:
        self.simulator, self.columns = simulator, list(log.exogenous)
        self.offsets = torch.from_numpy(log.offsets).to(simulator.device)
        self.following = torch.from_numpy(log.next_observations()[:, self.columns]).to(simulator.device)

    def after_rows(self, states: Tensor, rows: Tensor) -> Tensor:
        """Next `states` [B, size] with the values that followed these logged `rows`, where -1 stands for none."""
        observations, logged = self.simulator.observations(states).clone(), self.following[rows]
        is_logged = (rows >= 0)[:, None] & ~logged.isnan()
        observations[:, self.columns] = logged.where(is_logged, observations[:, self.columns])
        return self.simulator.seeing(states, observations)

    def after_step(self, states: Tensor, episodes: Tensor, step: int) -> Tensor:
        rows = self.offsets[episodes] + step
        return self.after_rows(states, rows.where(rows < self.offsets[episodes + 1], -1))


@torch.no_grad()
def rollout_steps(
    simulator: Ensemble,
    policy: Policy,
    starts: Tensor,
    horizon: int,
    replay: Callable[[Tensor, Tensor, int], Tensor] | None = None,
    earned: Tensor | None = None,
) -> tuple[Tensor, Steps, Tensor]:
    """Run `policy` in each member from its own first states `starts` [members, B, size], on the simulator's device.

    Returns, for every step: its rollout, itself, and whether it escaped the logged range.
    `replay` takes next states, the indices of their starts and the step, and gives the states to go on from.
    `earned` [B] is what the policy is told that each start has earned already.
    """
    (members, count), device = starts.shape[:2], simulator.device
    seen = (lambda states: states) if isinstance(policy, ActorPolicy) else simulator.observations
    policy, nearest = policy.on(device), _clipping(simulator.spaces, device)
    states = starts.flatten(0, 1).to(device)
    running = torch.arange(members * count, device=device)
    going_on, history, records = running >= 0, History.start(seen(states)), []
    if earned is not None:
        history = replace(history, earned=earned.to(device).repeat(members)[:, None])
    # To drop the rollouts that have ended, the host must wait for the device. Until then they stand still.
    every = 1 if device.type == "cpu" else DROP_EVERY
    for step in range(horizon):
        if step % every == 0:
            kept = going_on.nonzero()[:, 0]
            if not len(kept):
                break
            if step == 0 or len(kept) < len(running):
                running, states, history, going_on = running[kept], states[kept], history[kept], going_on[kept]
                member, slot, block = _as_block(running, members, count)
        chosen = draw(policy(history.to(policy.device))).to(device)
        known = nearest(chosen)
        given = states[block], known[block]
        rewards, following, ending = (part[member, slot] for part in simulator.advance(*given))
        outcomes = simulator.outcomes(*given)[member, slot]
        if replay is not None:
            following = replay(following, running % count, step)
        ended = torch.rand_like(ending) < ending
        lost = simulator.escaped(following) & ~ended
        timesteps = torch.full_like(running, step)
        records.append((going_on, running, lost, states, chosen, rewards, following, ending, timesteps, outcomes))

        going_on = going_on & ~(ended | lost)
        states = following.where(going_on[:, None], states)
        history = history.advance(known, rewards, seen(states), policy.context)
    taken, *columns = (torch.cat(column).cpu() for column in zip(*records, strict=True))
    running, lost, *columns = columns if every == 1 else (column[taken] for column in columns)
    steps = Steps._make(columns)
    require(bool(steps.actions.isfinite().all()), "the policy returned NaN or infinity in a simulated state.")
    return running, steps, lost


def _as_block(running: Tensor, members: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each rollout's member and slot, and the rollout in each place of a block [members, slots] that steps at once."""
    member, rows = running // count, torch.arange(len(running), device=running.device)
    slot = rows - torch.searchsorted(member, member)
    block = rows.new_zeros(members, int(slot.max()) + 1)
    block[member, slot] = rows
    return member, slot, block


def _clipping(spaces: Spaces, device: torch.device) -> Callable[[Tensor], Tensor]:
    """`spaces.nearest`, with its bounds sent to the device once."""
    if spaces.discrete:
        return spaces.nearest
    low, high = torch.tensor([spaces.low, spaces.high], device=device)
    return lambda actions: actions.clamp(low, high)


@dataclass(frozen=True)
class Rollouts:
    """Attributes:
    starts: [B], the index of each start among the logged episodes, or in the pool.
    returns: [members, B], and `totals`, [J, members, B], the same of the other outcomes.
    steps: a sample of the steps in random order, drawn by discounted weight.
    length: the mean discounted number of steps of a rollout.
    escaped: the discounted share of rollouts that were ended for leaving the logged range.
    """

    starts: np.ndarray
    returns: np.ndarray
    totals: np.ndarray
    steps: Steps
    length: float
    escaped: float

    @classmethod
    def join(cls, parts: list["Rollouts"]) -> "Rollouts":
        columns = zip(*(part.steps for part in parts), strict=True)
        steps = Steps._make(torch.stack(column, dim=1).flatten(0, 1)[:KEPT_STEPS] for column in columns)
        starts = np.concatenate([part.starts for part in parts])
        returns = np.concatenate([part.returns for part in parts], axis=1)
        length, escaped = np.mean([(part.length, part.escaped) for part in parts], axis=0)
        totals = np.concatenate([part.totals for part in parts], axis=2)
        return cls(starts, returns, totals, steps, float(length), float(escaped))

    def with_reward(self, index: int) -> "Rollouts":
        """With one of the other outcomes in the reward's place."""
        steps = self.steps._replace(rewards=self.steps.outcomes[:, index])
        return replace(self, returns=self.totals[index], steps=steps)


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulator, set up to run episodes that begin as the `log`'s did, or at the observations of a `pool`."""

    simulator: Ensemble
    log: Episodes
    gamma: float
    horizon: int
    seed: int
    pool: np.ndarray | None = None

    def spread(self, among: np.ndarray, policy: Policy, most: int = 4096) -> np.ndarray:
        """As many starts as the budget allows. Each one `among` comes equally often, or else they are a sample."""
        budget = BUDGET.simulated * 5 // self.simulator.members // (1 if policy.context == 1 else 4)
        count = int(np.clip(budget // self.horizon, 16, most))
        count = count if count < len(among) else count - count % len(among)
        log = self.log if self.pool is None else replace(self.log, weights=None)
        return log.in_proportion(np.random.default_rng(self.seed).permutation(among), count)

    def steps(self, policy: Policy, starts: np.ndarray, earned: Tensor | None = None) -> tuple[Tensor, Steps, Tensor]:
        """The `rollout_steps` from these starts."""
        simulator, log = self.simulator, self.log
        observations = log.features[log.offsets[starts]] if self.pool is None else self.pool[starts]
        times = torch.from_numpy(relative_times(log)[starts % len(log)])
        replay = None
        if log.exogenous and self.pool is None:
            paths, episodes = Replay(log, simulator), torch.from_numpy(starts).to(simulator.device)
            replay = lambda states, index, step: paths.after_step(states, episodes[index], step)  # noqa: E731
        first = simulator.first_states(torch.from_numpy(observations), times).expand(simulator.members, -1, -1)
        return rollout_steps(simulator, policy, first, self.horizon, replay, earned)

    def run(self, policy: Policy, starts: np.ndarray, stream: int = 0, earned: Tensor | None = None) -> Rollouts:
        # `seeded` seeds the current GPU, so that must be the simulator's.
        with torch.accelerator.device_index(self.simulator.device.index), seeded(self.seed, 3, stream):
            rollout, steps, lost = self.steps(policy, starts, earned)
            weights = self.gamma ** steps.timesteps.double()
            kept = torch.multinomial(weights, KEPT_STEPS, replacement=True)
        count = self.simulator.members * len(starts)
        results = torch.column_stack([steps.rewards, steps.outcomes]).T
        totals = np.array([np.bincount(rollout, weights * each, count) for each in results]).reshape(
            len(results), -1, len(starts)
        )
        escaped = float(weights[lost].sum()) / count
        sample = Steps._make(column[kept] for column in steps)
        return Rollouts(starts, totals[0], totals[1:], sample, float(weights.sum()) / count, escaped)

    def shared(self, policy: Policy, starts: np.ndarray) -> Rollouts:
        """`run` in groups, which ranks share out. The result does not depend on the number of ranks."""
        groups = np.array_split(starts, np.clip(len(starts) // (256 if policy.context == 1 else 24), 1, 8))
        return Rollouts.join(shared_map(lambda index: self.run(policy, groups[index], 3 + index), len(groups)))

    def sample(self, policy: Policy) -> Rollouts:
        """Few enough rollouts to repeat them during training."""
        return self.shared(policy, self.spread(np.arange(len(self.log)), policy, most=256))
