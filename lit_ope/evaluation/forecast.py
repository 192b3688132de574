"""What `evaluate` will do with a log, whichever candidates it gets."""

from dataclasses import replace
from typing import Any

from lit_ope.evaluation.estimators import BY_NAME
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.ladder import usual_estimators
from lit_ope.evaluation.needs import Traits
from lit_ope.evaluation.nuisances import Fitting
from lit_ope.evaluation.study import Study
from lit_ope.nuisance.cache import ModelCache


def forecast(study: Study) -> dict[str, Any]:
    """The question that it will ask, the estimators that can run and that it will try, and its warnings."""
    at_best = replace(study, on_policy=True, starts=study.source.features)
    lacking = {name: estimator.lacks(at_best, Traits()) for name, estimator in BY_NAME.items()}
    kinds = {"a policy": Traits(exact=False), "a policy with memory": Traits(exact=False, markov=False)}
    if study.source.action_count is None and study.source.actions is not None:
        kinds["a deterministic policy"] = Traits(has_probabilities=False)
    if study.one_step:
        del kinds["a policy with memory"]
    return {
        "question": study.question,
        "estimators": [name for name, need in lacking.items() if need is None],
        "unmet_needs": {name: need for name, need in lacking.items() if need},
        "ladder": {kind: [each.name for each in usual_estimators(study, traits)] for kind, traits in kinds.items()},
        "warnings": [] if study.question else Evaluator(study, Fitting(ModelCache({}, study.seed))).forewarnings(),
    }
