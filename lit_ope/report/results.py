"""An evaluation's results, and the files that hold them."""

import copy
import html
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_ope.core.errors import InputError, require
from lit_ope.core.files import write_json, write_text
from lit_ope.report.record import RESULTS_FORMAT, with_defaults

if TYPE_CHECKING:
    import pandas

    from lit_ope.training.loggers import ResilientWandbLogger


@dataclass(frozen=True)
class Report:
    results: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """What results.json holds."""
        return copy.deepcopy(self.results)

    @classmethod
    def load(cls, folder: str | Path) -> "Report":
        """The report that was saved in a folder."""
        results = json.loads((Path(folder) / "results.json").read_bytes())
        require(results["format"] <= RESULTS_FORMAT, f"{folder}: it is from a newer lit_ope. Upgrade lit_ope.")
        return cls(results)

    def to_frames(self) -> "dict[str, pandas.DataFrame]":
        """The results as tables, by name. docs/report.md lists them."""
        from lit_ope.report.frames import frames

        return frames(with_defaults(self.results))

    def to_frame(self, table: str = "policies") -> "pandas.DataFrame":
        found = self.to_frames()
        require(table in found, f"there is no table {table!r}. Give one of: {', '.join(found)}.")
        return found[table]

    def _repr_html_(self) -> str:
        """For a notebook, in a frame so that the page's style stays its own."""
        style = "width: 100%; height: 40rem; border: 0"
        return f'<iframe sandbox srcdoc="{html.escape(self.to_html())}" style="{style}"></iframe>'

    def to_html(self) -> str:
        from lit_ope.report.page import render_page

        return render_page(with_defaults(self.results))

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
        self.log_to(logger)
        logger.close(succeeded=True)

    def log_to(self, logger: "ResilientWandbLogger") -> None:
        """Every table, the frontier, and the page with its plots."""
        frames = self.to_frames()
        for name, frame in frames.items():
            if len(frame):
                rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
                logger.log_table(f"evaluate/{name}", list(frame.columns), rows)
        if len(points := frames["frontier"].dropna()):
            curves = {name: points[name].tolist() for name in ("gain", "gain_lower", "gain_upper")}
            spent = self.results["improvement"]["frontier"]["outcome"]
            logger.log_curves("evaluate/frontier_chart", spent, points["total"].tolist(), curves)
        logger.log_html("evaluate/report", self.to_html())
