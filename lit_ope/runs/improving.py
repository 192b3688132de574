"""The improvement stage's question, from a `fit`'s arguments."""

from collections.abc import Callable, Mapping
from typing import Any

from lightning import Callback

from lit_ope.core.errors import require
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.envs.tasks import time_limit
from lit_ope.evaluation.estimators.marginal import suits_closed_form
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.limits import read_limits
from lit_ope.evaluation.nuisances import Fitting
from lit_ope.evaluation.study import Study
from lit_ope.improvement.improver import Improver
from lit_ope.improvement.options import ImproveOptions
from lit_ope.improvement.procedure import Procedure
from lit_ope.models.base import Model
from lit_ope.nuisance.cache import ModelCache
from lit_ope.runs.open_parts import imported, known_reward, own_simulator
from lit_ope.training.stages import Stages
from lit_ope.training.trainers import alone_on_this_device


def procedure_for(
    model: Model, data: TrajectoryDataModule, options: ImproveOptions, trainer: Mapping[str, Any]
) -> Callable[[Stages, list[Callback]], Procedure]:
    """It refuses bad options at once. The rest waits for the run's folder."""
    log = data.log
    horizon = (data.env_id and time_limit(data.env_id)) or int(log.lengths.max())
    study = Study(log, model.hparams.get("gamma", 1.0), horizon, seed=model.seed)
    require(study.question is None, str(study.question))
    limits, reward = read_limits(options.limits, study), known_reward(options.reward_function, log)
    simulator = own_simulator(options.simulator, log, reward)
    require(
        simulator is None or limits.keys() <= {log.reward_name} or suits_closed_form(study),
        "your simulator gives only the reward, so an actor cannot keep to a limit in it. Leave one of the two out.",
    )
    improver = imported(options.improver, "improve.improver")
    improver = improver() if isinstance(improver, type) else improver
    require(isinstance(improver, Improver | None), "improve.improver is no lit_ope.Improver. Subclass that.")

    def procedure(stages: Stages, scorers: list[Callback]) -> Procedure:
        cache = ModelCache(alone_on_this_device(trainer), model.seed)
        how = Fitting(cache, options.model_steps, simulator=simulator, reward_function=reward)
        return Procedure(Evaluator(study, how), model, stages, scorers, options, limits, improver)

    return procedure
