"""Whether a log can support improvement, and the part of it that the optimiser may learn from."""

from dataclasses import replace

import numpy as np

from lit_ope.core.seeding import derive_seed
from lit_ope.evaluation.estimators.simulated import MODEL
from lit_ope.evaluation.fitted.coverage import Coverage
from lit_ope.evaluation.fitted.models import FittedModels
from lit_ope.evaluation.needs import Traits
from lit_ope.evaluation.study import Study
from lit_ope.models.training_ground import TrainingGround

MIN_UNITS = 30
MIN_CHANCE = 0.05  # of the variance of the actions, the share that the state must leave undecided


def obstacle(judge: FittedModels) -> str | None:
    """Why no gain could be shown from this log, if that is plain before any optimising."""
    study, log = judge.study, judge.study.episodes
    if not np.ptp(log.action_rows, axis=0).any():
        return "Every logged action is the same, so the log cannot show what another would do."
    if (count := int(log.units.max()) + 1) < MIN_UNITS:
        return (
            f"The log has too few independent episodes: {count}. It takes at least {MIN_UNITS} to improve a policy on "
            "some and test it on the others."
        )
    if lacking := MODEL.lacks(study, Traits()):
        return f"A learned simulator needs {lacking}."
    if judge.logging_policy.residuals.var(axis=0).mean() < MIN_CHANCE:
        return (
            "The logged actions have too little variety: the state all but decides them, so the log cannot show what "
            "another action would do."
        )
    return " ".join(judge.confounding.objections) or None


def held_back(judge: FittedModels, seed: int) -> np.ndarray:
    """[E]: the episodes that the optimiser never sees. A large simulator needs more of the log, and leaves a fifth."""
    return judge.study.episodes.folds(5 if judge.wide else 3, derive_seed(seed, 6)) == 0


def unseen_rows(judge: FittedModels, seed: int) -> list[list[int]]:
    """The held-back episodes as stretches of rows, which mean the same however a continuing log is cut."""
    edges = np.flatnonzero(np.diff(held_back(judge, seed), prepend=False, append=False))
    return judge.study.episodes.offsets[edges].reshape(-1, 2).tolist()


def training_ground(judge: FittedModels, seed: int) -> TrainingGround:
    """Simulators of the same kind as the judge's, from another seed, and without the held-back episodes."""
    study = judge.study
    log = study.observed.select(np.flatnonzero(~held_back(judge, seed)))
    if study.one_step:  # only the reward matters, so the state may as well stay as it is
        log = replace(log, final_observations=log.features)
    own = FittedModels(
        Study(log, study.gamma, study.horizon, seed=derive_seed(seed, 7)), judge.cache.trainer, judge.model_steps
    )
    own.large, own.wide = judge.large, judge.wide
    fit = own.simulators.plain if study.one_step else own.simulators.like(judge.simulators.best)
    coverage = Coverage(own.study, fit.states, own.behavior)
    return TrainingGround(
        fit.dynamics, fit.states, own.behavior, coverage.usual_log_prob, max(coverage.chance, MIN_CHANCE)
    )
