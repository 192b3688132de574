"""With no GPU at hand, torch's default device is set to `meta`. A tensor that is made without a device then fails."""

import pytest
import torch

import lit_ope
from lit_ope.envs.pendulum import pendulum_episodes
from lit_ope.evaluation.fitted.models import FittedModels
from lit_ope.evaluation.fitted.simulation import rollout_steps
from lit_ope.evaluation.study import Study
from lit_ope.improvement.plan import training_ground
from lit_ope.models.improver import PolicyImprover
from lit_ope.nets.dynamics_net import MEMBERS
from tests import tabular
from tests.support import TINY_MODEL


@pytest.mark.parametrize("discrete", [False, True])
def test_simulated_rollouts_stay_on_the_simulators_device(discrete):
    log = lit_ope.load_episodes(tabular.sample_log(300, 0)) if discrete else pendulum_episodes(12).head(8)
    data, judge = lit_ope.TrajectoryDataModule(log), FittedModels(Study(log, 1.0, 3), {"enable_progress_bar": False}, 5)
    ground = training_ground(judge, 0)
    transformer, improver = lit_ope.DPEDecisionTransformer(**TINY_MODEL), PolicyImprover(ground, 1.0, 3)
    transformer.prepare(data)
    improver.prepare(data)
    starts = ground.states[ground.firsts[:4]].expand(MEMBERS, -1, -1)
    for policy in (transformer.eval().policy(), improver.policy(noise=0.1)):
        with torch.device("meta"):
            found = list(rollout_steps(ground.dynamics, policy, starts, 3))
        assert len(found) > 1
        assert all(column.is_cpu for _, steps, _ in found for column in steps)
