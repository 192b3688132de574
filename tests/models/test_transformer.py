from dataclasses import replace

import numpy as np
import pytest
import torch

import lit_ope
from lit_ope.core.policy import chosen_actions, logged_log_probs
from lit_ope.data.windows import Windows
from lit_ope.envs.pendulum import ENV_ID, controller, pendulum_episodes
from lit_ope.envs.rollout import run_episodes
from lit_ope.nets import products
from lit_ope.nets.dropout import Dropout
from lit_ope.nets.transformer import EVERY_TOKEN, LAST_TOKEN, STATE_TOKENS, Block
from lit_ope.training.trainers import fit_alone
from tests import tabular
from tests.support import TINY_MODEL


@pytest.fixture(scope="module")
def data():
    return lit_ope.TrajectoryDataModule(pendulum_episodes(10), batch_size=16)


def prepared(data, **settings):
    model = lit_ope.DPEDecisionTransformer(**TINY_MODEL | {"context": 6} | settings)
    model.seed = 0
    model.prepare(data)
    return model.eval()


def batch_of(data, length=6, starts=(0, 50, 197, 199)):
    return Windows(data.train_episodes, length)[torch.tensor(starts)]


def outputs(model, batch):
    return model(batch.returns_to_go, batch.observations, batch.actions, batch.timesteps)


def test_windows_stay_in_their_episode(data):
    batch, log = batch_of(data, starts=[197]), data.train_episodes
    assert batch.valid.tolist() == [[True] * 3 + [False] * 3]
    assert batch.timesteps[0, :3].tolist() == [197, 198, 199]
    assert batch.returns_to_go[0, :3].tolist() == pytest.approx([log.rewards[t:200].sum() for t in (197, 198, 199)])


def test_splits_are_by_episode(data):
    train, held_out = (set(part.returns()) for part in (data.train_episodes, data.held_out_episodes))
    assert (len(train), len(held_out)) == (9, 1)
    assert train | held_out == set(data.log.returns())


@pytest.mark.parametrize("as_convolution", [False, True])
@pytest.mark.parametrize("heads", [1, 4])
def test_a_block_equals_torchs_encoder_layer(heads, as_convolution, monkeypatch):
    monkeypatch.setattr(products, "has_slow_blas", lambda: as_convolution)
    torch.manual_seed(0)
    block = Block(16, heads, dropout=0)
    layer = torch.nn.TransformerEncoderLayer(16, heads, 64, dropout=0, batch_first=True, norm_first=True)
    layer.self_attn.in_proj_weight.data = torch.cat([block.query.weight, block.key.weight, block.value.weight])
    layer.self_attn.in_proj_bias.data = torch.cat([block.query.bias, torch.randn(16), block.value.bias])
    layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.merge, block.mlp[0], block.mlp[2]
    layer.norm1, layer.norm2 = block.attention_norm, block.mlp_norm
    shared = [*layer.norm1.parameters(), *layer.norm2.parameters(), *block.mlp.parameters(), block.merge.weight]
    for parameter in shared[:4]:
        torch.nn.init.normal_(parameter)
    tokens, bias = torch.randn(130, 8, 16, requires_grad=True), torch.full((8, 8), -torch.inf).triu(1)
    for wanted in (EVERY_TOKEN, STATE_TOKENS, LAST_TOKEN):
        outputs = block(tokens, bias, wanted), layer(tokens, bias)[:, wanted]
        torch.testing.assert_close(*outputs)
        gradients = (torch.autograd.grad(each.square().sum(), [tokens, *shared]) for each in outputs)
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-2)


def test_dropout_keeps_the_mean():
    torch.manual_seed(0)
    kept = Dropout(0.1)(torch.ones(400_001))
    assert (kept == 0).float().mean().item() == pytest.approx(0.1, abs=0.002)
    assert kept.mean().item() == pytest.approx(1, abs=0.002)


def test_each_value_is_dropped_independently_from_call_to_call():
    torch.manual_seed(0)
    dropout, stream = Dropout(0.25), torch.full((20,), 5.0)
    dropped = torch.stack([dropout(torch.ones(20), onto=stream) == 5 for _ in range(4000)]).float()
    assert dropped.mean(dim=0).tolist() == pytest.approx([0.25] * 20, abs=0.03)
    with_next_call = torch.column_stack([dropped[:-1], dropped[1:]])
    torch.testing.assert_close(with_next_call.T.corrcoef(), torch.eye(40), rtol=0, atol=0.07)


def test_padding_and_later_tokens_change_no_action(data):
    model, batch = prepared(data), batch_of(data)
    short = outputs(model, batch_of(data, length=3))
    torch.testing.assert_close(outputs(model, batch)[:, :3], short)
    batch.observations[:, 3:] += 9
    batch.returns_to_go[:, 3:] += 900
    batch.actions[:, 2:] *= -1
    torch.testing.assert_close(outputs(model, batch)[:, :3], short)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weighted": "loss"},
        {"density": "pdf"},
        {"density": "cdf"},
        {"dimensions": "joint"},
        {"cumulative": True},
        {"advantage": "linear"},
    ],
    ids=str,
)
def test_padding_changes_no_loss(data, settings):
    model, batch = prepared(data, **settings), batch_of(data)
    loss, _ = model.loss(batch)
    batch.actions[~batch.valid] = 1.0
    batch.returns_to_go[~batch.valid] = 500
    assert loss.isfinite()
    torch.testing.assert_close(model.loss(batch)[0], loss)


