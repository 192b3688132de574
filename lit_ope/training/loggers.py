"""Where a run's metrics go: always to a CSV, and to W&B as long as W&B works."""

import csv
import io
import logging
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from lit_ope.training.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WandbOptions:
    """Where W&B logs go.

    Args:
        project: the W&B project.
        entity: the team or user. Null takes W&B's default.
        mode: `auto` follows WANDB_MODE and `wandb offline`, and is offline where there are no credentials.
    """

    project: str = "lit_ope"
    entity: str | None = None
    mode: Literal["auto", "offline", "disabled"] = "auto"


class CsvLogger(Logger):
    """Appends rows of stage, step, metric and value. Lightning's own would erase the file when a run resumes."""

    def __init__(self, path: Path, stage: str) -> None:
        self.path, self.stage = path, stage

    @property
    def name(self) -> str:
        return "csv"

    @property
    def version(self) -> str:
        return ""

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are in config.yaml."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        rows: list[tuple] = [] if self.path.exists() else [("stage", "step", "metric", "value")]
        stage, updates, values = _staged(self.stage, step, metrics)
        rows += [(stage, updates, name, value) for name, value in values.items()]
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        with self.path.open("a", newline="", encoding="utf-8") as file:
            file.write(text.getvalue())


class ResilientWandbLogger(WandbLogger):
    """One W&B run for all stages, each with its own step axis. It never prompts, and its failures stop nothing."""

    def __init__(self, options: WandbOptions, folder: RunFolder, config: Mapping[str, Any], stage: str) -> None:
        super().__init__(project=options.project, save_dir=folder.path, name=folder.path.resolve().name)
        self.options, self.folder, self.run_config, self.stage = options, folder, config, stage
        self._run: Any = None
        self._failed = self._borrowed = False
        self._defined: set[str] = set()

    @property
    @rank_zero_only
    def experiment(self) -> Any:
        """The W&B run: None on other ranks and after a failure."""
        if self._run is None and not self._failed:
            with self._tolerating_failure():
                self._run = self._borrow() or self._start()
                # A sweep's agent, or the user's open run, has an id of its own. `test` must find it again.
                self.folder.note(wandb_run={key: getattr(self._run, key) for key in ("id", "project", "entity")})
        return None if self._failed else self._run

    def _borrow(self) -> Any:
        """The run that the user's program has open, if any. It is theirs to finish."""
        if (run := getattr(sys.modules.get("wandb"), "run", None)) is not None:
            self._borrowed = True
            run.config.setdefaults(dict(self.run_config))
        return run

    def _start(self) -> Any:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # an offline run should reach no server at all
        import wandb

        mode: Any = wandb.setup().settings.mode if self.options.mode == "auto" else self.options.mode
        if mode in ("online", "shared", "run") and not wandb.login(prompt=False, verify=False):
            mode = "offline"
        record, place = self.folder.record, {"project": self.options.project, "entity": self.options.entity}
        if place.items() <= record.get("config", {}).get("wandb", {}).items():  # the user has named no other
            place |= {key: value for key, value in record.get("wandb_run", {}).items() if value}
        run = wandb.init(
            project=place["project"],
            entity=place["entity"],
            name=self._name,
            id=place.get("id", record.get("id")),
            resume="allow",  # offline too: `wandb sync` then adds each folder to the run, and replaces nothing
            dir=self.folder.path.resolve(),  # W&B's service process keeps the working folder of its first run
            config=dict(self.run_config),
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off"),
        )
        if run.offline:
            folders = shlex.join(map(str, sorted(Path(run.dir).parent.parent.glob("offline-run-*"))))
            log.info("W&B is offline. To upload this run: wandb login && wandb sync %s", folders)
        elif run.url:
            log.info("W&B run: %s", run.url)
        return run

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed = True
            log.warning("W&B failed (%s). The run goes on without it.", error)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The whole config goes in when the run starts."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if (run := self.experiment) is None:
            return
        stage, updates, values = _staged(self.stage, step, metrics)
        with self._tolerating_failure():
            if updates is not None:
                for name in values.keys() - self._defined:
                    run.define_metric(name, step_metric=f"{stage}/step")
                self._defined.update(values)
                values[f"{stage}/step"] = updates
            run.log(values)

    def log_image(self, *args: Any, **kwargs: Any) -> None:
        with self._tolerating_failure():
            super().log_image(*args, **kwargs)

    def log_table(self, *args: Any, **kwargs: Any) -> None:
        with self._tolerating_failure():
            super().log_table(*args, **kwargs)

    def log_html(self, name: str, page: str) -> None:
        with self._tolerating_failure():
            import wandb

            if self.experiment is not None:
                self.log_metrics({name: wandb.Html(page, inject=False, data_is_not_path=True)})

    def log_curves(self, name: str, across: str, xs: list[float], curves: Mapping[str, list[float]]) -> None:
        with self._tolerating_failure():
            import wandb

            if self.experiment is not None:
                chart = wandb.plot.line_series(xs, list(curves.values()), list(curves), title=name, xname=across)
                self.log_metrics({name: chart})

    def close(self, succeeded: bool) -> None:
        if self._run is not None and not self._borrowed:
            with self._tolerating_failure():
                self._run.finish(exit_code=0 if succeeded else 1)


@contextmanager
def run_loggers(
    folder: RunFolder, options: WandbOptions, config: Mapping[str, Any], stage: str
) -> Iterator[list[Logger]]:
    """A run's loggers, open for the length of the block."""
    wandb = [] if options.mode == "disabled" else [ResilientWandbLogger(options, folder, config, stage)]
    try:
        yield [CsvLogger(folder.path / "metrics.csv", stage), *wandb]
    finally:
        for logger in wandb:
            logger.close(succeeded=sys.exception() is None)


def _staged(stage: str, step: int | None, metrics: Mapping[str, Any]) -> tuple[str, int | None, dict[str, Any]]:
    """The stage that logged `metrics`, its number of updates, and the metrics without Lightning's counters."""
    values = {name: value for name, value in metrics.items() if name not in ("epoch", "behavior/step")}
    updates = None if stage == "test" or step is None else step + 1  # Lightning's step counts from 0
    if any(name.startswith("improve/") for name in metrics):
        stage = "improve"
    return "behavior" if "behavior/step" in metrics else stage, updates, values
