import copy
import math
from dataclasses import replace

import lightning
import numpy as np
import pytest
import torch

import lit_ope
from lit_ope import Ending, Episodes, InputError, RewardDDPM
from lit_ope.core.episodes import offsets_from_lengths
from lit_ope.envs.pendulum import pendulum_episodes
from lit_ope.nets.diffusion import Diffusion, beta_schedule
from lit_ope.nets.mixture import NormalMixture
from lit_ope.nets.unet import Convolution
from lit_ope.training.trainers import fit_alone


def log_of(rewards, ending=Ending.TERMINATED):
    return Episodes(
        np.concatenate(rewards), offsets_from_lengths([len(r) for r in rewards]), np.full(len(rewards), ending)
    )


def trained(log, steps, **settings):
    model, data = RewardDDPM(**{"width": 32} | settings), lit_ope.TrajectoryDataModule(log)
    model.seed = 0
    fit_alone(model, data, steps, "", enable_progress_bar=False)
    return model, data


@pytest.mark.parametrize("schedule", ["cosine", "linear"])
def test_the_closed_form_equals_the_step_by_step_forward_process(schedule):
    torch.manual_seed(0)
    diffusion, x = Diffusion(schedule, 200), torch.full((40_000, 1, 1), 3.0)
    jumped = diffusion.add_noise(x, torch.full((len(x),), 79), torch.randn_like(x))
    for beta in beta_schedule(schedule, 200)[:80].tolist():
        x = math.sqrt(1 - beta) * x + math.sqrt(beta) * torch.randn_like(x)
    assert [jumped.mean(), jumped.std()] == pytest.approx([x.mean().item(), x.std().item()], abs=0.02)


def test_schedules_match_published_values():
    assert Diffusion("linear", 1000).signal[-1].item() ** 2 == pytest.approx(4.0358e-5, rel=1e-3)
    cosine = [math.cos((t + 0.008) / 1.008 * math.pi / 2) for t in (0, 0.5)]
    assert Diffusion("cosine", 1000).signal[499].item() == pytest.approx(cosine[1] / cosine[0])


@pytest.mark.parametrize("ddim_steps", [None, 200])
def test_the_exact_denoiser_of_a_normal_gives_that_normal(ddim_steps):
    def exact(x, a, s):
        a, s = a[:, None, None], s[:, None, None]
        clean = 2 + a * 0.25 / (a**2 * 0.25 + s**2) * (x - 2 * a)
        return (a * x - clean) / s

    torch.manual_seed(0)
    samples = Diffusion("cosine", 1000).sample(exact, (10_000, 1, 1), ddim_steps)
    assert [samples.mean(), samples.std()] == pytest.approx([2, 0.5], abs=0.02)


def test_two_modes_are_recovered():
    rng = np.random.default_rng(0)
    log = log_of(np.where(rng.random((2000, 1)) < 0.3, 2.0, -1.0) + 0.1 * rng.normal(size=(2000, 4)))
    levels = trained(log, 700)[0].generate(0, 2000).returns() / 4
    high, low = np.abs(levels - 2) < 0.4, np.abs(levels + 1) < 0.4
    assert [high.mean(), low.mean()] == pytest.approx([0.3, 0.7], abs=0.05)


def test_rewards_near_minus_fifty():
    rewards = trained(log_of(np.random.default_rng(0).normal(-50, 2, (200, 7))), 100)[0].generate(1, 500).rewards
    assert [rewards.mean(), rewards.std()] == pytest.approx([-50, 2], abs=0.3)


def test_episodes_that_end_early():
    model, _ = trained(log_of([np.full(length, -3.0) for length in [2, 9] * 100]), 400)
    generated = model.generate(0, 1000)
    assert set(generated.rewards) == {-3}
    assert np.isin(generated.lengths, [2, 9]).mean() > 0.95
    assert generated.lengths.mean() == pytest.approx(model.halves(_)[0].lengths.mean(), abs=0.5)


@pytest.mark.parametrize(
    "settings", [{}, {"preset": "paper", "width": 8, "diffusion_steps": 10, "schedule": "linear"}], ids=str
)
def test_constant_rewards_give_their_return(tmp_path, settings):
    (tmp_path / "log.csv").write_text("episode,reward\n" + "".join(f"{e},0.7\n" for e in range(6) for _ in range(11)))
    data, wandb = lit_ope.TrajectoryDataModule(tmp_path / "log.csv"), lit_ope.WandbOptions(mode="disabled")
    run = lit_ope.fit(RewardDDPM(samples=20, **settings), data, tmp_path / "run", trainer={"max_steps": 3}, wandb=wandb)
    metrics = lit_ope.test(run, model={"gamma": 0.5}).metrics
    for name in ("real", "syn", "lower", "upper"):
        assert metrics[f"value/{name}"] == pytest.approx(0.7 * (1 - 0.5**11) / 0.5)
    assert metrics["value/episodes"] == 6
    assert {path.name for path in (run / "figures").iterdir()} == {"returns.png", "reward_sequences.png"}


