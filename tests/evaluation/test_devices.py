"""With no GPU at hand, torch's default device is set to `meta`. A tensor that is made without a device then fails."""

import pytest
import torch

import lit_ope
from lit_ope.envs.pendulum import pendulum_episodes
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.nuisances import Fitting
from lit_ope.evaluation.study import Study
from lit_ope.improvement.plan import penalized_mdp
from lit_ope.models.improver import PolicyImprover
from lit_ope.nets.dynamics_net import MEMBERS
from lit_ope.nuisance.cache import ModelCache
from lit_ope.simulation.rollouts import rollout_steps
from tests import tabular
from tests.support import TINY_MODEL


@pytest.mark.parametrize("discrete", [False, True])
def test_simulated_rollouts_stay_on_the_simulators_device(discrete):
    log = lit_ope.load_episodes(tabular.sample_log(300, 0)) if discrete else pendulum_episodes(12).head(8)
    data = lit_ope.TrajectoryDataModule(log)
    evaluator = Evaluator(Study(log, 1.0, 3), Fitting(ModelCache({"enable_progress_bar": False}, 0), 5))
    evaluator.share_simulator(lambda work: work())
    simulator, mdp = penalized_mdp(evaluator, 0)
    transformer, improver = lit_ope.DPEDecisionTransformer(**TINY_MODEL), PolicyImprover(mdp, 1.0, 3)
    transformer.prepare(data)
    improver.prepare(data)
    starts = mdp.states[mdp.firsts[:4]].expand(MEMBERS, -1, -1)
    for policy in (transformer.eval().policy(), improver.policy(noise=0.1)):
        with torch.device("meta"):
            found = list(rollout_steps(simulator, policy, starts, 3))
        assert len(found) > 1
        assert all(column.is_cpu for _, steps, _ in found for column in steps)