def test_unit_weights_give_the_plain_transformers_gradients(data, monkeypatch):
    plain, dpe, batch = (
        prepared(data, weights=False, advantage="none"),
        prepared(data, weighted="loss", beta=0.0),
        batch_of(data),
    )
    mse = (outputs(plain, batch).tanh() - batch.actions / 2).square()[batch.valid].mean()
    torch.testing.assert_close(plain.loss(batch)[0], mse)
    expected = torch.autograd.grad(mse, list(plain.net.parameters()))
    weighted = torch.autograd.grad(dpe.loss(batch)[0], list(dpe.net.parameters()))
    assert not torch.allclose(weighted[-1], expected[-1])
    monkeypatch.setattr("lit_ope.functional.dpe_loss.dpe_weights", lambda target, *_: torch.ones_like(target))
    torch.testing.assert_close(torch.autograd.grad(dpe.loss(batch)[0], list(dpe.net.parameters())), expected)


def test_the_baseline_cannot_see_returns_or_actions(data):
    model, batch = prepared(data), batch_of(data)
    other = batch._replace(returns_to_go=batch.returns_to_go + 100, actions=-batch.actions)
    assert torch.equal(model.expected(batch), model.expected(other))


def test_rollouts_the_agent_and_the_log_see_the_same_history(data):
    policy = prepared(data).policy()
    log, agent = run_episodes(policy, ENV_ID, range(2), seed=0, horizon=12), lit_ope.Agent(policy)
    np.testing.assert_allclose(chosen_actions(policy, log), log.actions, atol=1e-5)
    stepped = [agent.act(log.observations[t], log.rewards[t - 1] if t else 0) for t in range(12)]
    np.testing.assert_allclose(stepped, log.actions[:12], atol=1e-5)


def test_the_policy_never_sees_the_logged_future(data):
    policy, log = prepared(data).policy(), data.held_out_episodes
    altered = replace(log, rewards=np.where(log.timesteps >= 100, 0, log.rewards))
    before, after = chosen_actions(policy, log), chosen_actions(policy, altered)
    assert np.array_equal(before[:101], after[:101])
    assert not np.array_equal(before[101:], after[101:])


def test_an_episode_may_outrun_the_timestep_table(data):
    model, batch = prepared(data), batch_of(data)
    late, last = (batch._replace(timesteps=torch.full_like(batch.timesteps, step)) for step in (10**6, 199))
    assert torch.equal(outputs(model, late), outputs(model, last))


def test_the_gaussian_behavior_policy_nears_the_true_density():
    log = run_episodes(controller(skill=0.2, noise=0.7), ENV_ID, range(40), seed=0)
    model, data = lit_ope.GaussianBehaviorPolicy(width=64), lit_ope.TrajectoryDataModule(log)
    model.seed = 0
    fit_alone(model, data, 400, "", enable_progress_bar=False)
    divergence = (data.held_out_episodes.log_probs - logged_log_probs(model.policy(), data.held_out_episodes)).mean()
    assert -0.02 < divergence < 0.05


def test_discrete_actions_are_learned(tmp_path):
    table = np.array([[0.9, 0.1], [0.1, 0.9], [0.1, 0.9], [0.9, 0.1]])
    log = tabular.sample_log(1000, 0, table)
    model = lit_ope.DPEDecisionTransformer(**TINY_MODEL | {"learning_rate": 3e-3, "behavior_steps": 200, "beta": 0.1})
    data = lit_ope.TrajectoryDataModule(replace(log, rewards=np.ones(log.steps)))
    lit_ope.fit(model, data, tmp_path, trainer={"max_steps": 150}, wandb=lit_ope.WandbOptions(mode="disabled"))
    np.testing.assert_allclose(model.behavior(torch.eye(4)).probs, table, atol=0.04)
    assert np.array_equal(chosen_actions(model.policy(), log), table.argmax(axis=1)[log.observations.argmax(axis=1)])
    metrics = lit_ope.test(tmp_path, data={"source": data.source}, estimate=False).metrics
    assert metrics["test/action_mse"] == pytest.approx(0.1, abs=0.04)
    # The greedy policy matches 90% of logged steps, so the weights are even enough to give a value.
    assert metrics["ope/ess"] > 30
    assert metrics["ope/wis"] == pytest.approx(tabular.sample_log(20_000, 1, table.round()).lengths.mean(), rel=0.1)


def test_cqls_actor_acts_as_it_does_in_d3rlpy(data):
    behavior, observations = prepared(data, behavior="cql").behavior, data.log.features[:50]
    algorithm = behavior.fit_with_d3rlpy(data, steps=3)
    medians = torch.from_numpy(algorithm.predict(observations))
    np.testing.assert_allclose(behavior(torch.from_numpy(observations)).cdf(medians).detach(), 0.5, atol=1e-5)


def test_the_network_compiles_to_one_graph(data):
    model, batch = prepared(data), batch_of(data)
    expected = outputs(model, batch)
    model.net.forward = torch.compile(model.net.forward, fullgraph=True, backend="eager")
    torch.testing.assert_close(outputs(model, batch), expected)
