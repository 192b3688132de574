"""d3rlpy's own outputs are the reference."""

import numpy as np
import pytest
import torch
from d3rlpy import algos
from scipy import stats

from lit_ope import Agent, History, InputError, load_policy
from lit_ope.core.policy import chosen_actions
from lit_ope.core.spaces import Spaces
from lit_ope.policies.clipped_normal import ClippedNormal

TRANSFORMER = {"context_size": 4, "max_timestep": 6, "num_layers": 1, "num_heads": 2}
CONTINUOUS = ["BC", "CQL", "SAC", "IQL", "TD3PlusBC", "AWAC", "ReBRAC", "PLAS"]
DISCRETE = ["DiscreteBC", "DiscreteCQL", "DiscreteSAC", "DiscreteBCQ", "DQN"]


@pytest.mark.parametrize("name", CONTINUOUS + DISCRETE)
def test_actions_equal_predict(d3, logs, name):
    (algorithm, path), log = d3(name), logs["discrete" if name in DISCRETE else "continuous"]
    for policy in (load_policy(path), load_policy(algorithm)):
        np.testing.assert_array_equal(chosen_actions(policy, log), algorithm.predict(log.observations))
        assert policy.spaces == (Spaces(3, 3) if name in DISCRETE else Spaces(3, None, (-2, 1), (4, 2)))


@pytest.mark.parametrize("name", ["SAC", "CQL", "IQL", "AWAC", "CRR", "DiscreteSAC"])
def test_samples_equal_sample_action(d3, logs, name):
    (algorithm, path), observations = d3(name), logs["continuous"].observations
    decision = load_policy(f"{path}@sample")(History.start(torch.tensor(observations)))
    torch.manual_seed(0)
    expected = algorithm.sample_action(observations)
    torch.manual_seed(0)
    np.testing.assert_allclose(decision.sample(), expected, atol=1e-5)
    assert decision.log_prob(torch.tensor(expected)).isfinite().all()


def test_density_is_in_environment_units(d3, logs):
    from d3rlpy.models.torch import build_squashed_gaussian_distribution

    (algorithm, path), log = d3("CQL"), logs["continuous"]
    observations, actions = torch.tensor(log.observations), torch.tensor(log.actions)
    algorithm.impl.modules.set_eval()
    output = algorithm.impl.modules.policy(algorithm.observation_scaler.transform(observations))
    in_unit_box = build_squashed_gaussian_distribution(output).log_prob(algorithm.action_scaler.transform(actions))
    ours = load_policy(f"{path}@sample")(History.start(observations)).log_prob(actions).sum(dim=1)
    np.testing.assert_allclose(ours, in_unit_box.detach()[:, 0] - np.log(3 * 0.5), rtol=1e-3, atol=1e-3)


def test_a_clipped_normal_puts_its_tails_on_the_bounds():
    ours, normal = ClippedNormal(*torch.tensor([1.0, 2.0, -2.0, 4.0])), stats.norm(1, 2)
    expected = [-np.inf, normal.logcdf(-2), normal.logpdf(0.5), normal.logsf(4), -np.inf]
    np.testing.assert_allclose(ours.log_prob(torch.tensor([-2.1, -2, 0.5, 4, 4.1])), expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["DecisionTransformer", "DiscreteDecisionTransformer", "TACR"])
def test_a_transformer_acts_as_its_stateful_wrapper(d3, logs, name):
    (algorithm, path), log = d3(name, **TRANSFORMER), logs["continuous"]
    sampler = algos.GreedyTransformerActionSampler() if name.startswith("Discrete") else None
    wrapper = algorithm.as_stateful_wrapper(12.5, sampler)
    steps = list(zip(log.observations[:20], [0.0, *log.rewards[:19]], strict=True))  # past context and max_timestep
    expected = [wrapper.predict(*step) for step in steps]
    for policy in (f"{path}@12.5@greedy" if sampler else f"{path}@12.5", wrapper):
        agent = Agent(load_policy(policy))
        np.testing.assert_allclose([agent.act(*step) for step in steps], expected, atol=1e-4)


def test_a_discrete_transformer_samples_from_its_softmax(d3, logs):
    (algorithm, path), log = d3("DiscreteDecisionTransformer", **TRANSFORMER), logs["discrete"]
    logits = []
    wrapper = algorithm.as_stateful_wrapper(-3, lambda output: logits.append(output) or 1)
    policy, history = load_policy(f"{path}@-3"), History.start(torch.tensor(log.observations[:1]))
    for step in range(7):
        wrapper.predict(log.observations[step], 2.0 if step else 0.0)
        np.testing.assert_allclose(policy(history).probs[0], torch.tensor(logits[-1]).softmax(dim=0), atol=1e-5)
        following = torch.tensor(log.observations[step + 1])[None]
        history = history.advance(torch.tensor([1]), torch.tensor([2.0]), following, policy.context)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("DecisionTransformer", "", r"needs the return to aim for. Give .*model.d3@TARGET"),
        ("DecisionTransformer", "@5@sample", "has no action distribution"),
        ("DecisionTransformer", "@nan", "`@nan` is unknown"),
        ("TD3PlusBC", "@sample", "model.d3: this TD3PlusBC has no action distribution"),
        ("DiscreteCQL", "@sample", "has no action distribution"),
        ("BC", "@sample", "has no action distribution"),
        ("BC", "@200", "takes no target return"),
        ("SAC", "@sample@greedy", "at most one"),
    ],
)
def test_options_that_do_not_apply_are_refused(d3, name, options, message):
    with pytest.raises(InputError, match=message):
        load_policy(f"{d3(name)[1]}{options}")


def test_live_algorithms_that_cannot_act_are_refused():
    with pytest.raises(InputError, match="Give a fitted d3rlpy algorithm"):
        load_policy(algos.CQLConfig().create())
    with pytest.raises(InputError, match="as_stateful_wrapper"):
        load_policy(algos.DecisionTransformerConfig().create())
