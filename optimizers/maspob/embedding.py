"""Prompts as vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from protocol.errors import UsageError
from protocol.hub import hub_file

if TYPE_CHECKING:
    from numpy.typing import NDArray

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"  # Other weights would send a resumed job down another path.
_FILES = ("tokenizer.json", "onnx/model.onnx")
_CHUNK_TOKENS = 254  # With its two markers, the longest text that sentence-transformers gives this model.


class Embedder(Protocol):
    def prepare(self) -> None:
        """Load the model, or raise UsageError. It may be called more than once."""

    def embed(self, texts: Sequence[str]) -> "NDArray[Any]":
        """One row of unit length for each text, the same on every call."""


@dataclass(frozen=True)
class MiniLM:
    """all-MiniLM-L6-v2 on ONNX Runtime: the mean of a text's token vectors, however long the text."""

    folder: str | None = None  # A copy of the repository, in place of the hub.

    def prepare(self) -> None:
        _load(self.folder)

    def embed(self, texts: Sequence[str]) -> "NDArray[Any]":
        import numpy as np

        sums = np.stack([self._token_sum(text) for text in texts])
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    def _token_sum(self, text: str) -> Any:
        import numpy as np

        tokenizer, session = _load(self.folder)
        first, *tokens, last = tokenizer.encode(text).ids
        total = 0
        # One chunk at a time: nothing is padded, and no vector depends on its neighbours in a batch.
        for chunk in np.array_split(tokens, max(1, -(-len(tokens) // _CHUNK_TOKENS))):
            ids = np.array([[first, *chunk, last]], dtype=np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            total += session.run(None, inputs)[0][0].sum(axis=0)
        return total


@cache
def _load(folder: str | None) -> tuple[Any, Any]:
    import onnxruntime
    from tokenizers import Tokenizer

    paths = [str(Path(str(folder)).expanduser() / name) if folder else _from_hub(name) for name in _FILES]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # The same sums in the same order, whatever the number of cores.
    try:
        tokenizer = Tokenizer.from_file(paths[0])
        session = onnxruntime.InferenceSession(paths[1], options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Neither library's errors have a narrower base class.
        raise UsageError(
            f"could not load maspob's embedding model from {' and '.join(paths)}, which must be those of "
            f"{_REPOSITORY}. ({error})"
        ) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer, session


def _from_hub(name: str) -> str:
    # A file of a pinned commit that is in the cache is returned with no request.
    advice = "maspob needs the file once, unless method.embedding_folder names a copy of that repository."
    return str(hub_file(_REPOSITORY, name, revision=_REVISION, advice=advice))
