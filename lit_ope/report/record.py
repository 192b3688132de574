"""An evaluation as the plain values that results.json holds."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from lit_ope.core.estimate import Estimate, finite_or_none
from lit_ope.evaluation.assumptions import NO_CONFOUNDING
from lit_ope.evaluation.estimators import BY_NAME
from lit_ope.evaluation.estimators.base import Estimator

if TYPE_CHECKING:
    from lit_ope.evaluation.appraisal import Appraisal, Entry

RESULTS_FORMAT = 3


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


def results_record(appraisal: "Appraisal", estimators: Iterable[Estimator] = ()) -> dict[str, Any]:
    study, logger, nuisances = appraisal.study, appraisal.logger.found, appraisal.evaluator.nuisances
    bounds = {name: limit.bound for name, limit in appraisal.limits.items()}
    return {
        "format": RESULTS_FORMAT,
        "gamma": study.gamma,
        "horizon": study.horizon,
        "seed": study.seed,
        "baseline": appraisal.baseline,
        "outcomes": {
            name: {"minimize": own.direction < 0, "limit": bounds.get(name)} for name, own in study.by_outcome.items()
        },
        "improvement": None,
        "data": {
            "propensities": study.source.log_probs is not None,
            "discrete": study.source.action_count is not None,
            "episodes": len(study.source),
            "steps": study.source.steps,
            "notes": list(study.source.notes),
        },
        "behavior": {
            **logger.headline.figures(),
            "reasons": [*logger.doubts, *logger.headline.caveats],
            **appraisal.logger.details,
            "estimates": _estimates(logger.estimates),
        },
        "labels": {own.name: own.label for own in estimators if own.name not in BY_NAME},
        "closed_form": nuisances.linear and nuisances.linear.summary(),
        "backtest": nuisances.simulated and nuisances.simulated.summary(),
        "ranking": appraisal.ranking,
        "comparisons": appraisal.comparisons(),
        "policies": {name: _policy(entry) for name, entry in appraisal.policies.items()},
    }


def _policy(entry: "Entry") -> dict[str, Any]:
    found = entry.found
    return {
        **found.headline.figures(),
        "gain": entry.comparison.gain.figures(),
        "estimator": found.estimator and found.estimator.name,
        "verdict": entry.comparison.verdict,
        "reasons": [*entry.comparison.reasons, *found.headline.caveats],
        "assumptions": list(found.headline.assumptions),
        "assumes_no_confounding": NO_CONFOUNDING in found.headline.assumptions,
        **entry.details,
        "estimates": _estimates(found.estimates),
    }


def with_defaults(results: Mapping[str, Any]) -> dict[str, Any]:
    """Stored results, with an empty value for each key that their version did not write."""
    nothing = {"value": None, "interval": [None, None], "reasons": []}
    shared: dict[str, Any] = {
        "groups": {},
        "risk": {"quantile_10": nothing, "cvar_10": nothing, "source": None, "quantiles": [], "reasons": []},
    }
    own = shared | {"gain": nothing, "actions": [], "rules": [], "to_try": [], "assumptions": []}
    own["assumes_no_confounding"] = results["data"].get("propensities") is False
    own |= dict.fromkeys(("agreement", "overlap", "sensitivity", "episodes_needed", "partial_overlap", "test_episodes"))
    own |= {"unproven": None, "cross_fitted": False, "ineligible_rows": []}

    def filled(found: Mapping[str, Any]) -> dict[str, Any]:
        reward = {key: found[key] for key in ("value", "interval", "gain", "verdict") if key in found}
        return {"outcomes": {"reward": reward}, **found}

    return {
        "outcomes": {"reward": {"minimize": False, "limit": None}},
        "improvement": None,
        "baseline": None,
        "backtest": None,
        "labels": {},
        "comparisons": [],
        **results,
        "data": {"propensities": True} | results["data"],
        # Format 1 also ranked the candidates that had no value.
        "ranking": [name for name in results["ranking"] if results["policies"][name]["value"] is not None],
        "behavior": filled(shared | results["behavior"]),
        "policies": {name: filled(own | found) for name, found in results["policies"].items()},
    }
