"""The estimate of a combination's score, fitted afresh to all pulls."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from optimizers.maspob.network import Array, Batch, Network
from protocol.team import TeamGraph

if TYPE_CHECKING:
    from optimizers.maspob.method import Fit

Combination = tuple[int, ...]  # For each role, the index of a variant in its pool.

_MOMENTUM, _SQUARE_MOMENTUM, _EPSILON = 0.9, 0.999, 1e-8


def neighbours_of(graph: TeamGraph) -> Array:
    """Which roles attend to which: each to itself, and both ways along every hand-off."""
    neighbours = np.eye(len(graph.roles), dtype=bool)
    for speaker, reader in graph.role_edges:
        neighbours[graph.roles.index(speaker), graph.roles.index(reader)] = True
    return neighbours | neighbours.T


def first_rows(pools: Sequence[Array]) -> Array:
    """Where each role's variants begin, once the pools are stacked."""
    return np.cumsum([0, *map(len, pools[:-1])])


class Surrogate:
    def __init__(self, pools: Sequence[Array], neighbours: Array, settings: "Fit", seed: int) -> None:
        """`pools` holds the embeddings of each role's variants."""
        inputs = [_standardized(pool) for pool in pools] if settings.standardize else pools
        self._embeddings, self._first_rows = np.concatenate(inputs).astype(np.float32), first_rows(pools)
        self._neighbours, self._settings, self._seed = neighbours, settings, seed
        self._random = np.random.default_rng(seed)
        self._network = Network(self._embeddings.shape[1], self._random)

    def predict(self, combinations: Sequence[Combination]) -> Array:
        return self._network.forward(self._batch(combinations))[0]

    def fit(self, combinations: Sequence[Combination], means: Sequence[float], counts: Sequence[int]) -> None:
        """Start from new weights. Weighted by their counts, distinct combinations give the gradient of all pulls."""
        settings, batch = self._settings, self._batch(combinations)
        targets, shares = np.array(means, dtype=np.float32), np.array(counts, dtype=np.float32) / sum(counts)
        self._random = np.random.default_rng([self._seed, sum(counts)])  # A resumed job has skipped the earlier fits.
        network = self._network = Network(self._embeddings.shape[1], self._random)
        if settings.standardize:
            # A climb from 0.5 to a high mean would carry unusual prompts to where the sigmoid is flat, and leave them.
            network.start_at(float((shares * targets).sum().clip(0.05, 0.95)))
        adam, rate = _Adam(network.weights, settings.weight_decay), settings.rate
        best, lowest, stalled = network.weights.copy(), math.inf, 0
        for _ in range(settings.epochs):
            scores, backward = network.forward(batch, self._dropout)
            loss = float((shares * (scores - targets) ** 2).sum())
            stalled = 0 if loss < lowest - settings.min_gain else stalled + 1
            if not stalled:
                best[:], lowest = network.weights, loss
            elif stalled >= settings.patience:
                break
            elif stalled % settings.rate_patience == 0:
                rate = max(rate * settings.rate_decay, min(rate, settings.min_rate))
            backward(2 * shares * (scores - targets))
            adam.step(network.gradient, rate)
        network.weights[:] = best

    def _batch(self, combinations: Sequence[Combination]) -> Batch:
        return Batch(self._embeddings, self._neighbours, np.array(combinations) + self._first_rows)

    def _dropout(self, values: Array) -> Any:
        kept = 1 - self._settings.dropout
        return (self._random.random(values.shape, dtype=np.float32) < kept) * np.float32(1 / kept)


class _Adam:
    def __init__(self, weights: Array, decay: float) -> None:
        self._weights, self._decay, self._steps = weights, decay, 0
        self._mean, self._square = np.zeros_like(weights), np.zeros_like(weights)

    def step(self, gradient: Array, rate: float) -> None:
        self._steps += 1
        gradient = gradient + self._decay * self._weights
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._square += (1 - _SQUARE_MOMENTUM) * (gradient * gradient - self._square)
        unbias = math.sqrt(1 - _SQUARE_MOMENTUM**self._steps)
        size = rate * unbias / (1 - _MOMENTUM**self._steps)
        self._weights -= size * self._mean / (np.sqrt(self._square) + _EPSILON * unbias)


def _standardized(pool: Array) -> Array:
    """Rewrites of one prompt lie close together. Centred and spread out, they are told apart in few epochs."""
    centred: Array = pool - pool.mean(axis=0)
    spread = math.sqrt((centred**2).sum(axis=1).mean())
    return centred / spread if spread > 1e-6 else centred
