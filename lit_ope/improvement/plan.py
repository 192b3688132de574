"""Whether a log can support improvement, and the part of it that the optimiser may learn from."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from lit_ope.core.seeding import derive_seed
from lit_ope.core.split import Split, TrainingRecord
from lit_ope.evaluation.estimators.simulated import MODEL
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.needs import Traits
from lit_ope.models.penalized_mdp import PenalizedMDP
from lit_ope.nets.memory import Recall
from lit_ope.nuisance.cache import ModelCache
from lit_ope.simulation.coverage import Coverage, fit_behavior
from lit_ope.simulation.learned import LearnedSimulator

MIN_UNITS = 30
MIN_UNEXPLAINED = 0.05  # of the variance of the actions, the share that the state must leave undecided


def obstacle(evaluator: Evaluator) -> str | None:
    """Why no gain could be shown from this log, if that is plain before any optimising."""
    study, log = evaluator.study, evaluator.study.episodes
    if not np.ptp(log.action_rows, axis=0).any():
        return "Every logged action is the same, so the log cannot show what another would do."
    if (count := int(log.units.max()) + 1) < MIN_UNITS:
        return (
            f"The log has too few independent episodes: {count}. It takes at least {MIN_UNITS} to improve a policy on "
            "some and test it on the others."
        )
    if lacking := MODEL.lacks(study, Traits()):
        return f"A learned simulator needs {lacking}."
    if action_noise(evaluator) < MIN_UNEXPLAINED:
        return (
            "The logged actions have too little variety: the state all but decides them, so the log cannot show what "
            "another action would do."
        )
    test = MODEL.confounding_test(study)
    return " ".join(getattr(evaluator.fit({test, *MODEL.uses(study, Traits())}), test)) or None


def action_noise(evaluator: Evaluator) -> float:
    """The share of the logged actions' variance that the state leaves unexplained."""
    return evaluator.fit({"propensity"}).propensity.unexplained(evaluator.study.episodes.action_rows)


def learned_simulator(evaluator: Evaluator) -> LearnedSimulator:
    simulator = evaluator.how.simulator
    assert isinstance(simulator, LearnedSimulator)
    return simulator


def is_large(evaluator: Evaluator) -> bool:
    return not evaluator.study.one_step and learned_simulator(evaluator).preset == "large"


class HeldBack(NamedTuple):
    """The episodes that the optimiser never sees, as `Policy.unseen` and `Policy.training_record` hold them."""

    rows: list[list[int]]
    record: dict[str, Any]


def _split(evaluator: Evaluator, seed: int) -> tuple[np.ndarray, int]:
    """[E]: the held-back episodes of the source, and their threshold. A large simulator needs more of the log."""
    split = Split.of(evaluator.study.source, derive_seed(seed, 6))
    threshold = split.threshold(1 / 5 if is_large(evaluator) else 1 / 3)
    return split.keys < threshold, threshold


def held_back(evaluator: Evaluator, seed: int) -> HeldBack:
    log, (kept, threshold) = evaluator.study.source, _split(evaluator, seed)
    edges = np.flatnonzero(np.diff(kept, prepend=False, append=False))
    record = TrainingRecord.of(log, derive_seed(seed, 6), threshold)
    return HeldBack(log.offsets[edges].reshape(-1, 2).tolist(), asdict(record))


def penalized_mdp(evaluator: Evaluator, seed: int) -> tuple[LearnedSimulator, PenalizedMDP]:
    """Simulators of the same kind as the evaluator's, from another seed, and without the held-back episodes."""
    study, how = evaluator.study, evaluator.how
    trained_on = np.flatnonzero(~_split(evaluator, seed)[0][study.order])
    log = study.observed.select(trained_on).open_ended(study.horizon)
    cache = ModelCache(how.cache.trainer, derive_seed(seed, 7))
    if study.one_step:  # only the reward matters, so the state may as well stay as it is
        log = replace(log, final_observations=log.features)
        simulator = LearnedSimulator.sized(log, cache, how.model_steps, Recall(dated=log.times is not None))
    else:
        simulator = learned_simulator(evaluator).like(log, cache, how.model_steps)
    states = simulator.states_of(log)
    coverage = Coverage(simulator, states, fit_behavior(log, cache), cache.seed)
    usual = coverage.usual_log_prob, max(coverage.unexplained, MIN_UNEXPLAINED), coverage.usual_disagreement
    return simulator, PenalizedMDP(simulator.dynamics, states, coverage.behavior, *usual)
