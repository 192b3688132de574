"""Checkpoints that are always whole, and never run code, as a Lightning plugin."""

from pathlib import Path
from typing import Any

from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_ope.core.checkpoints import read_checkpoint, write_checkpoint


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer stages files on another file system and swallows a PermissionError."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)
