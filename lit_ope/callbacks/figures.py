"""The callbacks' figures. Matplotlib is imported only when one is drawn."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LOGGED, MODELLED = "#2166ac", "#d6604d"


def _figure(width: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, 3.8), layout="constrained")


def densities(behavior: np.ndarray, target: np.ndarray) -> "Figure":
    """The DPE paper's figure 2, from each policy's log-density [N] of the logged actions."""
    from scipy.ndimage import gaussian_filter1d

    figure = _figure(6.5)
    axes = figure.subplots()
    both = np.concatenate([behavior, target, [0.0]])
    low, high = np.quantile(both[np.isfinite(both)], [0.005, 1.0])
    edges = np.linspace(low - 0.5, high + 0.5, 301)
    for logs, label, colour in ((behavior, "fitted behaviour policy", LOGGED), (target, "target policy", MODELLED)):
        # A Gaussian kernel over a fine histogram: unlike SciPy's estimate, it also takes constant values.
        density = gaussian_filter1d(np.histogram(logs, edges)[0] / (len(logs) * (edges[1] - edges[0])), sigma=3)
        if impossible := np.isneginf(logs).mean():
            label += f" ({impossible:.0%} of actions have probability 0)"
        axes.fill_between((edges[1:] + edges[:-1]) / 2, density, alpha=0.45, color=colour, label=label)
    axes.set(xlabel="log-density of the logged action", ylabel="density over held-out steps", ylim=(0, None))
    axes.legend(frameon=False)
    return figure


def reward_sequences(real: np.ndarray, generated: np.ndarray) -> "Figure":
    """Real and generated rewards, each [n, H]: some sequences of each, and their means by step."""
    figure = _figure(11)
    *singles, means = figure.subplots(1, 3, sharey=True)
    for axes, rewards, label, colour in zip(
        singles, (real, generated), ("real", "generated"), (LOGGED, MODELLED), strict=True
    ):
        axes.plot(rewards[:12].T, color=colour, alpha=0.6, linewidth=1)
        axes.set(title=f"{label} episodes", xlabel="step")
        means.plot(rewards.mean(axis=0), color=colour, label=label)
    singles[0].set(ylabel="reward")
    means.set(title="mean of all episodes", xlabel="step")
    means.legend(frameon=False)
    return figure


def return_distributions(real: np.ndarray, generated: np.ndarray) -> "Figure":
    figure = _figure(6.5)
    axes = figure.subplots()
    axes.ecdf(real, color=LOGGED, label=f"{len(real):,} real episodes")
    axes.ecdf(generated, color=MODELLED, label=f"{len(generated):,} generated episodes")
    axes.set(xlabel="discounted return", ylabel="share of episodes at or below")
    axes.legend(frameon=False)
    return figure
