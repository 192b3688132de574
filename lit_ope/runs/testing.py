"""One `test`: score a trained model, and write metrics.json and the figures."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from lit_ope.callbacks.rollouts import RolloutCallback
from lit_ope.core.errors import InputError, require
from lit_ope.core.files import write_json
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.envs.tasks import time_limit
from lit_ope.evaluation.evaluate import evaluate
from lit_ope.evaluation.needs import Traits, unmet_need
from lit_ope.models.base import read_checkpoint
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.models.loading import load_model
from lit_ope.runs.scorers import scorers_for
from lit_ope.training.loggers import RunLoggers, WandbOptions
from lit_ope.training.ranks import is_rank_zero, locked_by_rank_zero, shared_folder
from lit_ope.training.run_folder import RunFolder
from lit_ope.training.supervision import Supervisor
from lit_ope.training.trainers import make_trainer, plain_messages

log = logging.getLogger(__name__)

OWN_METRICS = "data/mean_return", "ope/value", "ope/lower", "ope/upper"


@dataclass(frozen=True)
class Scores:
    """What metrics.json holds, why each null in it is null, and the folder that it is in."""

    metrics: dict[str, float | None]
    reasons: dict[str, str]
    folder: Path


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
    than the run's own counts as wholly held out. With `estimate`, a transformer is also valued as by `evaluate`.
    """
    path, folder = _locate(run_dir, ckpt_path)
    trained = load_model(path, **(model or {}))
    datamodule = _datamodule(path, data or {})
    trained.check_test_data(datamodule)
    config = folder.record.get("config", {})
    scorers = scorers_for(trained, RolloutCallback(**{**config.get("rollouts", {}), **(rollouts or {})}))
    wandb_options = WandbOptions(**{**config.get("wandb", {}), **(wandb or {})})
    options = {**(trainer or {}), "default_root_dir": folder.path}
    if is_rank_zero():
        log.info("Testing %s (%d updates)", path, trained.updates)

    config = config or {"model": dict(trained.hparams), "data": datamodule.settings}
    loggers = RunLoggers(folder.path, wandb_options, folder.record.get("id"), config)
    with plain_messages(), locked_by_rank_zero(folder), loggers:
        tester = make_trainer(trained, options, [*scorers, Supervisor()], loggers.for_stage("test"), "test")
        threads = torch.get_num_threads()
        tester.test(trained, datamodule=datamodule, verbose=False)
        metrics: dict[str, float | None] = {"data/mean_return": float(datamodule.episodes.returns().mean())}
        reasons: dict[str, str] = {}
        for scorer in scorers:
            metrics |= scorer.results
            reasons |= scorer.reasons
        if is_rank_zero():
            if estimate and isinstance(trained, DPEDecisionTransformer):
                torch.set_num_threads(threads)  # the other ranks are done with their share of the cores
                figures, why = _estimate(trained, datamodule, folder, options.get("enable_progress_bar") is not False)
                metrics, reasons = metrics | figures, reasons | why
            for logger in tester.loggers:  # the scorers have logged their own
                logger.log_metrics({name: value for name in OWN_METRICS if (value := metrics.get(name)) is not None})
            write_json(folder.path / "metrics.json", metrics)
            write_json(folder.path / "reasons.json", reasons)
    return Scores(metrics, reasons, folder.path)


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it from any test module that imports it


def _estimate(
    model: DPEDecisionTransformer, data: TrajectoryDataModule, folder: RunFolder, progress: bool
) -> tuple[dict[str, float | None], dict[str, str]]:
    """The policy's value in a learned simulator. Weights on the episodes that it learned from would flatter it."""
    names = "ope/value", "ope/lower", "ope/upper"
    if need := unmet_need("model", data.log, Traits()):
        return dict.fromkeys(names), {"ope/value": f"A learned simulator needs {need}."}
    report = evaluate(
        data.log,
        {"policy": model.policy(fast=True)},
        gamma=model.hparams["gamma"],
        horizon=time_limit(data.env_id) if data.env_id else None,
        estimators=["model"],
        out=folder.path / "evaluation",
        progress=progress,
    )
    found = report.results["policies"]["policy"]
    why = " ".join(found["estimates"]["model"]["reasons"])
    return dict(zip(names, (found["value"], *found["interval"]), strict=True)), {"ope/value": why} if why else {}


def _locate(run_dir: str | Path | None, ckpt_path: str | Path | None) -> tuple[Path, RunFolder]:
    """The checkpoint to test, and the folder for the results."""
    require(run_dir is None or ckpt_path is None, "give --run_dir or --ckpt_path, not both.")
    if ckpt_path is None:
        folder = RunFolder.newest_finished() if run_dir is None else RunFolder(Path(run_dir).expanduser())
        return folder.finished_checkpoint(), folder
    path = Path(ckpt_path).expanduser()
    owner = RunFolder(path.resolve().parent.parent)
    return path, owner if owner.record and owner.checkpoint() == path.resolve() else shared_folder(None, "test")


def _datamodule(path: Path, changes: Mapping[str, Any]) -> TrajectoryDataModule:
    stored = read_checkpoint(path).get(TrajectoryDataModule.__qualname__)
    require(stored is not None, f"{path}: it does not say what data it was trained on. Give a checkpoint from `fit`.")
    assert stored is not None
    settings = {**stored["settings"], **changes}
    require(settings["source"] is not None, f"{path}: it was trained on data in memory. Give that data as data.source.")
    data = TrajectoryDataModule(**settings)
    if data.log.fingerprint == stored["fingerprint"]:
        for name in ("held_out", "seed"):
            if settings[name] != stored["settings"][name]:
                raise InputError(f"data.{name} cannot change after training: the test would take in training episodes.")
    elif "source" in changes:
        data.hold_out_everything()
    else:
        raise InputError(
            f"{settings['source']}: the data has changed since training, so the held-out episodes are unknown. "
            "Give the original, or a log of new episodes, with --data.source."
        )
    return data
