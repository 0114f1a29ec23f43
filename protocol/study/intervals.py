"""The 95% interval of a gain."""

from collections.abc import Sequence

import numpy as np

DRAWS = 10_000


def gain_interval(baseline: Sequence[Sequence[int]], deployed: Sequence[Sequence[int]]) -> tuple[float, float]:
    """In points, from scores by seed and row. Seeds and rows are resampled crossed, as seeds share rows."""
    gains = np.asarray(deployed, dtype=float) - np.asarray(baseline, dtype=float)
    seeds, rows = gains.shape
    patterns, counts = np.unique(gains, axis=1, return_counts=True)  # Rows that agree are interchangeable.
    random = np.random.default_rng(0)
    seed_weights = random.multinomial(seeds, np.full(seeds, 1 / seeds), DRAWS)
    row_weights = random.multinomial(rows, counts / rows, DRAWS)
    means = ((seed_weights @ patterns) * row_weights).sum(axis=1) * 100 / (seeds * rows)
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)
