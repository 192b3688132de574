"""Pictures of what a `RewardDDPM` has learned, and the table of its estimates."""

from typing import Any

import numpy as np
from lightning import Callback, Trainer

from lit_ope.callbacks import figures
from lit_ope.callbacks.base import publish_figure, publish_table
from lit_ope.core.episodes import Episodes
from lit_ope.data.loaders import padded


class SyntheticValueCallback(Callback):
    """After a test, draws the episodes that the model generated beside the real ones."""

    def on_test_end(self, trainer: Trainer, model: Any) -> None:
        if not trainer.is_global_zero:
            return
        both, gamma = (model.halves(model.data), model.generated), model.options["gamma"]
        returns = (np.concatenate([half.returns(gamma) for half in halves]) for halves in both)
        publish_figure(trainer, "reward_sequences", figures.reward_sequences(*map(_reward_rows, both)))
        publish_figure(trainer, "returns", figures.return_distributions(*returns))
        found = {name: float(trainer.callback_metrics[f"value/{name}"]) for name in ("real", "syn", "lower", "upper")}
        rows = [[name.upper(), found[name], found["lower"], found["upper"]] for name in ("real", "syn")]
        publish_table(trainer, "value/table", ["estimator", "value", "lower", "upper"], rows)


def _reward_rows(halves: list[Episodes]) -> np.ndarray:
    rewards, lengths = (np.concatenate([getattr(half, name) for half in halves]) for name in ("rewards", "lengths"))
    return padded(rewards, lengths).numpy()
