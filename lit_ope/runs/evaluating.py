"""`evaluate`: what each policy is worth, from logs alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lit_ope.core.episodes import Ending, Episodes
from lit_ope.core.errors import InputError, require, require_discount, require_positive
from lit_ope.core.names import listed
from lit_ope.core.progress import progress_bar
from lit_ope.evaluation.appraisal import Appraisal
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.details.groups import groups_by
from lit_ope.evaluation.estimators import BY_NAME, ESTIMATORS
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.estimators.means import MEAN
from lit_ope.evaluation.estimators.simulated import MODEL
from lit_ope.evaluation.fitted.models import FittedModels
from lit_ope.evaluation.study import Study
from lit_ope.policies.loading import load_candidate
from lit_ope.report.record import results_record
from lit_ope.report.results import Report
from lit_ope.sources.loading import Source, load_episodes
from lit_ope.sources.starts import load_starts


def evaluate(
    data: Source,
    policies: Mapping[str, Any] | None = None,
    *,
    gamma: float,
    horizon: int | None = None,
    estimators: Sequence[str | Estimator] | str | None = None,
    on_policy: bool = False,
    starts: str | Path | np.ndarray | None = None,
    columns: Mapping[str, str] | str | None = None,
    baseline: str | None = None,
    by: str | Sequence[str] = (),
    actions_as: str | None = None,
    seed: int = 0,
    model_steps: int | None = None,
    fqe_steps: int | None = None,
    fqe_synthetic: int = 0,
    out: str | Path | None = None,
    wandb: str | None = None,
    progress: bool = True,
    trainer: Mapping[str, Any] | None = None,
) -> Report:
    """Estimate each policy's expected sum of `gamma**t * r_t` for `t < horizon`, and compare it with the logs'.

    Args:
        data: the log.
        policies: the candidates, by name. With none, the logging policy alone is evaluated.
        horizon: by default, the longest episode.
        estimators: names, or `Estimator`s of your own. By default, all that apply.
        on_policy: the one policy given is the one that wrote the log.
        starts: more start observations, from the same distribution as the log's.
        columns: other names for a table's columns.
        baseline: the candidate that the others are compared with, in place of the logging policy.
        by: columns whose value on an episode's first row splits the results into groups.
        actions_as: for actions such as -1, 0 and 1, whether policies return `labels` or `indices`.
        model_steps, fqe_steps: updates of the learned simulators and of FQE. By default they follow the log's size.
        fqe_synthetic: episodes that a diffusion model adds to each half of the log for FQE.
        out: a folder for results.json and report.html.
        wandb: a W&B project that also gets the results. It needs `out`.
        trainer: arguments for the Trainer that fits the models, such as `accelerator`, `devices` and `precision`.
    """
    require_discount(gamma)
    require_positive(horizon=horizon, model_steps=model_steps, fqe_steps=fqe_steps)
    require(seed >= 0 and fqe_synthetic >= 0, "seed and fqe_synthetic are whole numbers from 0.")
    require(policies is None or isinstance(policies, Mapping), 'give the policies by name: {"name": policy}.')
    require(not on_policy or len(policies or {}) <= 1, "--on_policy takes one policy: the one that wrote the log.")
    require(wandb is None or out is not None, "--wandb needs --out, for W&B's files.")
    require(actions_as in (None, "labels", "indices"), f"actions_as is {actions_as}. Give labels or indices.")
    names = [str(name) for name in policies or {}]
    require(
        baseline in (None, *names), f"--baseline {baseline}: no candidate has that name. They are: {listed(names)}."
    )
    named = _chosen(estimators)
    log = _without_candidate_columns(load_episodes(data, columns, horizon), policies or {}).with_dense_ids()
    study = Study(
        log,
        float(gamma),
        int(horizon or log.lengths.max()),
        on_policy=on_policy or not policies,
        starts=None if starts is None else _starts(starts, log),
        seed=seed,
        fqe_synthetic=fqe_synthetic,
    )
    require(
        horizon is not None or len(log) > 1 or not (log.assumed_whole or log.endings[0] == Ending.UNFINISHED),
        f"the log is one episode of {log.steps:,} steps with no end flag, so it has no returns to average. If it is "
        "a continuing process, give --horizon N to cut it into windows. Otherwise mark where its episodes end.",
    )
    require(study.unclear_endings is None, str(study.unclear_endings))
    groups = [
        group for column in dict.fromkeys([by] if isinstance(by, str) else by or ()) for group in groups_by(log, column)
    ]
    models = FittedModels(study, {"enable_progress_bar": progress, **(trainer or {})}, model_steps, fqe_steps)
    candidates = [
        Candidate(str(name), load_candidate(policy, log), models, actions_as)
        for name, policy in (policies or {}).items()
    ]
    plans = {candidate: _plan(study, candidate, named) for candidate in candidates}
    logger = Candidate("the logging policy", None, models)
    logging_plan = dict.fromkeys([MEAN, *([] if candidates else _plan(study, logger, named))])
    if out is not None:
        Report.claim(Path(out))

    appraisal = Appraisal(study, len(plans), groups, baseline)
    appraisal.add_logger(logger, {estimator.name: estimator.run(study, logger) for estimator in logging_plan})
    for estimator in named or ESTIMATORS:
        if planned := [candidate for candidate, plan in plans.items() if estimator in plan]:
            estimator.prepare(planned)
    with progress_bar("estimates", len(plans), show=progress and bool(plans)) as bar:
        for candidate in sorted(plans, key=lambda candidate: candidate.name != baseline):
            appraisal.add(
                candidate, {estimator.name: estimator.run(study, candidate) for estimator in plans[candidate]}
            )
            candidate.forget()
            bar.update()

    simulated = models.simulates and any(MODEL in plan for plan in plans.values())
    report = Report(results_record(appraisal, named, models.simulator.summary() if simulated else None))
    if out is not None:
        report.save(out)
        if wandb is not None:
            report.send_to_wandb(wandb, Path(out))
    return report


def _chosen(estimators: Sequence[str | Estimator] | str | None) -> list[Estimator]:
    chosen: dict[str, Estimator] = {}
    for given in estimators.split(",") if isinstance(estimators, str) else estimators or []:
        found = given if isinstance(given, Estimator) else BY_NAME.get(str(given).strip().lower())
        if found is None:
            raise InputError(f"there is no estimator {given!r}. Give an Estimator, or one of: {', '.join(BY_NAME)}.")
        name = getattr(found, "name", None)
        require(isinstance(name, str), f"the estimator {type(found).__name__} has no `name`. Give it one.")
        require((BY_NAME | chosen).get(found.name, found) is found, f"the estimator name {name!r} is taken.")
        chosen[found.name] = found
    return list(chosen.values())


def _without_candidate_columns(log: Episodes, policies: Mapping[str, Any]) -> Episodes:
    """A candidate's probability of the logged action would pass for a confounder."""
    given = {policy.casefold().replace(" ", "") for policy in policies.values() if isinstance(policy, str)}
    spare = {
        name: values for name, values in log.spare.items() if f"column:{name}".casefold().replace(" ", "") not in given
    }
    return log if len(spare) == len(log.spare) else replace(log, spare=spare)


def _starts(starts: str | Path | np.ndarray, log: Episodes) -> np.ndarray:
    pool = load_starts(starts, log) if isinstance(starts, str | Path) else np.asarray(starts, np.float32)
    fits = pool.ndim == 2 and len(pool) > 1 and pool.shape[1] == log.observation_dim and np.isfinite(pool).all()
    require(
        bool(fits),
        f"starts have the shape {pool.shape}. Give two or more finite rows of {log.observation_dim} numbers.",
    )
    return pool


def _plan(study: Study, candidate: Candidate, named: list[Estimator]) -> list[Estimator]:
    """The estimators to run for a candidate."""
    subject = repr(candidate.name) if candidate.traits.given else candidate.name
    for estimator in named:
        need = estimator.lacks(study, candidate.traits)
        require(need is None, f"the estimator `{estimator.name}` cannot value {subject}: it needs {need}.")
    plan = named or [estimator for estimator in ESTIMATORS if estimator.lacks(study, candidate.traits) is None]
    plan = named or [estimator for estimator in plan if estimator.by_default(candidate)]
    require(
        bool(plan), f"no estimator can value {subject}: the log needs observations and actions. See `lit_ope inspect`."
    )
    return plan
