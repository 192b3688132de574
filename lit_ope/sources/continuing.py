"""A process that never restarts, cut into windows that serve as episodes."""

from dataclasses import replace

import numpy as np

from lit_ope.core.episodes import Ending, Episodes

FEWEST_BLOCKS = 8


def in_windows(log: Episodes, length: int) -> Episodes:
    """Neighbouring windows depend on each other, so blocks of them are the independent units (batch means)."""
    firsts = np.flatnonzero(log.timesteps % length == 0)
    offsets, parent = np.append(firsts, log.steps), log.episode_index[firsts]
    is_last = offsets[1:] == log.offsets[parent + 1]
    endings = np.where(np.diff(offsets) == length, Ending.TRUNCATED, Ending.UNFINISHED)
    endings[is_last & (log.endings[parent] == Ending.TERMINATED) & (not log.assumed_whole)] = Ending.TERMINATED
    finals = None if log.observations is None else log.next_observations()[offsets[1:] - 1]
    is_full = np.diff(offsets) == length
    sums = np.add.reduceat(log.rewards, firsts)[is_full]
    if log.exogenous and len(sums) > 1:  # a value is for the logged weather, so its seasons are no sampling error
        columns = log.features[:, list(log.exogenous)].astype(float)
        columns = (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-12)
        known = np.add.reduceat(np.column_stack([np.ones(log.steps), columns, abs(columns), columns**2]), firsts)[
            is_full
        ]
        sums = sums - known @ np.linalg.lstsq(known, sums)[0]
    size = int(np.clip(5 * (_correlation_time(sums) - 1) + 2, 2, max(len(firsts) // FEWEST_BLOCKS, 1)))
    groups = np.arange(len(firsts)) // size if len(log) < FEWEST_BLOCKS else log.units[parent]
    note = (
        f"The log is a continuing process, so it is cut into {len(firsts):,} windows of {length:,} steps. A value is "
        f"the return of one window, from a state that the logging policy reached. Intervals rest on "
        f"{len(np.unique(groups)):,} blocks of windows. Choose another length with --columns window=N."
    )
    return replace(
        log,
        offsets=offsets,
        endings=endings,
        final_observations=finals,
        groups=groups,
        weights=None if log.weights is None else log.weights[parent],
        times=None if log.times is None else np.argsort(np.argsort(log.times[parent], kind="stable")),
        assumed_whole=False,
        origin=log.source_fingerprint,
        notes=(*log.notes, note),
    )


def _correlation_time(values: np.ndarray) -> float:
    """How many neighbours are worth one independent value: 1 + twice the autocorrelations, up to the first below 0."""
    if len(values) < 3 or not np.ptp(values):
        return 1.0
    spectrum = np.abs(np.fft.rfft(values - values.mean(), 2 * len(values))) ** 2
    covariances = np.fft.irfft(spectrum)[: len(values)]
    return float(2 * covariances[: np.argmax(covariances < 0)].sum() / covariances[0] - 1)
