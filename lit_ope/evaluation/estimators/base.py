"""What an estimator is."""

from typing import TYPE_CHECKING

from lit_ope.core.checks import Check
from lit_ope.core.errors import InputError, require
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.needs import CANDIDATE, Need, Traits
from lit_ope.evaluation.study import Study

if TYPE_CHECKING:  # a case holds estimates, which estimators make
    from lit_ope.evaluation.candidate import Candidate
    from lit_ope.evaluation.case import Case


class Estimator:
    """Subclass this, define `estimate`, and pass an instance to `evaluate(estimators=[...])`.

    Attributes:
        name: its key in the results.
        label: what the report calls it.
        needs: what it cannot run without.
        checks: conditions on the diagnostics of its estimates. An estimate that fails one is never the headline.
        uses_propensities: whether logged propensities keep it right if the logger saw more than the observations.
        uses_weights: whether your `estimate` allows for `study.episodes.weights`. If not, a weighted log is refused.
        rung: its place on the ladder. Only an estimate from a higher rung can take the headline from another.
    """

    name: str
    label: str = ""
    needs: tuple[Need, ...] = (CANDIDATE,)
    checks: tuple[Check, ...] = ()
    uses_propensities = False
    uses_weights = False
    rung = 9

    def estimate(self, study: Study, candidate: "Candidate") -> Estimate:
        """The candidate's value, with its 95% interval. The `study` holds only episodes that may be used."""
        raise InputError(f"the estimator {type(self).__name__} has no `estimate` method. Define one.")

    def run(self, case: "Case") -> Estimate:
        """The built-in estimators define this in place of `estimate`, since they read the fitted models."""
        candidate = case.candidate
        require(
            self.uses_weights or case.study.source.weights is None,
            f"the log's episodes have weights. Let `{self.name}` read study.episodes.weights, and set uses_weights.",
        )
        if len(case.episodes) < len(case.study.episodes) or case.outcome:
            candidate = candidate.on(case.study, case.episodes)
        found = self.estimate(candidate.study, candidate)
        require(isinstance(found, Estimate), f"the estimator `{self.name}` must return a lit_ope.Estimate.")
        return found

    def uses(self, study: Study, traits: Traits) -> set[str]:
        """The attributes of `Nuisances` that it reads."""
        return set()

    def confounding_test(self, study: Study) -> str:
        """The attribute of `Nuisances` that holds the signs of confounding for it."""
        return "confounding"

    def by_default(self, study: Study, traits: Traits) -> bool:
        """Whether it is on the ladder when the user names no estimators."""
        return False

    def is_hopeless(self, case: "Case") -> bool:
        """Whether it is plain, before its real work, that it would fail its checks."""
        return False

    def weighs_actions(self, study: Study, traits: Traits) -> bool:
        """Whether it rests on the ratios of the logged actions, whose overlap can then be tested."""
        return traits.given and (traits.has_probabilities or traits.acts)

    def lacks(self, study: Study, traits: Traits) -> str | None:
        """The first need that is not met, to follow "it needs"."""
        return next((need.wording for need in self.needs if not need.met(study, traits)), None)
