"""The surrogate's network: a shared encoder, one GATv2 layer, a mean over roles and a small head.

Gradients are written by hand, and a test holds them to finite differences.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Array = NDArray[Any]

_HEADS, _WIDTH = 4, 32
_SLOPE = 0.2
_SERIAL_PRODUCT = 2**18  # OpenBLAS shares larger products among threads, whose waiting costs more than the work.


class Batch:
    """Combinations, as indices into `embeddings`, with each distinct variant and pair of neighbours listed once."""

    def __init__(self, embeddings: Array, neighbours: Array, combinations: Array) -> None:
        used, nodes = np.unique(combinations, return_inverse=True)
        self.inputs = embeddings[used]
        self.nodes = nodes.reshape(combinations.shape)
        codes = self.nodes[:, :, None] * len(used) + self.nodes[:, None, :]
        pairs = np.unique(codes[:, neighbours])
        self.readers, self.sources = np.divmod(pairs, len(used))
        # Roles that are not neighbours point past the last pair, where the logit is minus infinity.
        self.pairs = np.where(neighbours, np.searchsorted(pairs, codes), len(pairs))
        self.sum_nodes, self.sum_readers, self.sum_sources = (
            _summing(indices, len(used), embeddings.dtype) for indices in (self.nodes, self.readers, self.sources)
        )
        self.sum_pairs = _summing(self.pairs, len(pairs) + 1, embeddings.dtype)[:-1]


class Network:
    """`weights` and `gradient` are flat, so that an optimizer's step is a few array operations."""

    def __init__(self, dimension: int, random: np.random.Generator, dtype: Any = np.float32) -> None:
        middle, wide = max(1, min(256, dimension // 8)), _HEADS * _WIDTH
        layers = {
            "encode": _he(random, dimension, middle),
            "narrow": _he(random, middle, _WIDTH),
            "source": _glorot(random, _WIDTH, wide),
            "reader": _glorot(random, _WIDTH, wide),
            "hidden": _he(random, wide, _WIDTH),
            "output": _glorot(random, _WIDTH, 1),
        }
        parts = layers | {f"{name}_bias": np.zeros(layer.shape[1]) for name, layer in layers.items()}
        parts |= {"attention": _glorot(random, _HEADS, _WIDTH), "attention_bias": np.zeros((_HEADS, 1, _WIDTH))}
        self.weights = np.concatenate([part.ravel() for part in parts.values()]).astype(dtype)
        self.gradient = np.zeros_like(self.weights)
        self._weight, self._gradient = _views(self.weights, parts), _views(self.gradient, parts)

    def start_at(self, score: float) -> None:
        """Make the output centre on a score, which lies strictly between 0 and 1."""
        self._weight["output_bias"][:] = math.log(score / (1 - score))

    def forward(self, batch: Batch, mask: Callable[[Array], Any] = lambda values: 1) -> tuple[Array, "Backward"]:
        """Each combination's score, and a function that turns a loss's slope in these into `gradient`.

        `mask` gives the dropout factors for an array.
        """
        encoded, back_encoder = self._encode(batch.inputs, mask)
        pooled, back_attention = self._attend(batch, encoded, mask)
        scores, back_head = self._score(pooled, mask)
        return scores, lambda slope: back_encoder(back_attention(back_head(slope)))

    def _encode(self, inputs: Array, mask: Callable[[Array], Any]) -> tuple[Array, "Backward"]:
        middle = self._linear("encode", inputs)
        gate = (middle > 0) * mask(middle)
        middle *= gate
        encoded = np.maximum(self._linear("narrow", middle), 0)

        def backward(slope: Array) -> None:
            self._learn("encode", inputs, self._back("narrow", middle, slope * (encoded > 0)) * gate)

        return encoded, backward

    def _attend(self, batch: Batch, encoded: Array, mask: Callable[[Array], Any]) -> tuple[Array, "Backward"]:
        count, roles = len(batch.nodes), len(batch.nodes[0])
        sources = self._linear("source", encoded)
        shares, back_shares = self._shares(batch, self._linear("reader", encoded), sources)
        kept = mask(shares)
        dropped = shares * kept
        messages = sources[batch.nodes].reshape(count, roles, _HEADS, _WIDTH).swapaxes(1, 2)
        gathered = np.maximum(dropped @ messages + self._weight["attention_bias"], 0)  # By combination, head, role.

        def backward(slope: Array) -> Array:
            slope = (gathered > 0) * (slope / roles).reshape(count, _HEADS, 1, _WIDTH)
            self._gradient["attention_bias"][:, 0] = slope.sum(axis=0).sum(axis=1)
            of_readers, of_sources = back_shares(slope @ messages.swapaxes(2, 3) * kept)
            of_messages = (dropped.swapaxes(2, 3) @ slope).swapaxes(1, 2).reshape(count * roles, -1)
            of_sources += batch.sum_nodes @ of_messages
            return np.add(self._back("source", encoded, of_sources), self._back("reader", encoded, of_readers))

        return np.einsum("chrw->chw", gathered).reshape(count, -1) / roles, backward

    def _shares(self, batch: Batch, readers: Array, sources: Array) -> tuple[Array, "Backward"]:
        """How each role divides its attention among its neighbours: by combination, head, reader and source."""
        attention = self._weight["attention"]
        joint = (readers[batch.readers] + sources[batch.sources]).reshape(-1, _HEADS, _WIDTH)
        leak = np.maximum(np.sign(joint), _SLOPE)
        joint *= leak
        logits = np.full((len(joint) + 1, _HEADS), -np.inf, dtype=joint.dtype)
        logits[:-1] = np.einsum("phw,hw->ph", joint, attention)
        # Sources come first here, because numpy reduces a short last axis slowly.
        shares = logits[batch.pairs.transpose(2, 0, 1)]
        shares = np.exp(shares - shares.max(axis=0))
        shares = np.ascontiguousarray((shares / shares.sum(axis=0)).transpose(1, 3, 2, 0))

        def backward(slope: Array) -> tuple[Array, Array]:
            slope = shares * (slope - np.einsum("chrs,chrs->chr", shares, slope)[..., None])
            of_logits = batch.sum_pairs @ slope.transpose(0, 2, 3, 1).reshape(-1, _HEADS)
            self._gradient["attention"][:] = np.einsum("ph,phw->hw", of_logits, joint)
            of_joint = (leak * attention * of_logits[:, :, None]).reshape(len(joint), -1)
            return batch.sum_readers @ of_joint, batch.sum_sources @ of_joint

        return shares, backward

    def _score(self, pooled: Array, mask: Callable[[Array], Any]) -> tuple[Array, "Backward"]:
        hidden = self._linear("hidden", pooled)
        gate = (hidden > 0) * mask(hidden)
        hidden *= gate
        scores = (1 + np.tanh(self._linear("output", hidden)[:, 0] / 2)) / 2  # A sigmoid that cannot overflow.

        def backward(slope: Array) -> Array:
            slope = (slope * scores * (1 - scores))[:, None]
            return self._back("hidden", pooled, self._back("output", hidden, slope) * gate)

        return scores, backward

    def _linear(self, layer: str, inputs: Array) -> Array:
        outputs = _product(inputs, self._weight[layer])
        outputs += self._weight[f"{layer}_bias"]
        return outputs

    def _learn(self, layer: str, inputs: Array, slope: Array) -> None:
        self._gradient[layer][:] = _product(inputs.T, slope)
        self._gradient[f"{layer}_bias"][:] = slope.sum(axis=0)

    def _back(self, layer: str, inputs: Array, slope: Array) -> Array:
        self._learn(layer, inputs, slope)
        return _product(slope, self._weight[layer].T)


Backward = Callable[[Array], Any]


def _product(left: Array, right: Array) -> Array:
    """A matrix product, in blocks of rows that are each small enough for one thread."""
    rows = max(1, _SERIAL_PRODUCT // right.size)
    product = np.empty((len(left), right.shape[1]), dtype=left.dtype)
    for start in range(0, len(left), rows):
        np.matmul(left[start : start + rows], right, out=product[start : start + rows])
    return product


def _summing(indices: Array, size: int, dtype: Any) -> Any:
    """The matrix that adds up the rows which share an index: the reverse of `table[indices]`."""
    places = (indices.ravel(), np.arange(indices.size))
    return csr_array((np.ones(indices.size, dtype=dtype), places), shape=(size, indices.size))


def _views(flat: Array, parts: dict[str, Array]) -> dict[str, Array]:
    pieces = np.split(flat, np.cumsum([part.size for part in parts.values()])[:-1])
    return {name: piece.reshape(part.shape) for (name, part), piece in zip(parts.items(), pieces, strict=True)}


def _he(random: np.random.Generator, inputs: int, outputs: int) -> Array:
    return random.normal(0, math.sqrt(2 / inputs), (inputs, outputs))


def _glorot(random: np.random.Generator, inputs: int, outputs: int) -> Array:
    limit = math.sqrt(6 / (inputs + outputs))
    return random.uniform(-limit, limit, (inputs, outputs))
