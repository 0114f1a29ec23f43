"""The 95% bootstrap interval of a gain, with seeds and rows resampled crossed."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

DRAWS = 10_000
_DRAWS_AT_ONCE = 250


@dataclass(frozen=True, eq=False)
class Gains:
    """What changed on each row (columns) under each seed (rows of `values`): 1 fixed, -1 broken."""

    values: NDArray[np.float32]
    seeds: tuple[Hashable, ...] = ()
    row_ids: tuple[Hashable, ...] = ()


def gain_interval(baseline: Sequence[Sequence[int]], deployed: Sequence[Sequence[int]]) -> tuple[float, float]:
    """In points, from scores by seed and row."""
    return mean_interval([Gains(np.asarray(deployed, np.float32) - np.asarray(baseline, np.float32))])


def mean_gain(cells: Sequence[Gains]) -> float:
    """In points, each cell counting once."""
    return round(100 * float(np.mean([cell.values.mean(dtype=np.float64) for cell in cells])), 10)


def mean_interval(cells: Sequence[Gains]) -> tuple[float, float]:
    """The interval of `mean_gain`.

    One draw of rows serves every seed, because the seeds were scored on the same rows; and cells with the
    same seeds, or the same rows, share those draws too.
    """
    streams: dict[Hashable, int] = {}
    means = np.zeros(DRAWS)
    for cell in cells:
        seeds, rows = cell.values.shape
        seed_weights = _resamples(seeds, streams.setdefault(("seeds", cell.seeds), len(streams)))
        row_weights = _resamples(rows, streams.setdefault(("rows", cell.row_ids), len(streams)))
        changed = cell.values.any(axis=0)
        means += ((cell.values[:, changed] @ row_weights[changed]) * seed_weights).sum(axis=0) / (seeds * rows)
    low, high = np.percentile(100 * means / len(cells), [2.5, 97.5]).round(4)
    return float(low), float(high)


@lru_cache(maxsize=32)
def _resamples(items: int, stream: int) -> NDArray[np.uint8]:
    """How often each item (rows) is picked in each draw (columns)."""
    random = np.random.default_rng([items, stream])
    counts = np.empty((items, DRAWS), np.uint8)
    for start in range(0, DRAWS, _DRAWS_AT_ONCE):
        picks = random.integers(items, size=(items, _DRAWS_AT_ONCE)) * _DRAWS_AT_ONCE + np.arange(_DRAWS_AT_ONCE)
        counts[:, start : start + _DRAWS_AT_ONCE] = np.bincount(picks.ravel(), minlength=picks.size).reshape(
            picks.shape
        )
    return counts
