"""From a checkpoint to one of our models. The file picks from this list; it cannot name other code."""

from pathlib import Path
from typing import Any

from lit_ope.core.errors import InputError
from lit_ope.models.base import Model, read_checkpoint
from lit_ope.models.behavior import CategoricalBehaviorPolicy, GaussianBehaviorPolicy
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.models.reward_ddpm import RewardDDPM

MODELS: dict[str, type[Model]] = {
    model.__name__: model
    for model in (DPEDecisionTransformer, GaussianBehaviorPolicy, CategoricalBehaviorPolicy, RewardDDPM)
}


def load_model(path: str | Path, **changes: Any) -> Model:
    """The trained model in a checkpoint, on the CPU, with `changes` to the settings that training did not use."""
    checkpoint = read_checkpoint(path)
    try:
        kind, stored = MODELS[checkpoint["lit_ope"]["model"]], checkpoint["lit_ope"]["settings"]
        for name, value in changes.items():
            if name not in kind.test_settings and (name not in stored or stored[name] != value):
                allowed = ", ".join(kind.test_settings) or "nothing"
                raise InputError(f"its `{name}` cannot be set after training. You can set: {allowed}.")
        model = kind.from_checkpoint(checkpoint, **changes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path}: its model cannot be rebuilt ({error!r}). Give a checkpoint that `fit` wrote."
        ) from error
    if not model.updates:
        raise InputError(f"{path}: its weights are untrained. Give a checkpoint from the end of `fit`.")
    return model
