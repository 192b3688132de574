"""Problems in which each row is one decision."""

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Uniform

from scripts.benchmarks.problems.base import Candidate, Policy, Problem, Table, Truth, always, pose, with_chance


def fixed_shares(*shares: float) -> Policy:
    return lambda state: Categorical(torch.tensor(shares).expand(len(state), -1))


def bakery(rng: np.random.Generator) -> Problem:
    """Bakers add an improver more often when the flour is weak, so it seems to shrink the loaves that it helps.

    Neither flour nor propensities are logged, but each sack lasts 250 rows, and the rows are in the order of baking.
    """
    sacks = np.linspace(-1, 1, 48)

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([rng.normal(size=(count, 2)), rng.choice(sacks, count)])

    def expected(state: np.ndarray, improver: np.ndarray) -> np.ndarray:
        warmth, humidity, flour = state.T
        return 20 + 0.6 * warmth - 0.3 * humidity**2 + 2 * flour + 0.5 * improver

    def logger(state: Tensor) -> Distribution:
        return with_chance(0.5 - 0.35 * state[:, 2])

    table = Table(("warmth", "humidity"), draw, expected, logger)
    state = draw(250 * len(sacks), rng)
    state[:, 2] = rng.permutation(sacks).repeat(250)
    log = table.record(state, rng).drop(columns="propensity")
    log["reward"] += rng.normal(0, 1.2, len(log))
    return pose(table, log, {"every_loaf": always(1), "no_improver": always(0)})


def card_payments(rng: np.random.Generator) -> Problem:
    """Checking a payment costs a little and prevents a rare loss whose size has a Pareto tail.

    Payments from abroad were always checked, so the log cannot show what letting them through would cost.
    """
    margin, fee, mean_loss, tail = 5.0, 0.5, 150.0, 2.2

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([rng.random(count), rng.random(count) < 0.05])

    def chance_of_loss(state: np.ndarray, check: np.ndarray) -> np.ndarray:
        return (1 - check) * (0.09 * state[:, 0] ** 2 + 0.45 * state[:, 1])

    def expected(state: np.ndarray, check: np.ndarray) -> np.ndarray:
        return margin - fee * check - mean_loss * chance_of_loss(state, check)

    table = Table(("risk", "abroad"), draw, expected, lambda state: with_chance(0.5 + 0.5 * state[:, 1]))
    state = draw(20_000, rng)
    log = table.record(state, rng)
    stolen = rng.random(len(log)) < chance_of_loss(state, log["action"].to_numpy())
    loss = mean_loss * (tail - 1) / tail * (1 + rng.pareto(tail, len(log)))
    log["reward"] = margin - fee * log["action"] - stolen * loss
    policies = {
        "check_all": always(1),
        "check_riskiest": lambda observations: ((observations[:, 0] > 0.85) | (observations[:, 1] > 0.5)).long(),
        "check_domestic": lambda observations: (observations[:, 1] < 0.5).long(),
    }
    return pose(table, log, policies, decidable=("check_all",))


def deliveries(rng: np.random.Generator) -> Problem:
    """Depots in quiet towns use cargo bikes most and deliver fastest, although a bike is slower than a van anywhere.

    There are no propensities, and the depot is in a column of its own that is not part of the observation.
    """
    depots = np.array(["Ashby", "Brook", "Castle", "Dale", "Elm", "Ferry"])
    delay = np.array([3.0, 14.0, 0.0, 9.0, 17.0, 6.0])
    bike_share = torch.tensor([0.7, 0.25, 0.85, 0.45, 0.15, 0.6])

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([rng.uniform(1, 6, count), rng.gamma(2, 2, count), rng.integers(6, size=count)])

    def expected(state: np.ndarray, bike: np.ndarray) -> np.ndarray:
        distance, weight, depot = state.T
        return -(12 + 2.5 * distance + delay[depot.astype(int)] + bike * (1 + 0.3 * weight))

    table = Table(("distance", "weight"), draw, expected, lambda state: with_chance(bike_share[state[:, 2].long()]))
    state = draw(8000, rng)
    log = table.record(state, rng).drop(columns="propensity").assign(depot=depots[state[:, 2].astype(int)])
    log["reward"] *= rng.gamma(40, 1 / 40, len(log))
    policies = {"bikes": always(1), "vans": always(0)}
    return pose(table, log, policies, decidable=policies)


