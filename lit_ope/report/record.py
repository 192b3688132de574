"""An evaluation as the plain values that results.json holds."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from lit_ope.core.estimate import Estimate, finite_or_none
from lit_ope.evaluation.estimators import BY_NAME
from lit_ope.evaluation.estimators.base import Estimator

if TYPE_CHECKING:
    from lit_ope.evaluation.appraisal import Appraisal

RESULTS_FORMAT = 1


def _estimates(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    return {
        name: {
            **estimate.figures(),
            "supported": estimate.supported,
            "reasons": [*estimate.objections, *estimate.caveats],
            **{key: finite_or_none(figure) for key, figure in estimate.diagnostics.items()},
        }
        for name, estimate in estimates.items()
    }


def results_record(
    appraisal: "Appraisal", estimators: Iterable[Estimator] = (), backtest: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    study, logger = appraisal.study, appraisal.logger
    return {
        "format": RESULTS_FORMAT,
        "gamma": study.gamma,
        "horizon": study.horizon,
        "seed": study.seed,
        "baseline": appraisal.baseline,
        "data": {
            "propensities": study.episodes.log_probs is not None,
            "discrete": study.episodes.action_count is not None,
            "episodes": len(study.episodes),
            "steps": study.episodes.steps,
            "notes": list(study.episodes.notes),
        },
        "behavior": {
            **logger.headline.figures(),
            "reasons": [*logger.doubts, *logger.headline.caveats],
            **logger.details,
            "estimates": _estimates(logger.estimates),
        },
        "labels": {own.name: own.label for own in estimators if own.name not in BY_NAME},
        "backtest": backtest,
        "ranking": appraisal.ranking,
        "comparisons": appraisal.comparisons(),
        "policies": {
            name: {
                **found.headline.figures(),
                "gain": found.comparison.gain.figures(),
                "estimator": found.estimator,
                "verdict": found.comparison.verdict,
                "reasons": [*found.comparison.reasons, *found.headline.caveats],
                **found.details,
                "estimates": _estimates(found.estimates),
            }
            for name, found in appraisal.policies.items()
        },
    }


def with_defaults(results: Mapping[str, Any]) -> dict[str, Any]:
    """Stored results, with an empty value for each key that their version did not write."""
    nothing = {"value": None, "interval": [None, None], "reasons": []}
    shared: dict[str, Any] = {
        "groups": {},
        "risk": {"quantile_10": nothing, "cvar_10": nothing, "source": None, "quantiles": [], "reasons": []},
    }
    own = shared | {"gain": nothing, "actions": [], "rules": [], "to_try": []}
    own |= dict.fromkeys(("agreement", "overlap", "sensitivity", "episodes_needed"))
    return {
        "baseline": None,
        "backtest": None,
        "labels": {},
        "comparisons": [],
        **results,
        "behavior": shared | results["behavior"],
        "policies": {name: own | found for name, found in results["policies"].items()},
    }
