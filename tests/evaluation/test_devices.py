"""With no GPU at hand, torch's default device is set to `meta`. A tensor that is made without a device then fails."""

import pytest
import torch

import lit_ope
from lit_ope.envs.pendulum import pendulum_episodes
from lit_ope.improvement.actor_critic import ActorCritic
from lit_ope.improvement.penalized_mdp import PenalizedMDP
from lit_ope.nets.dynamics_net import MEMBERS
from lit_ope.nuisance.cache import ModelCache
from lit_ope.simulation.coverage import Coverage, fit_behavior
from lit_ope.simulation.learned import LearnedSimulator
from lit_ope.simulation.rollouts import rollout_steps
from tests import tabular
from tests.support import TINY_MODEL


@pytest.mark.parametrize("discrete", [False, True])
def test_simulated_rollouts_stay_on_the_simulators_device(discrete):
    log = lit_ope.load_episodes(tabular.sample_log(300, 0)) if discrete else pendulum_episodes(12).head(8)
    data = lit_ope.TrajectoryDataModule(log)
    cache = ModelCache({"enable_progress_bar": False}, 0)
    simulator = LearnedSimulator.fit(log, cache, 5)
    states = simulator.states_of(log)
    mdp = PenalizedMDP(simulator, log, states, Coverage(simulator, states, fit_behavior(log, cache), 0))
    transformer, improver = lit_ope.DPEDecisionTransformer(**TINY_MODEL), ActorCritic(mdp, 1.0, 3, True, True)
    transformer.prepare(data)
    improver.prepare(data)
    starts = mdp.states[mdp.firsts[:4]].expand(MEMBERS, -1, -1)
    for policy in (transformer.eval().policy(), improver.policy(noise=0.1)):
        with torch.device("meta"):
            found = list(rollout_steps(simulator, policy, starts, 3))
        assert len(found) > 1
        assert all(column.is_cpu for _, steps, _ in found for column in steps)
