"""Proposing a policy on some episodes and testing it on the others."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning import Callback

from lit_ope.core.seeding import derive_seed
from lit_ope.core.split import Split, TrainingRecord
from lit_ope.data.distillation import DistillationData
from lit_ope.evaluation.estimators.marginal import suits_closed_form
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.limits import Limit
from lit_ope.improvement.advantages import AdvantageLearner, AdvantageTeacher
from lit_ope.improvement.aiming import aim, first_aims, require_reachable
from lit_ope.improvement.frontier import frontier
from lit_ope.improvement.gate import Verdict
from lit_ope.improvement.improver import Improver, Lesson, Task, Teacher
from lit_ope.improvement.in_simulators import SimulatorLearner, training_simulator
from lit_ope.improvement.multipliers import Prices
from lit_ope.improvement.options import ImproveOptions
from lit_ope.improvement.policy_tree import blanks, fit_tree, rules
from lit_ope.improvement.students import cautious_network, fit_network
from lit_ope.models.base import Model
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.models.small_policy import SmallPolicy
from lit_ope.nets.choice_tree import ChoiceTree
from lit_ope.training.stages import Stages

TEST_SHARE = 0.3
ACTOR_TEST_SHARE = 0.5  # with fewer episodes than the actor's simulators, the gate's would doubt what those are sure of
MAX_CROSS_FITTED = 150_000  # steps. A larger log has test episodes to spare
PREDICTABLE = 0.3  # with less of the variance of its outcomes unexplained, a log's dynamics are worth a simulator
MEMORY_GAIN = 1.25  # history matters if it multiplies the gain by this


@dataclass(frozen=True, eq=False)
class Proposal:
    """Attributes:
    gate: the evaluator of the episodes that may test the `model`.
    folds: [E], for each of those, which of the `teachers` never saw it.
    prices: those of the outcomes, if the teachers take any.
    best: for a tree, the network that copies the same teachers.
    fallback: a more cautious policy, to be tested if the `model` fails.
    """

    model: Model
    gate: Evaluator
    trained_episodes: int
    folds: np.ndarray
    teachers: list[Teacher] = field(default_factory=list)
    prices: Prices = field(default_factory=dict)
    best: SmallPolicy | None = None
    fallback: SmallPolicy | None = None

    def facts(self, verdict: Verdict) -> dict[str, Any]:
        """The `improvement` of results.json."""
        model, study = self.model, self.gate.study
        kind = model.hparams.get("kind", "transformer" if isinstance(model, DPEDecisionTransformer) else "module")
        found: dict[str, Any] = {
            "policy": kind,
            "trained_episodes": self.trained_episodes,
            "tested_episodes": len(study.source),
            "folds": len(self.teachers) if verdict.candidate.is_cross_fitted else 0,
            "trial_episodes": verdict.trial_size(),
            "rules": [],
            "blanks": {},
            "gives_up": None,
            "frontier": None,
        }
        if isinstance(model, SmallPolicy) and isinstance(tree := model.nets[0], ChoiceTree) and self.best:
            found |= {"rules": rules(tree, model.spaces, study.source.features), "blanks": blanks(tree, model.spaces)}
            found["gives_up"] = verdict.gives_up(self.best.policy())
        teachers = [each for each in self.teachers if isinstance(each, AdvantageTeacher)]
        if teachers and teachers[0].size == study.spaces.observation_dim and self.prices.keys() & study.source.outcomes:
            found["frontier"] = frontier(self.gate, teachers, self.folds, self.prices, verdict.candidate.instability)
        return found


@dataclass(frozen=True, eq=False)
class Procedure:
    """Attributes:
    whole: the evaluator of the whole log.
    model: the run's own: the transformer, or a module of the user's.
    improver: the user's, if there is one.
    """

    whole: Evaluator
    model: Model
    stages: Stages
    scorers: list[Callback]
    options: ImproveOptions
    limits: Mapping[str, Limit]
    improver: Improver | None

    @property
    def seed(self) -> int:
        return derive_seed(self.whole.study.seed, 6)

    def propose(self) -> Proposal:
        study = self.whole.study
        if not isinstance(self.model, DPEDecisionTransformer):
            return self._own_module()
        if self.improver is None and self._needs_simulators():
            return self._held_out(None, self.options.policy == "transformer")
        improver, has_memory = self.improver or AdvantageLearner(), self.options.policy == "transformer"
        teacher = None
        if self.improver is None and study.source.steps <= MAX_CROSS_FITTED:
            teacher = AdvantageTeacher(task := self._task(self.whole))
            require_reachable(teacher, task)
            has_memory |= self.options.policy == "auto" and self._history_matters(teacher)
        if has_memory or improver.folds < 2 or (teacher is None and self.improver is None):
            return self._held_out(improver, has_memory)
        return self._cross_fitted(improver, teacher)

    def _needs_simulators(self) -> bool:
        study = self.whole.study
        if study.one_step:
            return False
        if not suits_closed_form(study):
            return True
        if self.limits:  # an actor's margins would be those of the held-back episodes alone
            return False
        if self.whole.how.simulator is not None:
            return True
        errors = np.mean(self.whole.fit({"linear"}).linear.residuals.errors ** 2, axis=0)
        moves = errors[2 : 2 + study.spaces.observation_dim]
        controlled = np.delete(moves, list(study.source.exogenous))
        return bool(errors[0] < PREDICTABLE and controlled.sum() < PREDICTABLE * len(controlled))

    def _history_matters(self, teacher: AdvantageTeacher) -> bool:
        recall, reward = teacher.linear.memory.recall, teacher.names[0]
        if not (recall.acts or recall.observes or recall.clock):
            return False
        logger = self.whole.mean.value
        both = teacher, AdvantageTeacher(replace(self._task(self.whole), has_memory=True))
        plain, remembering = (
            self.whole.study.direction * (each.solve(each.prices()).totals[reward] - logger) for each in both
        )
        return remembering > MEMORY_GAIN * max(plain, 0) + 3 * self.whole.mean.width

    def _task(self, evaluator: Evaluator, has_memory: bool = False, test_size: float = 1.0) -> Task:
        return Task(evaluator, has_memory, list(self.limits.values()), test_size)

    def _part(self, episodes: np.ndarray) -> Evaluator:
        study = self.whole.study
        return Evaluator(replace(study, source=study.source.select(np.flatnonzero(episodes))), self.whole.how)

    def _students(
        self, teachers: list[Teacher], task: Task, record: TrainingRecord, unseen: list[list[int]]
    ) -> dict[str, Any]:
        """The `Proposal`'s policies, each with a copy of every teacher, and its prices.

        The first teacher is the `task`'s.
        """
        study, spaces = self.whole.study, self.stages.data.spaces
        priced = [each for each in teachers if isinstance(each, AdvantageTeacher)]
        lessons = [] if priced else [teacher(first_aims(task)) for teacher in teachers]

        def student(fit: Callable[..., torch.nn.Module], prices: Prices) -> SmallPolicy:
            nets = [fit(lesson, spaces, self.seed) for lesson in lessons or (each.lesson(prices) for each in priced)]
            model = SmallPolicy.of(nets, spaces, study.gamma)
            model.trained_on, model.unseen = study.source.source_fingerprint, unseen
            model.training_record = asdict(record)
            return model

        fits: dict[str, Any] = {"model": fit_network}
        if self.options.policy == "tree":
            fits = {"model": fit_tree, "best": fit_network}
        elif lessons and lessons[0].cautious_weights:
            fits["fallback"] = cautious_network
        if not priced:
            return {role: student(fit, {}) for role, fit in fits.items()}
        attempts = {role: aim(priced[0], partial(student, fit), task) for role, fit in fits.items()}
        return {"prices": attempts["model"].prices} | {role: each.model for role, each in attempts.items()}

    def _cross_fitted(self, improver: Improver, on_everything: Teacher | None) -> Proposal:
        """The policy learns from every episode. Each fold tests one that was made in the same way without it."""
        log = self.whole.study.source
        folds = Split.of(log, self.seed).folds(improver.folds)
        task = self._task(self.whole)
        teachers = [on_everything or improver.teacher(task)]
        teachers += [improver.teacher(self._task(self._part(folds != fold))) for fold in range(improver.folds)]
        record = TrainingRecord.of(log, self.seed, 0, improver.folds)
        students, folds = self._students(teachers, task, record, []), folds[self.whole.study.order]
        return Proposal(gate=self.whole, trained_episodes=len(log), folds=folds, teachers=teachers[1:], **students)

    def _held_out(self, improver: Improver | None, has_memory: bool) -> Proposal:
        """Without an `improver`, an actor trains in simulators."""
        log = self.whole.study.source
        split = Split.of(log, self.seed)
        threshold = split.threshold(ACTOR_TEST_SHARE if improver is None else TEST_SHARE)
        record = TrainingRecord.of(log, self.seed, threshold)
        tested = split.keys < threshold
        unseen = log.offsets[np.flatnonzero(np.diff(tested, prepend=False, append=False))].reshape(-1, 2).tolist()
        task = self._task(self._part(~tested), has_memory, tested.sum() / np.sum(~tested))
        if improver is None:
            simulator = training_simulator(task)
            improver = SimulatorLearner(simulator, self.stages, self.options)
            task = replace(task, has_memory=has_memory or (self.options.policy == "auto" and simulator.remembers))
        teacher = improver.teacher(task)
        if isinstance(teacher, AdvantageTeacher):
            require_reachable(teacher, task)
        gate = self._part(tested)
        folds = np.zeros(len(gate.study.source), int)
        proposal = partial(Proposal, gate=gate, trained_episodes=int(np.sum(~tested)), folds=folds)
        if task.has_memory:
            return proposal(self._taught(teacher(first_aims(task)), unseen, record))
        return proposal(teachers=[teacher], **self._students([teacher], task, record, unseen))

    def _taught(self, lesson: Lesson, unseen: list[list[int]], record: TrainingRecord) -> Model:
        model = self.model
        assert isinstance(model, DPEDecisionTransformer)
        labels = torch.from_numpy(lesson.probabilities() if model.spaces.discrete else lesson.targets).float()
        model.teach(DistillationData(lesson.episodes, labels, unseen, asdict(record)))
        self.stages.train(model, "transformer", self.stages.folder.checkpoint().with_stem("taught"), self.scorers)
        return model.eval()

    def _own_module(self) -> Proposal:
        """It trains as in any run, and the DataModule's held-out episodes test it."""
        data = self.stages.data
        self.stages.train(self.model, "train", self.stages.folder.checkpoint().with_stem("taught"), [])
        self.model.updates.clamp_(min=1)
        gate = self._part(data.is_held_out)
        return Proposal(self.model.eval(), gate, len(data.train_episodes), np.zeros(len(gate.study.source), int))
