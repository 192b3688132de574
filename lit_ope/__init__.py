"""Train policies from logged episodes and estimate what a policy is worth."""

import os
from importlib import import_module
from typing import Any

# An OpenMP thread spins while it waits for the others. On a shared machine it then takes the core that they need.
# OpenMP reads this when torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1500")

# Imported on first use, so that `--help` and `inspect` do not wait for Lightning.
_HOMES = {
    "Agent": "policies.agent",
    "CategoricalBehaviorPolicy": "models.behavior",
    "DPEDecisionTransformer": "models.decision_transformer",
    "Check": "core.checks",
    "Ending": "core.episodes",
    "Episodes": "core.episodes",
    "Estimate": "core.estimate",
    "Estimator": "evaluation.estimators.base",
    "GaussianBehaviorPolicy": "models.behavior",
    "History": "core.policy",
    "ImproveOptions": "improvement.options",
    "Improver": "improvement.improver",
    "InputError": "core.errors",
    "OPECallback": "callbacks.ope",
    "Policy": "core.policy",
    "Report": "report.results",
    "RewardDDPM": "models.reward_ddpm",
    "RolloutCallback": "callbacks.rollouts",
    "Simulator": "simulation.simulator",
    "SyntheticValueCallback": "callbacks.synthetic",
    "TrajectoryDataModule": "data.datamodule",
    "WandbOptions": "training.loggers",
    "evaluate": "runs.evaluating",
    "fit": "runs.fitting",
    "fit_simulator": "runs.open_parts",
    "load_episodes": "sources.loading",
    "load_model": "models.loading",
    "load_policy": "policies.loading",
    "on_columns": "policies.on_tables",
    "predict": "runs.predicting",
    "to_d3rlpy": "data.d3rlpy_training",
    "test": "runs.testing",
}
__all__ = [*_HOMES, "metrics"]


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("lit_ope.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module 'lit_ope' has no attribute {name!r}")
    return getattr(import_module(f"lit_ope.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
