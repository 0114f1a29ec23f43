"""LinUCB's uncertainty, the coordinate ascent that it steers, and the bound that picks the incumbent."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import block_diag

from optimizers.maspob.network import Array
from optimizers.maspob.surrogate import Combination, first_rows


class Uncertainty:
    """xᵀA⁻¹x, where x joins a combination's embeddings and A is ridge·I plus weight·xxᵀ for each pull.

    Every x is a sum of one vector per role, so it is enough to keep uᵀA⁻¹v for each two variants u and v. A pull
    changes that small table by the Sherman-Morrison formula, and nothing is ever solved or inverted.
    """

    def __init__(self, pools: Sequence[Array], *, ridge: float, weight: float) -> None:
        self._table = block_diag(*(np.einsum("ud,vd->uv", pool, pool, dtype=float) for pool in pools)) / ridge
        self._first_rows, self._weight = first_rows(pools), weight

    def observe(self, combination: Combination) -> None:
        rows = self._first_rows + combination
        column = self._table[rows].sum(axis=0)
        self._table -= np.outer(column, column) * self._weight / (1 + self._weight * column[rows].sum())

    def variance(self, combinations: Sequence[Combination]) -> Array:
        rows = np.array(combinations) + self._first_rows
        return np.asarray(self._table[rows[:, :, None], rows[:, None, :]].sum(axis=(1, 2)).clip(min=0))


def sweep(start: Combination, sizes: Sequence[int], value: Callable[[list[Combination]], Array]) -> Combination:
    """Give each role in turn its most valuable variant, the others fixed. Ties go to the lowest index."""
    chosen = start
    for role, size in enumerate(sizes):
        options = [(*chosen[:role], variant, *chosen[role + 1 :]) for variant in range(size)]
        chosen = options[int(value(options).argmax())]
    return chosen


def lower_bound(scores: Array, rows: Array, deviations: float) -> Array:
    """Wilson's lower limit for accuracies that rest on so many rows. With no deviations it is the score itself."""
    doubt = deviations**2 / rows
    margin = np.sqrt(doubt * scores * (1 - scores) + doubt**2 / 4)
    return np.asarray((scores + doubt / 2 - margin) / (1 + doubt))
