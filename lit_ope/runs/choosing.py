"""A transformer's run that ends by choosing RUN@best."""

import shutil
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lit_ope.callbacks.ope import OPECallback
from lit_ope.callbacks.rollouts import RolloutCallback
from lit_ope.core.ranks import in_step
from lit_ope.evaluation.estimators.simulated import MODEL
from lit_ope.evaluation.needs import Traits
from lit_ope.evaluation.study import Study
from lit_ope.improvement.best_of_run import choose, save_choice, target_returns
from lit_ope.training.stages import Stages

SNAPSHOTS = 5


class Snapshots(Callback):
    """Saves the weights after each fifth of the run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        every = max(int(trainer.estimated_stepping_batches) // SNAPSHOTS, 1)
        step = trainer.global_step
        if step and step % every == 0 and step < SNAPSHOTS * every:  # the last fifth ends in last.ckpt
            trainer.save_checkpoint(self.folder / f"{step:012}.ckpt", weights_only=False)


def train_and_choose(model: Any, stages: Stages, rollouts: RolloutCallback) -> None:
    folder, scorer = stages.folder, OPECallback()
    callbacks = [scorer, rollouts, Snapshots(folder.snapshots())]
    trainer = stages.train(model, "train", folder.checkpoint(), callbacks)
    # A user's own OPECallback has taken the place of ours, and says what value is wanted.
    scorer = next(each for each in trainer.callbacks if isinstance(each, OPECallback))  # type: ignore[attr-defined]
    evaluator = scorer.evaluator_for(stages.data, model, trainer)
    if "best" in folder.record:  # it was stopped just after its choice
        outcome = folder.record["best"]
    elif obstacle := _obstacle(evaluator.study):
        outcome = {"reason": obstacle}
    else:
        snapshots = [*sorted(folder.snapshots().glob("*.ckpt")), folder.checkpoint()]
        with in_step(trainer.world_size):
            choice = choose(snapshots, target_returns(model, evaluator.study.source), evaluator)
        outcome = {"reason": f"The simulators could not value its checkpoints. {' '.join(choice.doubts[:1])}"}
        if trainer.is_global_zero and not choice.doubts:
            outcome = save_choice(choice, folder.best())
    if trainer.is_global_zero:
        folder.note(best=outcome)
        shutil.rmtree(folder.snapshots(), ignore_errors=True)


def _obstacle(study: Study) -> str | None:
    if lacking := MODEL.lacks(study, Traits()):
        return f"A learned simulator needs {lacking}."
    if study.question:
        return f"Values would be in doubt, because {study.question}"
    return "For episodes of one step, --config from_log finds a better policy." if study.one_step else None