def test_a_half_has_no_effect_on_the_other_halfs_model():
    log = log_of(np.random.default_rng(0).normal(size=(10, 5)))
    model, data = trained(log, 30)
    first, second = (half.rewards for half in model.halves(data))
    assert sorted([*first, *second]) == sorted(log.rewards)
    other, _ = trained(
        replace(log, rewards=np.where(np.isin(log.rewards, second), 1000 * log.rewards**3, log.rewards)), 30
    )
    assert np.array_equal(model.generate(0, 20).rewards, other.generate(0, 20).rewards)
    assert not np.array_equal(model.generate(1, 20).rewards, other.generate(1, 20).rewards)


def test_synthetic_episodes_are_never_sample_size(tmp_path):
    log = log_of(np.random.default_rng(0).normal(size=(10, 5)))
    data, wandb = lit_ope.TrajectoryDataModule(log), lit_ope.WandbOptions(mode="disabled")
    lit_ope.fit(RewardDDPM(width=16), data, tmp_path, trainer={"max_steps": 3}, wandb=wandb)
    few, many = (lit_ope.test(tmp_path, data={"source": log}, model={"samples": count}).metrics for count in (5, 2000))
    assert few["value/syn"] != many["value/syn"]
    assert (few["value/lower"], few["value/upper"]) == (many["value/lower"], many["value/upper"])
    assert many["value/upper"] - many["value/lower"] >= 2 * 2.262 * log.returns().std(ddof=1) / math.sqrt(10)


def test_bad_input():
    with pytest.raises(InputError, match="too few to split"):
        trained(log_of(np.ones((3, 5))), 1)
    with pytest.raises(InputError, match="cut off"):
        trained(log_of([np.ones(length) for length in range(3, 12)], Ending.TRUNCATED), 1)
    with pytest.raises(InputError, match="from 0 to 1"):
        RewardDDPM(gamma=1.01)
    with pytest.raises(InputError, match="NaN"):
        log_of([np.array([1, np.nan])])


def test_the_mixtures_denoiser_follows_the_score_of_its_density():
    torch.manual_seed(0)
    rows, mixture = torch.randn(80, 40).double() + 3 * torch.randn(80, 1), NormalMixture(40, 80).double()
    mixture.fit(rows, keys=rows)
    assert mixture.shares @ mixture.centres == pytest.approx(rows.mean(dim=0))
    a, s, eye, other = 0.6, 0.8, torch.eye(40), mixture.other_variances[:, None, None]
    covariances = other * eye + mixture.directions.mT @ ((mixture.variances[..., None] - other) * mixture.directions)
    normals = torch.distributions.MultivariateNormal(a * mixture.centres, a**2 * covariances + s**2 * eye)
    noisy = torch.randn(7, 40).double().requires_grad_()
    (normals.log_prob(noisy[:, None]) + mixture.shares.log()).logsumexp(dim=1).sum().backward()
    clean = (noisy + s**2 * noisy.grad) / a  # Tweedie's formula
    found = mixture(noisy, *(torch.full((7, 1), level).double() for level in (a, s)))
    torch.testing.assert_close(found, (a * noisy - clean) / s, atol=1e-5, rtol=1e-5)


def test_the_unets_convolution_is_torchs():
    ours, inputs = Convolution(4, 6, 3, stride=2, padding=1), torch.randn(2, 4, 9)
    expected = torch.nn.functional.conv1d(inputs, ours.weight.contiguous(), ours.bias, stride=2, padding=1)
    torch.testing.assert_close(ours(inputs[:, :, None])[:, :, 0], expected)


def test_stored_moments_take_the_layout_of_their_weights():
    model, data = lit_ope.RewardDDPM("paper", width=8), lit_ope.TrajectoryDataModule(pendulum_episodes(6).head(8))
    trainer = lightning.Trainer(max_steps=1, limit_val_batches=0, barebones=True)
    trainer.fit(model, datamodule=data)
    (optimizer,), weight = trainer.optimizers, model.denoisers[0].shrink[0].weight
    stored, before = copy.deepcopy(optimizer.state_dict()), optimizer.state[weight]["exp_avg"]
    for state in stored["state"].values():
        state["exp_avg"] = state["exp_avg"].contiguous()
    optimizer.load_state_dict(stored)
    assert optimizer.state[weight]["exp_avg"].stride() == weight.stride() != weight.contiguous().stride()
    assert torch.equal(optimizer.state[weight]["exp_avg"], before)
