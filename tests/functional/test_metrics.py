"""The torchmetrics classes against plain loops, on one rank and on two."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import lit_ope
from tests.support import environment

GAMMA = 0.9
NAMES = lit_ope.metrics.__all__


def episodes(count=7, steps=4):
    """Log-ratios, rewards, lengths, Q and V. The padding is NaN."""
    generator = torch.Generator().manual_seed(count)
    lengths = torch.randint(1, steps + 1, (count,), generator=generator)
    ratios, rewards, q, v = torch.randn(4, count, steps, generator=generator, dtype=torch.float64).masked_fill(
        torch.arange(steps) >= lengths[:, None], torch.nan
    )
    return ratios, rewards, lengths, q, v


def reference(name, ratios, rewards, lengths, q, v):
    ratios, rewards, q, v = (x.nan_to_num().numpy() for x in (ratios, rewards, q, v))
    weights, discounted = np.exp(ratios.cumsum(axis=1)), rewards * GAMMA ** np.arange(rewards.shape[1])
    final, robust = weights[:, -1], np.zeros(len(lengths))
    for t in reversed(range(rewards.shape[1])):  # Jiang and Li's recursion
        robust = v[:, t] + np.exp(ratios[:, t]) * (rewards[:, t] + GAMMA * robust - q[:, t])
    return {
        "ImportanceSampling": np.mean(final * discounted.sum(axis=1)),
        "WeightedIS": np.average(discounted.sum(axis=1), weights=final),
        "PerDecisionIS": (weights * discounted).sum(axis=1).mean(),
        "WeightedPerDecisionIS": np.average(discounted, axis=0, weights=weights).sum(),
        "DoublyRobust": robust.mean(),
        "EffectiveSampleSize": final.sum() ** 2 / (final**2).sum(),
    }[name]


def updated(name, columns, batches):
    metric = getattr(lit_ope.metrics, name)(gamma=GAMMA)
    for rows in batches:
        metric.update(*(column[rows] for column in columns[: 5 if name == "DoublyRobust" else 3]))
    return metric


@pytest.mark.parametrize("name", NAMES)
def test_batches_add_up_to_the_reference(name):
    metric = updated(name, episodes(), [slice(0, 2), slice(2, 2), slice(2, None)])
    assert metric.compute().shape == ()
    assert metric.compute().item() == pytest.approx(reference(name, *episodes()), rel=1e-12)
    metric.reset()
    assert metric(*episodes(3)[:3]).item() == pytest.approx(reference(name, *episodes(3)[:3], *torch.zeros(2, 3, 4)))


def on_two_ranks():
    torch.distributed.init_process_group("gloo", "file://" + sys.argv[1], world_size=2, rank=int(sys.argv[2]))
    for name in NAMES:
        for shares in ([slice(0, 2)], [slice(2, None)]), ([slice(None)], []):  # uneven, and one rank with nothing
            metric = updated(name, episodes(), shares[torch.distributed.get_rank()])
            assert metric.compute().item() == pytest.approx(reference(name, *episodes()), rel=1e-12)
            assert metric.estimate().diagnostics["episodes"] == 7
    torch.distributed.destroy_process_group()


def test_two_ranks_give_the_reference(tmp_path):
    command = [sys.executable, "-c", "from tests.functional.test_metrics import *; on_two_ranks()", tmp_path / "store"]
    ranks = [subprocess.Popen([*command, rank], env=environment()) for rank in "01"]
    assert [process.wait(120) for process in ranks] == [0, 0]


def test_a_wrong_shape_is_refused():
    with pytest.raises(lit_ope.InputError, match="lengths from 1 to 4"):
        lit_ope.metrics.WeightedIS().update(torch.zeros(1, 4), torch.zeros(1, 4), torch.tensor([5]))
