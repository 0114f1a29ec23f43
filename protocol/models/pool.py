"""Decides when a request may be sent, and to which endpoint. The oldest request always goes first."""

import asyncio
import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from protocol.errors import Outage
from protocol.models.endpoint import Endpoint
from protocol.models.failures import Failure, Kind

_FAILURES_UNTIL_DOWN = 3
# The limit grows by a whole request per reply after this many replies without an overload, and less before.
# So it hovers at a server's real capacity, and stray 429s do not hold it down.
_CALM_REPLIES = 64


@dataclass(eq=False)
class Lane:
    """An endpoint's load and health."""

    endpoint: Endpoint
    limit: float
    busy: int = 0
    calm: int = 0  # Replies since the last overload.
    failures: int = 0  # Since the last reply.
    down: bool = False
    resting: asyncio.TimerHandle | None = None


class Pool:
    def __init__(self, endpoints: Sequence[Endpoint], concurrency: int, rest: float) -> None:
        self.lanes = [Lane(endpoint, concurrency) for endpoint in endpoints]
        self.replies = 0
        self._concurrency, self._rest = concurrency, rest
        self._waiting: list[tuple[int, asyncio.Future[Lane | None]]] = []
        self._stopped: str | None = None

    async def acquire(self, ticket: int) -> Lane:
        """Wait for a place on the least busy endpoint. Raises Outage once the pool is stopped."""
        turn: asyncio.Future[Lane | None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (ticket, turn))
        self._admit()
        lane = await turn
        if lane is None or self._stopped:
            raise Outage(self._stopped)
        return lane

    def answered(self, lane: Lane) -> None:
        self.replies += 1
        lane.calm, lane.failures, lane.down = lane.calm + 1, 0, False
        lane.limit = min(self._concurrency, lane.limit + min(1, lane.calm / _CALM_REPLIES))
        self.release(lane)

    def failed(self, lane: Lane, failure: Failure) -> None:
        lane.failures += 1
        if failure.kind is Kind.OVERLOADED:
            # Down to what the server holds, but one stray refusal in a quiet moment says little.
            lane.calm, lane.limit = 0, max(1, lane.limit / 2, min(lane.limit, lane.busy) - 1)
        if lane.failures >= _FAILURES_UNTIL_DOWN:
            lane.down = True
            self._let_rest(lane, max(self._rest, failure.retry_after))
        self.release(lane)

    def release(self, lane: Lane) -> None:
        lane.busy -= 1
        self._admit()

    def revive(self, lane: Lane) -> None:
        """Give it work again. Until it has answered some, one failure takes it down."""
        lane.down = False
        self._admit()

    def stop(self, reason: str) -> None:
        self._stopped = self._stopped or reason
        self._admit()

    def _admit(self) -> None:
        while self._waiting and ((lane := None if self._stopped else self._free_lane()) or self._stopped):
            _, turn = heapq.heappop(self._waiting)
            if not turn.cancelled():
                if lane:
                    lane.busy += 1
                turn.set_result(lane)

    def _free_lane(self) -> Lane | None:
        # An endpoint that is down fails at once and so is always the least busy. It gets work only if all are down.
        lanes = [lane for lane in self.lanes if not lane.down] or self.lanes
        free = (lane for lane in lanes if lane.busy + 1 <= lane.limit and not lane.resting)
        return min(free, key=lambda lane: lane.busy, default=None)

    def _let_rest(self, lane: Lane, seconds: float) -> None:
        def wake() -> None:
            lane.resting = None
            self._admit()

        loop = asyncio.get_running_loop()
        until = loop.time() + seconds
        if lane.resting:
            lane.resting.cancel()
            until = max(until, lane.resting.when())
        lane.resting = loop.call_at(until, wake)
