"""One `test`: score a trained model, and write metrics.json and the figures."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback, Trainer

from lit_ope.callbacks.base import Scorer
from lit_ope.callbacks.ope import NOTHING_HELD_OUT, OPECallback
from lit_ope.callbacks.rollouts import RolloutCallback
from lit_ope.core.errors import require
from lit_ope.core.estimate import finite_or_none
from lit_ope.core.files import write_json
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.models.base import Model
from lit_ope.models.loading import load_model
from lit_ope.report.improvement import best_text, improvement_text
from lit_ope.report.results import Report
from lit_ope.runs.fitting import scorers_for
from lit_ope.training.loggers import ResilientWandbLogger, WandbOptions, run_loggers
from lit_ope.training.run_folder import RunFolder
from lit_ope.training.supervision import Supervisor
from lit_ope.training.trainers import make_trainer, plain_messages, with_hardware

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    """What metrics.json holds, why each null in it is null, the folder that it is in, and the policy's report."""

    metrics: dict[str, float | None]
    reasons: dict[str, str]
    folder: Path
    report: Report | None = None
    notes: tuple[str, ...] = ()  # on how the log was read, and on how the improvement stage ended


def test(
    run_dir: str | Path | None = None,
    ckpt_path: str | Path | None = None,
    *,
    model: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    trainer: Mapping[str, Any] | None = None,
    rollouts: Mapping[str, Any] | None = None,
    wandb: Mapping[str, Any] | None = None,
    estimate: bool = True,
) -> Scores:
    """Score a finished run, a checkpoint, or with neither the newest finished run under runs/.

    The other arguments change what the run was trained with, for example `model={"target_return": 3000}`. Data other
    than the run's own counts as wholly held out. With `estimate`, a policy is also valued from the log.
    """
    options = with_hardware(trainer or {}, bf16=False)
    with plain_messages():
        ranks = make_trainer(options, "test")
        path, folder = _locate(run_dir, ckpt_path, ranks)
        trained = load_model(path, **(model or {}))
        datamodule = TrajectoryDataModule.load_from_checkpoint(path, **(data or {}))
        trained.check_test_data(datamodule)
        config = folder.record.get("config") or {"model": dict(trained.hparams), "data": datamodule.settings}
        proof = _proof(folder) if estimate and not model and not data else None
        rolling = RolloutCallback(**{**config.get("rollouts", {}), **(rollouts or {})})
        scorers = scorers_for(trained, rolling, estimate and proof is None)
        for scorer in scorers:
            if isinstance(scorer, OPECallback):  # the simulators that judged the run
                scorer.model_steps = config.get("improve", {}).get("model_steps")
        wandb_options = WandbOptions(**{**config.get("wandb", {}), **(wandb or {})})
        if ranks.is_global_zero:
            log.info("Testing %s", path)

        with folder.locked(ranks.is_global_zero), run_loggers(folder, wandb_options, config, "test") as loggers:
            options |= {"default_root_dir": folder.path}
            best: dict[str, Any] = {}
            reasons: dict[str, str] = {}
            if path == folder.checkpoint() and folder.best().exists() and "target_return" not in (model or {}):
                best, reasons = _of_best(load_model(folder.best(), **(model or {})), datamodule, options, scorers)
            tester = make_trainer(options, "test", [*scorers, Supervisor()], loggers)
            logged = tester.test(trained, datamodule=datamodule, verbose=False)[0]
            logs: dict[str, Any] = {
                "data/mean_return": float(np.average(datamodule.log.completed_returns, weights=datamodule.log.weights))
            }
            logs |= best if proof is None else _estimate(proof)
            for logger in tester.loggers:
                logger.log_metrics({name: value for name, value in logs.items() if value is not None})
            notes = (
                *best_text(folder.record, folder.path),
                *datamodule.log.notes,
                *improvement_text(folder.record, folder.path),
            )
            notes += (f"This policy is unproven. {trained.unproven}",) if trained.unproven else ()
            scores = _scores(tester, {**logs, **logged}, folder.path)
            scores = replace(scores, reasons=scores.reasons | reasons, report=proof or scores.report, notes=notes)
            if tester.is_global_zero:
                _write(scores)
                for logger in loggers:
                    if isinstance(logger, ResilientWandbLogger) and scores.report is not None:
                        scores.report.log_to(logger)
        tester.strategy.barrier()
    return scores


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it from any test module that imports it


def _of_best(
    model: Model, data: TrajectoryDataModule, options: Mapping[str, Any], scorers: Sequence[Callback]
) -> tuple[dict[str, float | None], dict[str, str]]:
    """The metrics and the reasons of RUN@best, under `best/`."""
    tester = make_trainer(options, "test", [*scorers, Supervisor()])
    scores = _scores(tester, tester.test(model, datamodule=data, verbose=False)[0], Path())
    metrics = {f"best/{name}": value for name, value in scores.metrics.items()}
    return metrics, {f"best/{name}": reason for name, reason in scores.reasons.items()}


def _proof(folder: RunFolder) -> Report | None:
    """The report on which a run kept its improved policy. The same episodes have nothing more to say of it."""
    is_proven = folder.record.get("improvement", {}).get("improved") and folder.gate_report().exists()
    return Report.load(folder.gate_report()) if is_proven else None


def _estimate(report: Report) -> dict[str, float | None]:
    found = report.results["policies"]["policy"]
    values = dict.fromkeys(("ope/value", "ope/raw_value"), found["value"]) | {"ope/supported": 1.0}
    return values | dict(zip(("ope/lower", "ope/upper"), found["interval"], strict=True))


def _scores(tester: Trainer, logged: Mapping[str, float | None], folder: Path) -> Scores:
    """What was logged, with a null and its reason for each figure that is missing or not supported."""
    metrics, reasons = {name: finite_or_none(value) for name, value in logged.items()}, {}
    own = getattr(tester.lightning_module, "held_out_metric", None)
    if own and f"test/{own}" not in metrics:
        metrics[f"test/{own}"], reasons[f"test/{own}"] = None, NOTHING_HELD_OUT
    for scorer in tester.callbacks:  # type: ignore[attr-defined]
        if isinstance(scorer, Scorer):
            metrics, reasons = metrics | scorer.results, reasons | scorer.reasons
    reports = (each.report for each in tester.callbacks if isinstance(each, OPECallback))  # type: ignore[attr-defined]
    return Scores(metrics, reasons, folder, next(reports, None))


def _write(scores: Scores) -> None:
    write_json(scores.folder / "metrics.json", scores.metrics)
    write_json(scores.folder / "reasons.json", scores.reasons)
    if scores.report is not None:
        scores.report.save(scores.folder / "evaluation")


def _locate(run_dir: str | Path | None, ckpt_path: str | Path | None, ranks: Trainer) -> tuple[Path, RunFolder]:
    """The checkpoint to test, and the folder for the results."""
    require(run_dir is None or ckpt_path is None, "give --run_dir or --ckpt_path, not both.")
    if ckpt_path is None:
        folder = RunFolder.newest_finished() if run_dir is None else RunFolder(Path(run_dir).expanduser())
        ckpt_path = folder.finished_checkpoint()
        if folder.record:  # RUN@candidate and RUN@best are no folders, and their scores must not replace the run's
            return ckpt_path, folder
    path = Path(ckpt_path).expanduser()
    owner = RunFolder(path.resolve().parent.parent)
    return path, owner if owner.record and owner.checkpoint() == path.resolve() else RunFolder.new("test", ranks)
