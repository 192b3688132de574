"""A `fit` that improves: optimise an actor, teach it to the transformer, and keep that only if it is better."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lightning import Callback, Trainer

from lit_ope.callbacks.ope import OPECallback
from lit_ope.core.errors import require_positive
from lit_ope.core.files import atomic_write
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.improvement.distillation import distillation_data
from lit_ope.improvement.plan import action_noise, held_back, is_large, learned_simulator, obstacle, penalized_mdp
from lit_ope.improvement.selection import Selection
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.models.improver import CYCLE, PolicyImprover
from lit_ope.models.penalized_mdp import PenalizedMDP
from lit_ope.runs.stages import Stages

SELECTIONS = 8
# The Trainer's arguments that say where a stage runs. The others are about the transformer's training.
PLACEMENT = ("accelerator", "devices", "strategy", "num_nodes", "precision", "plugins", "logger", "enable_progress_bar")
NO_SUPPORTED_ACTOR = "Every optimised policy failed the checks: it strayed too far from the logged states and actions."


@dataclass(frozen=True)
class ImproveOptions:
    """The improvement stage.

    Args:
        enabled: whether the run has it.
        steps: updates of the actor. Null follows the log's size.
        model_steps: updates of the learned simulators. Null leaves them to the preset.
        dpe: whether the policy gradient uses the paper's fitted behaviour policy and weighted baseline.
    """

    enabled: bool = True
    steps: int | None = None
    model_steps: int | None = None
    dpe: bool = True

    def __post_init__(self) -> None:
        require_positive(steps=self.steps, model_steps=self.model_steps)


def improve_or_imitate(
    model: DPEDecisionTransformer, stages: Stages, scorers: Sequence[Callback], options: ImproveOptions, ranks: Trainer
) -> Trainer:
    """Leaves the run's last checkpoint, its report, and a note of the outcome in run.json."""
    folder = stages.folder
    # The callback that judges the result is ours, even where the user has given the Trainer another.
    ope = next(scorer for scorer in scorers if isinstance(scorer, OPECallback))
    ope.model_steps = options.model_steps
    evaluator, untrained = ope.evaluator_for(stages.data, model, ranks), copy.deepcopy(model.state_dict())
    reason = folder.record.get("improvement", {}).get("reason") or obstacle(evaluator)
    if not reason:
        if not evaluator.study.one_step:
            # No Trainer has connected the ranks yet. Those that start later find these models in the cache.
            evaluator.share_simulator(lambda work: work())
        simulator, mdp = penalized_mdp(evaluator, model.seed)
        improver = _optimized(stages, evaluator, mdp, options, model.seed)
        reason = None if improver.chosen_score > -math.inf else NO_SUPPORTED_ACTOR
    if not reason:
        model.teach(
            distillation_data(improver, simulator, held_back(evaluator, model.seed), ranks.strategy.root_device)
        )
        taught = folder.checkpoint().with_stem("taught")
        trainer = stages.train(model, "transformer", taught, scorers)
        reason = _doubt(ope, trainer, model)
        model.teach(None if reason else model.distillation)
    if ranks.is_global_zero:
        folder.note(improvement={"improved": not reason, "reason": reason})
    if reason:
        model.load_state_dict(untrained)
        trainer = _for_imitation(stages, evaluator, model).train(model, "imitate", folder.checkpoint(), scorers)
        _doubt(ope, trainer, model)
    elif trainer.is_global_zero:
        with atomic_write(folder.checkpoint()) as file:
            file.write(taught.read_bytes())
    if trainer.is_global_zero and ope.report is not None:
        ope.report.save(folder.path / "evaluation")
    return trainer


def _optimized(
    stages: Stages, evaluator: Evaluator, mdp: PenalizedMDP, options: ImproveOptions, seed: int
) -> PolicyImprover:
    study = evaluator.study
    improver = PolicyImprover(mdp, study.gamma, study.model_horizon, options.dpe)
    improver.seed = seed
    usual = 400 if study.one_step else _usual_updates(evaluator)
    # Selections and checkpoints fall at the ends of cycles, where no rollout is under way.
    cycles = math.ceil((options.steps or usual) / CYCLE)
    every = CYCLE * math.ceil(cycles / SELECTIONS)
    settings = {name: value for name, value in stages.options.items() if name in PLACEMENT}
    settings |= {"max_steps": every * math.ceil(cycles * CYCLE / every)}
    settings |= {
        "limit_val_batches": 0,
        "log_every_n_steps": CYCLE,
    }
    own = replace(
        stages, options=settings, checkpoint_every=min(CYCLE * math.ceil(stages.checkpoint_every / CYCLE), 5 * CYCLE)
    )
    own.train(improver, "improve", stages.folder.checkpoint().with_stem("actor"), [Selection(evaluator, every)], CYCLE)
    return improver


def _usual_updates(evaluator: Evaluator) -> int:
    """More for a larger simulator, and for a long log whose states are more than a table of levels."""
    if is_large(evaluator):
        return 6000
    is_table = learned_simulator(evaluator).dynamics.net.coder.columns
    return 3200 if evaluator.study.source.steps >= 50_000 and not is_table else 640


def _for_imitation(stages: Stages, evaluator: Evaluator, model: DPEDecisionTransformer) -> Stages:
    """A copy of a noisy logger stops early on a small log, or it would learn each logged action by heart."""
    if (
        model.hparams["conditioned"]
        or (planned := stages.options.get("max_steps", -1)) < 0
        or len(evaluator.study.episodes) < 5
    ):
        return stages
    noise = action_noise(evaluator) + 1e-6
    if (steps := max(int(evaluator.study.episodes.steps / (40 * noise)), 150)) >= planned:
        return stages
    every = steps // 5 * stages.options.get("accumulate_grad_batches", 1)
    return replace(stages, options={**stages.options, "max_steps": steps, "val_check_interval": every})


def _doubt(ope: OPECallback, trainer: Trainer, model: DPEDecisionTransformer) -> str | None:
    """Why the trained transformer is not shown to be better than the logs, if it is not."""
    ope.setup(trainer, model, "test")
    ope.judge(trainer, model.eval().to(trainer.strategy.root_device))
    model.cpu()  # as a Trainer leaves it
    if ope.report is None or (found := ope.report.results["policies"]["policy"])["verdict"] == "better":
        return None
    why = found["reasons"][0] if found["verdict"] == "cannot_tell" else "It is worse."
    return f"The optimised policy was not shown to be better than the logs. {why}"
