"""One study, with the models that have been fitted to it so far. Runs and callbacks alike value policies with it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from lit_ope.core.ranks import on_rank_zero
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.case import Case
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.estimators.marginal import MIS, suits_closed_form
from lit_ope.evaluation.estimators.means import MEAN
from lit_ope.evaluation.ladder import Assessment, climb, run
from lit_ope.evaluation.needs import Traits
from lit_ope.evaluation.nuisances import Fitting, Nuisances
from lit_ope.evaluation.overlap import Overlap
from lit_ope.evaluation.study import MIN_UNITS, Study
from lit_ope.simulation.rollouts import Simulation


class Evaluator:
    """Attributes:
    means: for each outcome, the logging policy's value, from the logged returns. `mean` is the reward's.
    """

    def __init__(self, study: Study, how: Fitting) -> None:
        self.study, self.how, self.nuisances = study, how, Nuisances.of(study)
        self.logger = Candidate("the logging policy", None, study)
        self.means = {
            name: run(MEAN, Case(self.logger, self.nuisances, own.outcome)) for name, own in study.by_outcome.items()
        }
        self.mean = self.means[study.source.reward_name]
        self._simulation: Simulation | None = None
        self._derived: dict[str, tuple[Nuisances, Nuisances]] = {}

    def fit(self, wanted: Collection[str], candidates: Sequence[Candidate] = ()) -> Nuisances:
        self.nuisances = self.nuisances.fitting(wanted, self.study, self.how, candidates)
        return self.nuisances

    def forewarnings(self) -> list[str]:
        """What will keep candidates from a verdict, as far as the log alone shows it. No network is trained."""
        study, found = self.study, list(self.mean.objections)
        if (units := int(study.source.units.max()) + 1) < MIN_UNITS:
            found.append(f"The log has too few independent episodes for a useful interval: {units}.")
        if study.source.log_probs is None and not MIS.lacks(study, Traits()) and suits_closed_form(study):
            found += self.fit({"confounding"}).confounding
        return found

    def assess(
        self,
        candidate: Candidate,
        estimators: Sequence[Estimator],
        every: bool = False,
        outcome: str | None = None,
        overlap: Overlap | None = None,
    ) -> tuple[Case, Assessment]:
        """Of the reward, or of another `outcome`."""

        def fit(wanted: Collection[str]) -> Nuisances:
            self.fit(wanted, [candidate])
            return self.nuisances if outcome is None else self._for_outcome(outcome)

        mean = self.mean if outcome is None else self.means[outcome]
        return climb(Case(candidate, fit(()), outcome), estimators, fit, self.how, mean, every, overlap)

    def assess_outcomes(
        self, candidate: Candidate, estimators: Sequence[Estimator], every: bool = False
    ) -> tuple[Case, dict[str, Assessment]]:
        """The reward's case, and the assessment of every outcome, with the reward's first."""
        case, first = self.assess(candidate, estimators, every)
        others = {
            name: self.assess(candidate, estimators, every, name, first.overlap)[1]
            for name in self.study.source.outcomes
        }
        return case, {self.study.source.reward_name: first, **others}

    def _for_outcome(self, outcome: str) -> Nuisances:
        source, derived = self._derived.get(outcome, (None, None))
        if derived is None or source is not self.nuisances:
            derived = self.nuisances.with_reward(self.study.by_outcome[outcome], self.how, derived)
            self._derived[outcome] = self.nuisances, derived
        return derived

    def assess_logger(self, estimators: Sequence[Estimator] = ()) -> tuple[Case, Assessment]:
        """The `mean`, with the estimates of any other `estimators` beside it."""
        wanted = {name for estimator in estimators for name in estimator.uses(self.study, self.logger.traits)}
        case = Case(self.logger, self.fit(wanted))
        estimates = {MEAN.name: self.mean} | {each.name: run(each, case) for each in estimators if each is not MEAN}
        if not self.mean.supported:
            return case, Assessment(estimates, doubts=self.mean.objections)
        return case, Assessment(estimates, MEAN, self.mean)

    def share_simulator(self) -> Simulation:
        """Where every rank can roll policies out. Only one rank fits the simulator, and holds its tests."""
        if self._simulation is None:
            simulator = on_rank_zero(lambda: self.fit({"simulated"}).simulated.simulator)
            self.how, study = replace(self.how, simulator=simulator), self.study
            moved = simulator.on(self.how.cache.device)
            self._simulation = Simulation(moved, study.episodes, study.gamma, study.model_horizon, study.seed)
        return self._simulation
