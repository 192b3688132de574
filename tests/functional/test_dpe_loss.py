import math

import pytest
import torch
from scipy import stats

from lit_ope.functional import dpe_loss
from lit_ope.nets.distributions import TanhNormal, TruncatedNormal


def test_target_density_is_the_papers():
    predicted, actions = torch.tensor([0.1, -0.5]), torch.tensor([0.6, -0.4])
    target = dpe_loss.target_distribution(predicted, actions)
    reference = stats.norm(predicted, [0.5, 0.1])
    assert dpe_loss.action_density(target, actions, "pdf", 0.1).tolist() == pytest.approx(
        reference.pdf(actions), rel=1e-5
    )
    mass = reference.cdf(actions + 0.2) - reference.cdf(actions - 0.2)
    assert dpe_loss.action_density(target, actions, "cdf", 0.2).tolist() == pytest.approx(mass, rel=1e-5)


@pytest.mark.parametrize(
    ("mode", "dimensions", "expected"),
    [
        ("pdf", "separate", [200, 1]),
        ("clipped_pdf", "separate", [19.9, 1]),
        ("clipped_pdf", "mean", [math.sqrt(19.9)]),
        ("clipped_pdf", "joint", [0.8 / 0.05]),
    ],
)
def test_weights(mode, dimensions, expected):
    weights = dpe_loss.dpe_weights(torch.tensor([[[2.0, 0.4]]]), torch.tensor([[[0.01, 0.4]]]), mode, dimensions)
    assert weights.flatten().tolist() == pytest.approx(expected, rel=1e-5)


def test_window_products_skip_padding():
    products = dpe_loss.window_products(torch.tensor([[[2.0], [3.0], [100.0]]]), torch.tensor([[True, True, False]]))
    assert products.flatten().tolist() == pytest.approx([2 / 6, 1, 0])


def test_advantage_factors():
    advantages = torch.tensor([-3.0, 0.5, 100.0])
    assert dpe_loss.advantage_factor(advantages, "linear", 1.0).tolist() == [0, 1.5, 101]
    assert dpe_loss.advantage_factor(advantages, "exp", 1.0).tolist() == pytest.approx(
        [math.exp(-3), math.exp(0.5), 20]
    )


def test_no_gradient_flows_through_the_weights():
    values = torch.tensor([1.0, 3.0], requires_grad=True)
    dpe_loss.weighted_mean(values, values).backward()
    assert values.grad.tolist() == [0.25, 0.75]


def test_truncated_normal_matches_scipy():
    ours, reference = (
        TruncatedNormal(torch.tensor(1.5), torch.tensor(0.8), -2, 2),
        stats.truncnorm(-3.5 / 0.8, 0.5 / 0.8, 1.5, 0.8),
    )
    points = torch.tensor([-2.5, -2.0, 0.3, 2.0])
    assert ours.log_prob(points).tolist() == pytest.approx(reference.logpdf(points), rel=1e-5)
    assert ours.cdf(points).tolist() == pytest.approx(reference.cdf(points), abs=1e-6)
    torch.manual_seed(0)
    assert stats.kstest(ours.sample((5000,)), reference.cdf).pvalue > 0.01


def test_squashed_density_integrates_to_one_in_environment_units():
    points = torch.linspace(-1, 3, 40_001, dtype=torch.float64)
    density = TanhNormal(torch.tensor(0.3).double(), torch.tensor(0.5).double(), 1.0, 2.0).log_prob(points).exp()
    assert torch.trapezoid(density, points).item() == pytest.approx(1, abs=1e-6)


def test_one_step_advantages_are_temporal_differences():
    rewards, values = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([5.0, 7.0, 3.0])
    residuals = torch.tensor([7.0, 6.0, 4.0]) - values
    ended = dpe_loss.one_step_advantages(torch.cat([residuals, torch.zeros(1)])[None, :, None])
    assert ended.flatten().tolist() == [*(rewards + torch.tensor([7.0, 3.0, 0.0]) - values).tolist(), 0]
    assert dpe_loss.one_step_advantages(residuals[None, :, None]).flatten().tolist() == [3, -2, 0]
