"""Where a run's metrics go: always to a CSV, and to W&B as long as W&B works."""

import csv
import io
import logging
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from lit_ope.training.ranks import is_rank_zero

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

    def __init__(self, path: Path) -> None:
        self.path, self.stage = path, "test"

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
        updates = _updates(self.stage, step)
        rows += [(self.stage, updates, name, value) for name, value in metrics.items() if name != "epoch"]
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        with self.path.open("a", newline="", encoding="utf-8") as file:
            file.write(text.getvalue())


class ResilientWandbLogger(WandbLogger):
    """One W&B run for all stages, each with its own step axis. It never prompts, and its failures stop nothing."""

    def __init__(self, options: WandbOptions, folder: Path, run_id: str | None, config: Mapping[str, Any]) -> None:
        super().__init__(project=options.project, save_dir=folder, id=run_id, name=folder.resolve().name)
        self.options, self.folder, self.run_config, self.stage = options, folder, config, "test"
        self._run: Any = None
        self._failed = False
        self._defined: set[str] = set()

    @property
    def experiment(self) -> Any:
        """The W&B run: None on other ranks and after a failure."""
        if self._run is None and not self._failed and is_rank_zero():
            with self._tolerating_failure():
                self._run = self._start()
        return None if self._failed else self._run

    def _start(self) -> Any:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # an offline run should reach no server at all
        import wandb

        mode: Any = wandb.setup().settings.mode if self.options.mode == "auto" else self.options.mode
        if mode in ("online", "shared", "run") and not wandb.login(prompt=False, verify=False):
            mode = "offline"
        offline = mode in ("offline", "dryrun")
        run = wandb.init(
            project=self.options.project,
            entity=self.options.entity,
            name=self._name,
            id=self._id,
            resume=None if offline else "allow",
            dir=self.folder.resolve(),  # W&B's service process keeps the working folder of its first run
            config=dict(self.run_config),
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off"),
        )
        if offline:
            folder = shlex.quote(str(Path(run.dir).parent))
            log.info("W&B is offline. To upload this run: wandb login && wandb sync %s", folder)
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
        values = {name: value for name, value in metrics.items() if name != "epoch"}
        with self._tolerating_failure():
            if (updates := _updates(self.stage, step)) is not None:
                for name in values.keys() - self._defined:
                    run.define_metric(name, step_metric=f"{self.stage}/step")
                self._defined.update(values)
                values[f"{self.stage}/step"] = updates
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

    def close(self, succeeded: bool) -> None:
        if self._run is not None:
            with self._tolerating_failure():
                self._run.finish(exit_code=0 if succeeded else 1)


class RunLoggers:
    """A run's loggers, open for the length of a `with` block."""

    def __init__(self, folder: Path, options: WandbOptions, run_id: str | None, config: Mapping[str, Any]) -> None:
        self.loggers: list[CsvLogger | ResilientWandbLogger] = [CsvLogger(folder / "metrics.csv")]
        if options.mode != "disabled":
            self.loggers.append(ResilientWandbLogger(options, folder, run_id, config))

    def for_stage(self, stage: str) -> list[Logger]:
        for logger in self.loggers:
            logger.stage = stage
        return list(self.loggers)

    def __enter__(self) -> "RunLoggers":
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        for logger in self.loggers:
            if isinstance(logger, ResilientWandbLogger):
                logger.close(succeeded=error_type is None)


def _updates(stage: str, step: int | None) -> int | None:
    """Lightning's step counts from 0; ours is the number of updates done."""
    return None if stage == "test" or step is None else step + 1
