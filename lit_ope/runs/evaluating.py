"""`evaluate`: what each policy is worth, from logs alone."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require, require_discount, require_positive
from lit_ope.core.names import listed, plain, printable
from lit_ope.core.progress import progress_bar
from lit_ope.core.ranks import gather, in_step, is_rank_zero, on_rank_zero, shared_map
from lit_ope.evaluation.appraisal import Appraisal, Entry
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.details.groups import groups_by
from lit_ope.evaluation.estimators import BY_NAME
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.estimators.marginal import FQE
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.ladder import plan
from lit_ope.evaluation.limits import read_limits
from lit_ope.evaluation.nuisances import Fitting
from lit_ope.evaluation.study import Study
from lit_ope.nuisance.cache import ModelCache
from lit_ope.policies.loading import ACTIONS, COLUMN, load_candidate
from lit_ope.report.record import results_record
from lit_ope.report.results import Report
from lit_ope.runs.open_parts import checked_learners, known_reward, own_simulator
from lit_ope.sources.loading import Source, load_episodes
from lit_ope.sources.starts import load_starts
from lit_ope.sources.tables.roles import Columns


def evaluate(
    data: Source,
    policies: Mapping[str, Any] | None = None,
    *,
    gamma: float,
    horizon: int | None = None,
    estimators: Sequence[str | Estimator] | str | None = None,
    on_policy: bool = False,
    starts: str | Path | np.ndarray | None = None,
    columns: Columns = None,
    limits: Mapping[str, float] | None = None,
    baseline: str | None = None,
    by: str | Sequence[str] = (),
    actions_as: str | None = None,
    reward_function: Callable[..., Any] | str | None = None,
    simulator: Any = None,
    learners: Mapping[str, Any] | None = None,
    seed: int = 0,
    model_steps: int | None = None,
    fqe_steps: int | None = None,
    fqe_synthetic: int = 0,
    out: str | Path | None = None,
    wandb: str | None = None,
    progress: bool = True,
    cache: bool = True,
    trainer: Mapping[str, Any] | None = None,
) -> Report:
    """Estimate each policy's expected sum of `gamma**t * r_t` for `t < horizon`, and compare it with the logs'.

    Args:
        data: the log.
        policies: the candidates, by name. With none, the logging policy alone is evaluated.
        horizon: by default, the longest episode.
        estimators: names, or `Estimator`s of your own. By default, the ladder, as far as it must go.
        on_policy: the one policy given is the one that wrote the log.
        starts: more start observations, from the same distribution as the log's.
        columns: other names for a table's columns.
        limits: by outcome, the most that an episode's expected total may be if it is minimised, or else the least.
        baseline: the candidate that the others are compared with, in place of the logging policy.
        by: columns whose value on an episode's first row splits the results into groups.
        actions_as: for actions such as -1, 0 and 1, whether policies return `labels` or `indices`.
        reward_function: f(observations, actions, next_observations), which gives the expected rewards [B].
        simulator: a `Simulator` to use in place of the learned ones. This and the last may also be `file.py:name`.
        learners: scikit-learn models to cross-fit in place of ours, under the keys `propensity` and `outcome`.
        model_steps, fqe_steps: updates of the learned simulators and of FQE.
        fqe_synthetic: episodes that a diffusion model adds to each half of the log for FQE.
        out: a folder for results.json and report.html.
        wandb: a W&B project that also gets the results. It needs `out`.
        cache: whether fitted networks are kept on disk, and taken from there.
        trainer: arguments for the Trainer that fits the models, such as `accelerator` and `precision`.
            With several `devices`, a process on each takes a share of the work.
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
    named = _chosen(estimators or (["fqe"] if fqe_synthetic else None))
    log = _without_candidate_columns(load_episodes(data, columns, horizon), policies or {})
    pool = None if starts is None else _starts(starts, log)
    study = Study.of(
        log, gamma, horizon, on_policy=on_policy or not policies, starts=pool, seed=seed, fqe_synthetic=fqe_synthetic
    )
    log = study.source
    require(study.question is None, str(study.question))
    bounds = read_limits(limits, study)
    by = list(dict.fromkeys([by] if isinstance(by, str) else by or ()))
    groups = [group for column in by for group in groups_by(study.episodes, column)]
    reward = known_reward(reward_function, log)
    parts = checked_learners(learners, log), own_simulator(simulator, log, reward), reward
    candidates = [
        Candidate(str(name), load_candidate(policy, log), study, actions_as)
        for name, policy in (policies or {}).items()
    ]
    plans = {each.name: plan(study, each.traits, repr(each.name), named) for each in candidates}
    logger = Candidate("the logging policy", None, study)
    logger_plan = [] if candidates else plan(study, logger.traits, logger.name, named)
    if out is not None:
        Report.claim(Path(out))

    ranks, options = _ranks({"enable_progress_bar": progress, **(trainer or {})})
    evaluator = Evaluator(study, Fitting(ModelCache(options, seed, cache), model_steps, fqe_steps, *parts))
    speaks = ranks == 1 or is_rank_zero()
    with in_step(ranks):
        for warning in evaluator.forewarnings() if candidates and not study.on_policy else ():
            if speaks:
                logging.getLogger(__name__).warning("%s", printable(warning))
        if FQE in named:  # the networks of several candidates train much faster together
            evaluator.fit(FQE.uses(study, candidates[0].traits), candidates)
        appraisal = Appraisal(evaluator, len(candidates), groups, baseline, bounds, logger_plan)
        candidates.sort(key=lambda candidate: candidate.name != baseline)
        with progress_bar("estimates", len(candidates), show=progress and speaks and bool(candidates)) as bar:
            used = _appraise(appraisal, candidates, plans, bool(named), bar.update)

        def finish() -> Report:
            evaluator.fit(used)
            report = Report(results_record(appraisal, named))
            if out is not None:
                report.save(out)
                if wandb is not None:
                    report.send_to_wandb(wandb, Path(out))
            return report

        return on_rank_zero(finish)


