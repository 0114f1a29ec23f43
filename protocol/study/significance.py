"""Exact McNemar tests, Holm's correction, and the smallest gain that a test set can show."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import optimize, stats

ALPHA = 0.05
POWER = 0.8


@cache
def mcnemar_p(fixed: int, broken: int) -> float:
    return float(stats.binomtest(fixed, fixed + broken).pvalue) if fixed + broken else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [float(p) for p in adjusted.clip(max=1)]


def power(rows: int, fixed: float, broken: float) -> float:
    """How often one exact McNemar test finds a gain, if these shares of rows are truly fixed and broken."""
    changed = np.arange(rows + 1)
    found = stats.binom.cdf(_most_broken(rows), changed, broken / (fixed + broken))
    return float(stats.binom.pmf(changed, rows, min(1.0, fixed + broken)) @ found)


@cache
def detectable_gain(rows: int, broken: float) -> float | None:
    """The smallest true gain, in points, that is found four times in five. None if no gain would be."""
    largest = 1 - 2 * broken
    if largest <= 0 or power(rows, broken + largest, broken) < POWER:
        return None
    gain = optimize.brentq(lambda gain: power(rows, broken + gain, broken) - POWER, 1e-9, largest, xtol=1e-4)
    return round(100 * float(gain), 1)


@cache
def _most_broken(rows: int) -> "np.ndarray[tuple[int], np.dtype[np.float64]]":
    """For each number of changed rows, the most that may be broken in a significant gain; -1 if none."""
    changed = np.arange(rows + 1)
    quantile = stats.binom.ppf(ALPHA / 2, changed, 0.5)
    return np.asarray(quantile - (stats.binom.cdf(quantile, changed, 0.5) > ALPHA / 2))
