"""An evaluation's results, and the files that hold them."""

import copy
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_ope.core.errors import InputError, require
from lit_ope.core.files import write_json, write_text


@dataclass(frozen=True)
class Report:
    results: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """What results.json holds."""
        return copy.deepcopy(self.results)

    def to_html(self) -> str:
        from lit_ope.report.page import render_page

        return render_page(self.results)

    @staticmethod
    def claim(folder: Path) -> None:
        """Check, before the work, that the results can go here and would replace nothing but earlier results."""
        folder.mkdir(parents=True, exist_ok=True)
        require(os.access(folder, os.W_OK), f"{folder}: the folder is read-only. Give another --out.")
        if (folder / "results.json").exists() or (folder / "report.html").exists():
            try:
                ours = {"format", "ranking", "policies"} <= json.loads((folder / "results.json").read_bytes()).keys()
            except (OSError, ValueError, AttributeError):
                ours = False
            if not ours:
                raise InputError(
                    f"{folder}: it holds a results.json or report.html that is not ours. Give another --out."
                )

    def save(self, folder: str | Path) -> None:
        """Write results.json and report.html."""
        self.claim(Path(folder))
        write_json(Path(folder) / "results.json", self.results)
        write_text(Path(folder) / "report.html", self.to_html())

    def send_to_wandb(self, project: str, folder: Path) -> None:
        from lit_ope.training.loggers import ResilientWandbLogger, WandbOptions
        from lit_ope.training.run_folder import RunFolder

        settings = {name: self.results[name] for name in ("gamma", "horizon", "seed", "data")}
        logger = ResilientWandbLogger(WandbOptions(project), RunFolder(folder), settings, "test")
        ranked = [(name, self.results["policies"][name]) for name in self.results["ranking"]]
        rows = [
            [name, found["value"], *found["interval"], found["estimator"], found["verdict"]] for name, found in ranked
        ]
        logger.log_table("evaluate/policies", ["policy", "value", "lower", "upper", "estimator", "verdict"], rows)
        logger.log_html("evaluate/report", self.to_html())
        logger.close(succeeded=True)
