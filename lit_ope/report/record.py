"""An evaluation as the plain values that results.json holds."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lit_ope.core.estimate import Estimate, finite_or_none
from lit_ope.evaluation.decision import Assessment
from lit_ope.evaluation.estimators import BY_NAME
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.study import Study

RESULTS_FORMAT = 1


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


def results_record(
    study: Study,
    behavior: Mapping[str, Estimate],
    assessments: Mapping[str, Assessment],
    estimators: Iterable[Estimator] = (),
    backtest: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    mean = behavior["mc"]
    return {
        "format": RESULTS_FORMAT,
        "gamma": study.gamma,
        "horizon": study.horizon,
        "seed": study.seed,
        "data": {
            "propensities": study.episodes.log_probs is not None,
            "episodes": len(study.episodes),
            "steps": study.episodes.steps,
            "notes": list(study.episodes.notes),
        },
        "behavior": {
            **_figures(mean if mean.supported else Estimate(np.nan)),
            "reasons": [*mean.objections, *mean.caveats],
            "estimates": _estimates(behavior),
        },
        "labels": {own.name: own.label for own in estimators if own.name not in BY_NAME},
        "backtest": backtest,
        "ranking": sorted(assessments, key=lambda name: assessments[name].rank_key),
        "policies": {
            name: {
                **_figures(found.headline),
                "gain": _figures(found.gain),
                "estimator": found.estimator,
                "verdict": found.verdict,
                "reasons": list(found.reasons),
                "estimates": _estimates(found.estimates),
            }
            for name, found in assessments.items()
        },
    }
