"""What a server's prefix cache would make of the requests, in the order of their arrival."""

import math
from collections import OrderedDict

import orjson

from protocol.models.chat import as_text
from protocol.testing.server import Received

_CHARACTERS_PER_TOKEN = 4
_BLOCK_TOKENS = 16


class PrefixCache:
    """Blocks are known by all the text up to their end, and the least recently used goes first."""

    def __init__(self, tokens: float = math.inf) -> None:
        self._capacity = tokens / _BLOCK_TOKENS
        self._blocks: OrderedDict[int, None] = OrderedDict()
        self._hits = self._lookups = 0

    @property
    def hit_share(self) -> float:
        return self._hits / max(1, self._lookups)

    def read(self, request: Received) -> None:
        # Chat templates such as Qwen's and Llama's put the tools before the system prompt.
        prompt = orjson.dumps(request.body.get("tools")).decode() + as_text(request.body["messages"])
        size, blocks = _BLOCK_TOKENS * _CHARACTERS_PER_TOKEN, [hash(request.body["model"])]
        for start in range(0, len(prompt), size):
            blocks.append(hash((blocks[-1], prompt[start : start + size])))
        for block in reversed(blocks[1:]):  # A prompt's end is dropped before its beginning.
            self._lookups += 1
            self._hits += block in self._blocks
            self._blocks[block] = None
            self._blocks.move_to_end(block)
        while len(self._blocks) > self._capacity:
            self._blocks.popitem(last=False)
