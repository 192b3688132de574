"""A `fit` that improves: propose a policy, keep it if the gate shows it to be better, and otherwise imitate the log."""

import copy
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lit_ope.core.checkpoints import read_checkpoint, write_checkpoint
from lit_ope.core.names import printable
from lit_ope.core.ranks import connected_ranks, in_step, on_rank_zero
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.improvement.gate import NAME, Verdict
from lit_ope.improvement.obstacles import NoGain, action_residuals, require_room, unexplained_actions
from lit_ope.improvement.procedure import Procedure, Proposal
from lit_ope.improvement.students import fit_clone
from lit_ope.models.base import Model
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.models.small_policy import SmallPolicy
from lit_ope.report.record import results_record
from lit_ope.report.results import Report
from lit_ope.training.stages import Stages

log = logging.getLogger(__name__)

CANDIDATE = "candidate"
# Of what the observation leaves of the logged actions: if the last step explains more, a clone needs it.
CARRIED_OVER = 0.3


def improve_or_imitate(procedure: Procedure, writes: bool) -> Report | None:
    """Leaves the run's last checkpoint, any unproven candidate, the gate's report, and the outcome in run.json.

    Only the rank that `writes` touches those files.
    """
    folder, untrained = procedure.stages.folder, copy.deepcopy(procedure.model.state_dict())
    outcome, report = folder.record.get("improvement"), None
    if outcome is None or outcome["improved"]:
        try:
            require_room(procedure.whole)
            proposal = procedure.propose()
        except NoGain as reason:
            outcome = {"improved": False, "reason": str(reason), "candidate": None}
        else:
            with in_step(connected_ranks()):  # ranks that no Trainer has connected yet each do the work
                outcome, report = on_rank_zero(lambda: _judged(proposal, procedure, writes))
    if writes:
        folder.note(improvement=outcome)
    if not outcome["improved"]:
        if writes:
            log.info("No gain can be shown, so the run imitates the log. %s", printable(outcome["reason"]))
        _imitate(procedure, untrained, writes)
    return report


def _judged(proposal: Proposal, procedure: Procedure, writes: bool) -> tuple[dict[str, Any], Report]:
    model: Any = proposal.model
    policy = model.policy(fast=True) if isinstance(model, DPEDecisionTransformer) else model.policy()
    outcome, report = _recorded(proposal, Verdict.of(policy, proposal.gate, procedure.limits), procedure, writes)
    if outcome["improved"] or proposal.fallback is None:
        return outcome, report
    verdict = Verdict.of(proposal.fallback.policy(), proposal.gate, procedure.limits, attempt=2)
    if verdict.doubt:
        return outcome, report
    kept, report = _recorded(replace(proposal, model=proposal.fallback), verdict, procedure, writes)
    return kept | {"candidate": outcome["candidate"]}, report


def _recorded(
    proposal: Proposal, verdict: Verdict, procedure: Procedure, writes: bool
) -> tuple[dict[str, Any], Report]:
    """The outcome and the report. The policy is saved as the run's own, or as its candidate."""
    model = proposal.model
    results, facts = results_record(verdict.appraisal), proposal.facts(verdict)
    results["improvement"] = facts | {"kept": not verdict.doubt, "reason": verdict.doubt}
    found = results["policies"][NAME]
    outcome: dict[str, Any] = {"improved": not verdict.doubt, "reason": verdict.doubt, "candidate": None}
    if verdict.doubt:
        found["unproven"] = model.unproven = verdict.doubt
        results["policies"], results["ranking"] = {CANDIDATE: found}, [CANDIDATE for _ in results["ranking"]]
        outcome["candidate"] = {key: found[key] for key in ("value", "interval", "gain")}
        outcome["candidate"]["trial_episodes"] = facts["trial_episodes"]
    outcome |= {key: facts[key] for key in ("policy", "folds")}
    report, folder = Report(results), procedure.stages.folder
    if writes:
        _save(model, procedure.stages, folder.candidate() if verdict.doubt else folder.checkpoint())
        report.save(folder.gate_report())
        report.save(folder.path / "evaluation")  # a `test` replaces this one
    return outcome, report


def _save(model: Model, stages: Stages, path: Path) -> None:
    """A model that a Trainer taught has its checkpoint already. It is labelled here, if it is unproven."""
    if isinstance(model, SmallPolicy):
        checkpoint = {"state_dict": model.state_dict(), type(stages.data).__qualname__: stages.data.state_dict()}
    else:
        checkpoint = read_checkpoint(taught := path.with_stem("taught"))
        write_checkpoint(checkpoint | {"lit_ope": model.description()}, taught)
    write_checkpoint(checkpoint | {"lit_ope": model.description()}, path)


def _imitate(procedure: Procedure, untrained: dict[str, Any], writes: bool) -> None:
    model, stages, data = procedure.model, procedure.stages, procedure.stages.data
    policy = procedure.options.policy
    needs_history = policy == "transformer" or (policy == "auto" and _acts_on_history(procedure.whole))
    if isinstance(model, DPEDecisionTransformer) and needs_history:
        model.teach(None)
        model.unproven = None
        model.load_state_dict(untrained)
        stages = _stopping_early(stages, procedure.whole, model)
        stages.train(model, "imitate", stages.folder.checkpoint(), procedure.scorers)
    elif writes:
        net = fit_clone(data.train_episodes, data.spaces, procedure.seed)
        clone = SmallPolicy.of([net], data.spaces, procedure.whole.study.gamma, samples=data.spaces.discrete)
        clone.trained_on, clone.training_record = data.log.source_fingerprint, data.training_record
        _save(clone, stages, stages.folder.checkpoint())


def _acts_on_history(evaluator: Evaluator) -> bool:
    """Whether the logger plainly acted on the step before, as a controller with an integrator does."""
    log = evaluator.study.episodes
    later = np.flatnonzero(log.timesteps > 0)[:: log.steps // 50_000 + 1]
    if len(later) < 100 or not np.ptp(log.action_rows, axis=0).any():
        return False
    residuals = action_residuals(evaluator)
    before = np.column_stack([residuals[later - 1], log.features[later] - log.features[later - 1], np.ones(len(later))])
    left = residuals[later] - before @ np.linalg.lstsq(before, residuals[later])[0]
    return bool(left.var(axis=0).sum() < (1 - CARRIED_OVER) * residuals[later].var(axis=0).sum())


def _stopping_early(stages: Stages, evaluator: Evaluator, model: DPEDecisionTransformer) -> Stages:
    """A copy of a noisy logger stops early on a small log, or it would learn each logged action by heart."""
    planned, log = stages.options.get("max_steps", -1), evaluator.study.episodes
    if model.hparams["conditioned"] or planned < 0 or len(log) < 5:
        return stages
    if (steps := max(int(log.steps / (40 * unexplained_actions(evaluator) + 1e-6)), 150)) >= planned:
        return stages
    every = steps // 5 * stages.options.get("accumulate_grad_batches", 1)
    return replace(stages, options={**stages.options, "max_steps": steps, "val_check_interval": every})
