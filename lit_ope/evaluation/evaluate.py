"""`evaluate`: what each policy is worth, from logs alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require, require_discount, require_positive
from lit_ope.core.estimate import Estimate, finite_or_none
from lit_ope.core.progress import progress_bar
from lit_ope.data.sources import Source, load_episodes
from lit_ope.data.starts import load_starts
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.decision import Assessment, assess
from lit_ope.evaluation.estimators import USE_Q_VALUES, Estimators
from lit_ope.evaluation.needs import MAX_MODEL_HORIZON, NEEDS, Traits, unmet_need
from lit_ope.evaluation.study import Study
from lit_ope.models.reward_ddpm import MAX_VALUES, MIN_EPISODES
from lit_ope.policies.loading import load_candidate
from lit_ope.report.results import RESULTS_FORMAT, Report


def evaluate(
    data: Source,
    policies: Mapping[str, Any] | None = None,
    *,
    gamma: float,
    horizon: int | None = None,
    estimators: Sequence[str] | str | None = None,
    on_policy: bool = False,
    starts: str | Path | np.ndarray | None = None,
    columns: Mapping[str, str] | str | None = None,
    seed: int = 0,
    model_steps: int | None = None,
    fqe_steps: int | None = None,
    fqe_synthetic: int = 0,
    out: str | Path | None = None,
    wandb: str | None = None,
    progress: bool = True,
) -> Report:
    """Estimate each policy's expected sum of `gamma**t * r_t` for `t < horizon`, and compare it with the logs'.

    Args:
        data: the log.
        policies: the candidates, by name. With none, the logging policy alone is evaluated.
        horizon: by default, the longest episode.
        estimators: by default, all that apply.
        on_policy: the one policy given is the one that wrote the log.
        starts: more start observations, from the same distribution as the log's.
        columns: other names for a table's columns.
        model_steps, fqe_steps: updates of the learned simulators and of FQE. By default they follow the log's size.
        fqe_synthetic: episodes that a diffusion model adds to each half of the log for FQE.
        out: a folder for results.json and report.html.
        wandb: a W&B project that also gets the results. It needs `out`.
    """
    require_discount(gamma)
    require_positive(horizon=horizon, model_steps=model_steps, fqe_steps=fqe_steps)
    require(seed >= 0 and fqe_synthetic >= 0, "seed and fqe_synthetic are whole numbers from 0.")
    require(policies is None or isinstance(policies, Mapping), 'give the policies by name: {"name": policy}.')
    require(not on_policy or len(policies or {}) <= 1, "--on_policy takes one policy: the one that wrote the log.")
    require(wandb is None or out is not None, "--wandb needs --out, for W&B's files.")
    named = _estimator_names(estimators)
    log = load_episodes(data, columns)
    study = Study(
        log,
        float(gamma),
        int(horizon or log.lengths.max()),
        on_policy=on_policy or not policies,
        starts=None if starts is None else _starts(starts, log),
        seed=seed,
        model_steps=model_steps,
        fqe_steps=fqe_steps,
        fqe_synthetic=fqe_synthetic,
        progress=progress,
    )
    candidates = [Candidate(str(name), load_candidate(policy, log), study) for name, policy in (policies or {}).items()]
    plans = {candidate: _plan(study, candidate, named) for candidate in candidates}
    logging_plan = ["mc"] if candidates else list(dict.fromkeys(["mc", *_plan(study, None, named)]))
    if out is not None:
        Report.claim(Path(out))

    runner, assessments = Estimators(study), {}
    behavior = {name: runner.on_policy(name) for name in logging_plan}
    runner.prepare(plans)
    with progress_bar("estimates", sum(map(len, plans.values())), show=progress and bool(plans)) as bar:
        for candidate, names in plans.items():
            estimates = {}
            for name in names:
                estimates[name] = runner.run(name, candidate)
                bar.update()
            assessments[candidate.name] = assess(estimates, behavior["mc"], len(plans), study.on_policy)

    report = Report(_results(study, behavior, assessments))
    if out is not None:
        report.save(out)
        if wandb is not None:
            report.send_to_wandb(wandb, Path(out))
    return report


def _estimator_names(estimators: Sequence[str] | str | None) -> list[str]:
    names = estimators.split(",") if isinstance(estimators, str) else estimators or []
    names = list(dict.fromkeys(name.strip().lower() for name in names))
    for name in names:
        require(name in NEEDS, f"there is no estimator {name!r}. Choose from: {', '.join(NEEDS)}.")
    return names


def _starts(starts: str | Path | np.ndarray, log: Episodes) -> np.ndarray:
    pool = load_starts(starts, log) if isinstance(starts, str | Path) else np.asarray(starts, np.float32)
    fits = pool.ndim == 2 and len(pool) > 1 and pool.shape[1] == log.observation_dim and np.isfinite(pool).all()
    require(
        bool(fits),
        f"starts have the shape {pool.shape}. Give two or more finite rows of {log.observation_dim} numbers.",
    )
    return pool


def _plan(study: Study, candidate: Candidate | None, named: list[str]) -> list[str]:
    """The estimators to run for a candidate, or for the logging policy alone."""
    if candidate is None:
        lacks = dict.fromkeys(NEEDS, "a policy from --policy") | {
            name: unmet_need(name, study.episodes, Traits()) for name in ("mc", "ddpm")
        }
    else:
        traits = Traits(
            study.on_policy, study.starts is not None, candidate.has_probabilities, candidate.acts, candidate.markov
        )
        lacks = {name: unmet_need(name, study.episodes, traits) for name in NEEDS}
    for name in NEEDS:
        lacks[name] = lacks[name] or _over_limit(name, study)
    subject = "the logging policy" if candidate is None else repr(candidate.name)
    for name in named:
        require(lacks[name] is None, f"the estimator `{name}` cannot value {subject}: it needs {lacks[name]}.")
    if not (plan := named or [name for name in NEEDS if lacks[name] is None]):
        raise InputError(
            f"no estimator can value {subject}: the log needs observations and actions. See `lit_ope inspect`."
        )
    if (
        not named
        and candidate is not None
        and not candidate.has_probabilities
        and not candidate.markov
        and len(plan) > 1
    ):
        plan = [
            name for name in plan if name != "dpe"
        ]  # a costly pass over the log, for a figure that is never supported
    return plan


def _over_limit(name: str, study: Study) -> str | None:
    if name in {"model", "assisted", *USE_Q_VALUES} and study.model_horizon > MAX_MODEL_HORIZON:
        return f"a horizon of at most {MAX_MODEL_HORIZON:,} steps"
    if name == "ddpm" or (name == "fqe" and study.fqe_synthetic):
        count = len(study.whole_indices)
        if count < MIN_EPISODES or 2 * count * int(study.whole.lengths.max()) > MAX_VALUES:
            return f"at least {MIN_EPISODES} whole episodes, of at most {MAX_VALUES // 2:,} steps in all when padded"
    return None


def _figures(estimate: Estimate) -> dict[str, Any]:
    return {
        "value": finite_or_none(estimate.value),
        "interval": [finite_or_none(estimate.lower), finite_or_none(estimate.upper)],
    }


def _estimates(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    return {
        name: {
            **_figures(estimate),
            "supported": estimate.supported,
            "reasons": [*estimate.objections, *estimate.caveats],
            **{key: finite_or_none(figure) for key, figure in estimate.diagnostics.items()},
        }
        for name, estimate in estimates.items()
    }


def _results(study: Study, behavior: Mapping[str, Estimate], assessments: Mapping[str, Assessment]) -> dict[str, Any]:
    mean = behavior["mc"]
    return {
        "format": RESULTS_FORMAT,
        "gamma": study.gamma,
        "horizon": study.horizon,
        "seed": study.seed,
        "data": {"episodes": len(study.episodes), "steps": study.episodes.steps, "notes": list(study.episodes.notes)},
        "behavior": {
            **_figures(mean if mean.supported else Estimate(np.nan)),
            "reasons": [*mean.objections, *mean.caveats],
            "estimates": _estimates(behavior),
        },
        "ranking": sorted(assessments, key=lambda name: assessments[name].rank_key),
        "policies": {
            name: {
                **_figures(found.headline),
                "estimator": found.estimator,
                "verdict": found.verdict,
                "reasons": list(found.reasons),
                "estimates": _estimates(found.estimates),
            }
            for name, found in assessments.items()
        },
    }
