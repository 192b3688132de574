"""Choosing among the actors of a run, in the simulators that they trained in."""

from dataclasses import replace
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lit_ope.core.checks import objections
from lit_ope.core.ranks import in_step
from lit_ope.evaluation.estimators.simulated import ROLLOUT_CHECKS
from lit_ope.improvement.actor_critic import ActorCritic
from lit_ope.simulation.coverage import Coverage
from lit_ope.simulation.rollouts import Simulation

# The gate's simulators have seen fewer steps, so an actor must pass the checks easily.
STRICTNESS = 1.15


class Selection(Callback):
    """Logs `improve/value`, and keeps the best actor that passes the checks.

    Where the members differ, as on whether a fast gait falls, the worst may be right. So their spread is a cost.
    """

    def __init__(self, simulation: Simulation, coverage: Coverage, every: int) -> None:
        self.simulation, self.coverage, self.every = simulation, coverage, every

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Here and not in a validation, which comes after a checkpoint: that must hold the choice."""
        if trainer.global_step % self.every:
            return
        assert isinstance(pl_module, ActorCritic)
        simulation = replace(self.simulation, simulator=pl_module.mdp.simulator)
        with in_step(trainer.world_size):
            found = simulation.sample(pl_module.policy())
        figures = self.coverage.figures(found)
        strict = {name: figure * STRICTNESS for name, figure in figures.items() if name != "unexplained_share"}
        supported = not objections(figures | strict, ROLLOUT_CHECKS)
        value, spread = float(found.returns.mean()), float(found.returns.mean(axis=1).std())
        if supported:
            pl_module.keep(simulation.log.direction * value - spread, found.totals.mean(axis=(1, 2)))
        figures |= {"value": value, "spread": spread, "supported": float(supported)}
        for logger in trainer.loggers:
            logger.log_metrics({f"improve/{name}": x for name, x in figures.items()}, trainer.global_step - 1)
