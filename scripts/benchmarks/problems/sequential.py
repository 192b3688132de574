"""Problems whose episodes have several steps."""

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Normal

from scripts.benchmarks.problems.base import Policy, Problem, Process, always, pose, with_chance

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray | bool]


def above(level: float) -> Policy:
    """Action 1 wherever the first feature is above the level."""
    return lambda observations: (observations[:, 0] > level).long()


def cruise_control(rng: np.random.Generator) -> Problem:
    """An ordinary case: a noisy controller holds a car's speed over hills, and logs all it saw and its densities."""

    def start(count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(0, [2.0, 1.0], (count, 2))

    def advance(state: np.ndarray, throttle: np.ndarray, rng: np.random.Generator) -> Outcome:
        excess, slope = state.T
        excess = 0.9 * excess + 0.5 * throttle - 0.3 * slope + rng.normal(0, 0.3, len(state))
        slope = 0.8 * slope + rng.normal(0, 0.6, len(state))
        return -(excess**2) - 0.1 * throttle**2, np.column_stack([excess, slope]), False

    def controller(gain: float, anticipation: float) -> Policy:
        return lambda observations: Normal(-gain * observations[:, :1] + anticipation * observations[:, 1:], 1.0)

    process = Process(("excess_speed", "slope"), start, advance, controller(0.4, 0.2), horizon=8, episodes=2000)
    policies = {"alert": controller(0.7, 0.5), "sluggish": controller(0.2, 0.0), "retuned": controller(0.41, 0.2)}
    return pose(process, process.record(rng), policies, decidable=policies)


def help_desk(rng: np.random.Generator) -> Problem:
    """A queue of at most 8 callers is followed through a day of 288 steps, and a second agent can be called in.

    Calls, the agent's price and the logger's habits all change at the midday rush, which shows only in the step.
    """

    def start(count: int, rng: np.random.Generator) -> np.ndarray:
        return np.zeros((count, 2))

    def advance(state: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> Outcome:
        waiting, clock = state.T
        rush = (clock >= 96) & (clock < 192)
        arrived = rng.random(len(state)) < np.where(rush, 0.6, 0.2)
        served = rng.random(len(state)) < np.where(extra, 0.85, 0.35)
        reward = -0.5 * waiting - extra * np.where(rush, 2.0, 0.5)
        return reward, np.column_stack([(waiting + arrived - served).clip(0, 8), clock + 1]), False

    def logger(state: Tensor) -> Distribution:
        return with_chance(torch.where((state[:, 1] >= 96) & (state[:, 1] < 192), 0.5, 0.25))

    process = Process(("waiting",), start, advance, logger, horizon=288, episodes=68)
    policies = {"when_anyone_waits": above(0.5), "never": always(0), "when_four_wait": above(3.5)}
    return pose(process, process.record(rng), policies, decidable=("when_anyone_waits", "never"))


def language_app(rng: np.random.Generator) -> Problem:
    """A reminder adds minutes of practice on its day, but a run of reminders builds an annoyance that is not logged."""

    def start(count: int, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([rng.random((count, 2)), np.zeros(count)])

    def advance(state: np.ndarray, remind: np.ndarray, rng: np.random.Generator) -> Outcome:
        free_time, keenness, annoyance = state.T
        usual = (6 + 2 * keenness + 5 * remind * free_time) * (1 - 0.6 * annoyance**2)
        after = np.column_stack([rng.random(len(state)), keenness, 0.65 * annoyance + 0.35 * remind])
        return rng.gamma(16, usual / 16), after, False

    def logger(state: Tensor) -> Distribution:
        return with_chance(torch.full((len(state),), 0.5))

    process = Process(("free_time", "keenness"), start, advance, logger, horizon=21, episodes=700)
    policies = {"daily": always(1), "on_free_days": above(0.65)}
    return pose(process, process.record(rng), policies, decidable=policies)


def tutoring(rng: np.random.Generator) -> Problem:
    """Tutors mostly give a hint after a poor score, so hints go to weak pupils and seem harmful although they help.

    There are no propensities, but the score that the tutor saw is the episode's previous reward.
    """

    def start(count: int, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([rng.random(count), rng.normal(size=count), np.full(count, 60.0)])

    def advance(state: np.ndarray, hint: np.ndarray, rng: np.random.Generator) -> Outcome:
        difficulty, grasp, _ = state.T
        score = 63 + 9 * grasp - 8 * difficulty + hint * (1 + 3 * difficulty) + rng.normal(0, 4, len(state))
        grasp = 0.96 * grasp + rng.normal(0, 0.28, len(state))
        return score, np.column_stack([rng.random(len(state)), grasp, score]), False

    def logger(state: Tensor) -> Distribution:
        return with_chance(0.1 + 0.8 * torch.sigmoid((60 - state[:, 2]) / 5))

    process = Process(("difficulty",), start, advance, logger, horizon=12, episodes=1200)
    policies = {"every_exercise": always(1), "no_hints": always(0)}
    return pose(process, process.record(rng).drop(columns="propensity"), policies, decidable=policies)


def water_pumps(rng: np.random.Generator) -> Problem:
    """A pump's wear stays put for weeks, jumps, and returns to zero at a service; a breakdown ends the episode.

    Worn pumps also shake their sensors loose, so many records stop early, and the finished ones are the healthy ones.
    """

    def start(count: int, rng: np.random.Generator) -> np.ndarray:
        return (rng.random((count, 1)) < 0.5) * rng.uniform(0, 2, (count, 1))

    def advance(state: np.ndarray, service: np.ndarray, rng: np.random.Generator) -> Outcome:
        count, wear = len(state), np.where(service, 0.0, state[:, 0])
        broke = rng.random(count) < (0.008 * wear**2).clip(max=0.5)
        reward = 3 - 0.3 * wear - 4 * service - 15 * broke + rng.normal(0, 0.5, count)
        jump = (rng.random(count) < 0.25) * rng.gamma(3, 0.5, count)
        return reward, (wear + jump)[:, None], broke

    def logger(state: Tensor) -> Distribution:
        return with_chance((0.08 + 0.03 * state[:, 0]).clamp(max=0.5))

    process = Process(("wear",), start, advance, logger, horizon=26, episodes=1200)
    log = process.record(rng).drop(columns="propensity")
    lost = rng.random(len(log)) < 0.005 + 0.025 * log["obs_wear"]
    lost_earlier = lost.groupby(log["episode"]).cumsum() > lost
    policies = {"service_early": above(1.2), "service_late": above(4.0)}
    return pose(process, log[~lost_earlier].reset_index(drop=True), policies, decidable=("service_early",))
