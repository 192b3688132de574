"""What an estimator is."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from lit_ope.core.checks import Check, checked
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.needs import CANDIDATE, Need, Traits
from lit_ope.evaluation.study import Study

if TYPE_CHECKING:  # `inspect` lists the estimators, and should not wait for torch
    from lit_ope.evaluation.candidate import Candidate


class Estimator(ABC):
    """Subclass this, and pass an instance to `evaluate(estimators=[...])`.

    Attributes:
        name: its key in the results.
        label: what the report calls it.
        needs: what it cannot run without.
        checks: conditions on the diagnostics of its estimates. An estimate that fails one is never the headline.
    """

    name: str
    label: str = ""
    needs: tuple[Need, ...] = (CANDIDATE,)
    checks: tuple[Check, ...] = ()

    @abstractmethod
    def estimate(self, study: Study, candidate: "Candidate") -> Estimate:
        """The candidate's value, with its 95% interval."""

    def prepare(self, candidates: list["Candidate"]) -> None:  # noqa: B027
        """Fit whatever is faster for all candidates together."""

    def by_default(self, candidate: "Candidate") -> bool:
        """Whether it is worth running when the user names no estimators."""
        return True

    def lacks(self, study: Study, traits: Traits) -> str | None:
        """The first need that is not met, to follow "it needs"."""
        return next((need.wording for need in self.needs if not need.met(study, traits)), None)

    def run(self, study: Study, candidate: "Candidate") -> Estimate:
        return checked(self.estimate(study, candidate), self.checks)
