"""Halves an output cap until the server takes it, and remembers what it refused."""

import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace

from protocol.models.chat import Reply
from protocol.models.failures import Failure, Kind

LOWEST_CAP = 16

log = logging.getLogger(__name__)


class Caps:
    """A reply is what the highest accepted cap would give, whatever was remembered, so timing cannot change it."""

    def __init__(self, model_label: str) -> None:
        self._label = model_label
        self._shortest_refused: dict[int, int] = {}  # For each cap, a request's length in bytes.
        self._told = False

    async def send(self, ask: Callable[[int], Awaitable[Reply]], cap: int, length: int) -> Reply:
        """`ask` sends a request of `length` bytes under a cap, and raises Failure if that cap is refused."""
        ladder = [cap, *(cap >> halvings for halvings in range(1, (cap // LOWEST_CAP).bit_length()))]
        skipped = 0
        while skipped < len(ladder) - 1 and length >= self._shortest_refused.get(ladder[skipped], math.inf):
            skipped += 1
        reply = await self._descend(ask, ladder[skipped:], cap, length) or Reply(overflow=True)
        if reply.truncated:
            # Bytes only estimate tokens. That matters when the cap was reached, so the server is asked after all.
            doubtful = [rung for rung in ladder[:skipped] if self._shortest_refused[rung]]
            reply = await self._descend(ask, doubtful, cap, length) or reply
        return reply

    async def _descend(
        self, ask: Callable[[int], Awaitable[Reply]], rungs: list[int], cap: int, length: int
    ) -> Reply | None:
        for rung in rungs:
            try:
                reply = await ask(rung)
            except Failure as refusal:
                refused = 0 if refusal.kind is Kind.CAP_TOO_LARGE else length
                self._shortest_refused[rung] = min(refused, self._shortest_refused.get(rung, refused))
                continue
            if rung == cap or reply.overflow:
                return reply
            if not self._told:
                self._told = True
                log.warning(
                    "the server of %s has no room for max_tokens=%d and took %d; the cap is lowered where needed",
                    *(self._label, cap, rung),
                )
            return replace(reply, lowered_cap=rung)
        return None