def infusion(rng: np.random.Generator) -> Problem:
    """A trial drew each dose at random from a range, and the candidates name one exact dose for each patient.

    With weak kidneys the range stopped at 5, and larger doses, which the log never shows for them, are toxic.
    """

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([rng.uniform(50, 110, count), rng.random(count)])

    def expected(state: np.ndarray, dose: np.ndarray) -> np.ndarray:
        weight, kidneys = state.T
        toxicity = 12 * (kidneys < 0.2) * (dose - 5).clip(min=0)
        return 10 * np.exp(-(((dose - weight / 12) / 3) ** 2)) + 2 * kidneys - toxicity

    def logger(state: Tensor) -> Distribution:
        return Uniform(1.0, torch.where(state[:, 1:] < 0.2, 5.0, 11.0))

    def by_weight(observations: Tensor) -> Tensor:
        return observations[:, :1] / 12

    def by_weight_capped(observations: Tensor) -> Tensor:
        return by_weight(observations).minimum(torch.where(observations[:, 1:] < 0.2, 4.5, 11.0))

    table = Table(("weight", "kidneys"), draw, expected, logger)
    log = table.record(draw(5000, rng), rng)
    log["reward"] += rng.normal(0, 3, len(log))
    policies = {
        "by_weight": by_weight,
        "by_weight_capped": by_weight_capped,
        "flat_low": lambda observations: torch.full((len(observations), 1), 2.5),
    }
    return pose(table, log, policies, decidable=("by_weight_capped", "flat_low"))


def job_training(rng: np.random.Generator) -> Problem:
    """Caseworkers chose who got a course from 24 correlated answers on a form, and logged no propensities.

    They favoured people with poor prospects, which depend on the answers through steps, curves and products.
    """

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        answers = 0.9 * rng.standard_normal((count, 24), dtype=np.float32) + 0.45 * rng.normal(size=(count, 1))
        answers[:, 16:] = answers[:, 16:] > 0.3
        return answers

    def prospects(x: np.ndarray) -> np.ndarray:
        return 1.5 * np.tanh(x[:, 2] * x[:, 7]) - np.abs(x[:, 4]) + (x[:, 11] > 0.5) + x[:, 18] * np.sin(2 * x[:, 9])

    def expected(x: np.ndarray, course: np.ndarray) -> np.ndarray:
        return 20 + 2 * prospects(x) + 0.3 * x[:, 12:16].sum(axis=1) + course * (1 + 2 * np.tanh(2 * x[:, 0]))

    def logger(x: Tensor) -> Distribution:
        return with_chance(0.08 + 0.84 * torch.sigmoid(-1.2 * torch.from_numpy(prospects(x.numpy())) - 0.5))

    table = Table(tuple(map(str, range(24))), draw, expected, logger)
    log = table.record(draw(9000, rng), rng).drop(columns="propensity")
    log["reward"] += 1.5 * rng.standard_t(6, len(log))
    policies = {
        "everyone": always(1),
        "nobody": always(0),
        "targeted": lambda observations: (observations[:, 0] > -0.25).long(),
    }
    return pose(table, log, policies, decidable=policies)


def migraine(rng: np.random.Generator) -> Problem:
    """Each of 180 patients drew one of three drugs once, and then reported the relief at every attack.

    Patients differ a great deal, so the thousands of rows hold about as much evidence as 180 would.
    """
    patients, relief = 180, np.array([5.0, 6.5, 3.5])
    attacks = 5 + rng.geometric(1 / 35, patients)
    patient = np.repeat(np.arange(patients), attacks)

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(-1, 1, (count, 1))

    table = Table(("severity",), draw, lambda state, drug: relief[drug] - state[:, 0], fixed_shares(1, 1, 1))
    state = draw(len(patient), rng)
    drug = rng.integers(3, size=patients)[patient]
    reward = table.expected(state, drug) + rng.normal(0, 1.2, patients)[patient] + rng.normal(size=len(patient))
    log = table.record(state, rng).assign(action=drug, reward=reward, patient_id=1000 + patient)
    candidates = {
        name: Candidate(always(index), Truth(float(relief[index])), decidable=name != "standard")
        for index, name in enumerate(("standard", "new", "herbal"))
    }
    return Problem(log.iloc[rng.permutation(len(log))].reset_index(drop=True), candidates, Truth(float(relief.mean())))