def _ranks(options: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    if options.keys() == {"enable_progress_bar"}:  # Lightning takes longer to import than most evaluations take
        return 1, options
    from lit_ope.training.trainers import launch_ranks

    return launch_ranks(options)


def _appraise(
    appraisal: Appraisal,
    candidates: list[Any],
    plans: Mapping[str, Sequence[Estimator]],
    every: bool,
    advance: Callable[[], Any],
) -> set[str]:
    """Add the candidates. Returns the models that the report describes, which another rank may have fitted.

    The ranks take the first together, and share out its folds and rollouts. Then each takes some of the others.
    """
    evaluator, names = appraisal.evaluator, [candidate.name for candidate in candidates]

    def add(index: int) -> Entry:
        candidate, candidates[index] = candidates[index], None  # it holds several numbers a step, so it is let go
        appraisal.add(*evaluator.assess_outcomes(candidate, plans[candidate.name], every))
        advance()
        return appraisal.policies[candidate.name]

    if candidates:
        entries = [add(0), *shared_map(lambda index: add(1 + index), len(names) - 1)]
        appraisal.policies = dict(zip(names, entries, strict=True))
    return set(gather([name for name in ("linear", "simulated") if getattr(evaluator.nuisances, name)]))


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
    """A candidate's own column would pass for a confounder."""
    texts = [policy.partition(":") for policy in policies.values() if isinstance(policy, str)]
    columns = [name for kind, _, name in texts if f"{kind.lower()}:" in (COLUMN, ACTIONS)]
    given = {plain(part) for name in columns for part in (name, *name.split("+"))}
    spare = {name: values for name, values in log.spare.items() if plain(name) not in given}
    return log if len(spare) == len(log.spare) else replace(log, spare=spare)


def _starts(starts: str | Path | np.ndarray, log: Episodes) -> np.ndarray:
    pool = load_starts(starts, log) if isinstance(starts, str | Path) else np.asarray(starts, np.float32)
    fits = pool.ndim == 2 and len(pool) > 1 and pool.shape[1] == log.observation_dim and np.isfinite(pool).all()
    require(
        bool(fits),
        f"starts have the shape {pool.shape}. Give two or more finite rows of {log.observation_dim} numbers.",
    )
    return pool