def newsletter(rng: np.random.Generator) -> Problem:
    """An ordinary case: three subject lines were sent at random in known shares, and the reward is a click.

    Always sending the plain one is worth exactly as much as the logged mixture.
    """

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(-1, 1, (count, 4))

    def expected(state: np.ndarray, subject: np.ndarray) -> np.ndarray:
        lift = np.choose(subject, [0.0, 0.05 + 0.1 * state[:, 0], -0.05 - 0.05 * state[:, 0]])
        return 0.2 + 0.06 * state[:, 1] + lift

    table = Table(("thrift", "activity", "age", "tenure"), draw, expected, fixed_shares(0.4, 0.3, 0.3))
    log = table.record(draw(15_000, rng), rng)
    log["reward"] = rng.binomial(1, log["reward"])
    policies = {
        "plain": always(0),
        "discount_for_the_thrifty": lambda observations: (observations[:, 0] > -0.5).long(),
        "teaser": always(2),
    }
    return pose(table, log, policies, decidable=("discount_for_the_thrifty", "teaser"), tied=("plain",))


def scholarships(rng: np.random.Generator) -> Problem:
    """Awards followed a weighted sum of four marks, with doubt only for students very close to the cut-off.

    An award pays off near the cut-off and is wasted far below it, where the log has no award to learn from.
    """
    weights = np.array([0.7, 0.5, 0.4, 0.3], dtype=np.float32)

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(size=(count, 4))

    def expected(marks: np.ndarray, award: np.ndarray) -> np.ndarray:
        merit = marks @ weights
        return 10 + 2 * merit + 0.5 * marks[:, 3] + award * (1 - 2.5 * (0.2 - merit).clip(min=0))

    def merit(marks: Tensor) -> Tensor:
        return marks @ torch.from_numpy(weights)

    def logger(marks: Tensor) -> Distribution:
        return with_chance(torch.sigmoid(40 * (merit(marks) - 0.5)))

    table = Table(("maths", "reading", "science", "essay"), draw, expected, logger)
    log = table.record(draw(7000, rng), rng).drop(columns="propensity")
    log["reward"] += rng.normal(0, 1.5, len(log))
    return pose(table, log, {"everyone": always(1), "lower_cut_off": lambda marks: (merit(marks) > 0).long()})


def shop_front(rng: np.random.Generator) -> Problem:
    """An analyst split the visitors into 400 segments and gave each the layout with its best average in this very log.

    The winners are mostly luck: the usual layout is the best one in every segment.
    """

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.random((count, 2))

    def expected(state: np.ndarray, layout: np.ndarray) -> np.ndarray:
        return 8 + 3 * state[:, 0] + np.array([0.0, -0.6, -0.7, -0.9])[layout]

    def segment(observations: Tensor) -> Tensor:
        bands = (20 * observations).long().clamp(0, 19)
        return 20 * bands[:, 0] + bands[:, 1]

    table = Table(("loyalty", "income"), draw, expected, fixed_shares(0.55, 0.15, 0.15, 0.15))
    state = draw(8000, rng)
    log = table.record(state, rng)
    log["reward"] *= rng.gamma(9, 1 / 9, len(log))
    segments = segment(torch.as_tensor(state, dtype=torch.float32)).numpy()
    averages = log.groupby([segments, "action"])["reward"].mean().unstack()
    winners = torch.tensor(averages.idxmax(axis=1).reindex(range(400), fill_value=0).to_numpy())
    policies = {"segment_winners": lambda observations: winners[segment(observations)], "usual": always(0)}
    return pose(table, log, policies, decidable=("usual",))
