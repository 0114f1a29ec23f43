"""Gets one request answered by one of a model's endpoints, or says why it cannot be."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import orjson

from protocol.concurrency import together
from protocol.errors import Outage
from protocol.models.advice import advice
from protocol.models.caps import Caps
from protocol.models.chat import Reply, Tool
from protocol.models.endpoint import Endpoint
from protocol.models.failures import Failure, Kind
from protocol.models.pool import Lane, Pool
from protocol.models.probe import PROBE_QUESTION, ask_ready, backoff, probe
from protocol.models.settings import Model

__all__ = ["PROBE_QUESTION", "Transport"]

_SECONDS_BETWEEN_WARNINGS = 30.0
_SCORED = {
    Kind.PROMPT_TOO_LONG: Reply(overflow=True),
    Kind.CAP_REACHED: Reply(truncated=True),
    Kind.UNREADABLE_OUTPUT: Reply(unreadable=True),
}

log = logging.getLogger(__name__)


class Transport:
    def __init__(self, model: Model, urls: Sequence[str]) -> None:
        self.window: int | None = None  # The smallest that the probed endpoints report.
        self._model = model
        self._pool = Pool([Endpoint(url, model) for url in urls], model.concurrency, model.backoff)
        self._caps = Caps(model.label)
        self._tickets = count()
        self._stopping = asyncio.Event()
        self._revivals: dict[Lane, asyncio.Task[None]] = {}
        self._next_warning: dict[Lane, float] = {}

    @property
    def on_the_wire(self) -> int:
        return sum(lane.busy for lane in self._pool.lanes)

    async def probe(self) -> None:
        windows = await together([probe(lane.endpoint, self._model) for lane in self._pool.lanes])
        known = sorted({window for window in windows if window})
        if len(known) > 1:
            log.warning("the endpoints' windows differ (%s), so chance decides whether a long prompt fits", known)
        self.window = min(known, default=None)

    async def send(self, body: dict[str, Any], tools: Sequence[Tool]) -> Reply:
        """Raises Outage."""
        ticket, field, payload = next(self._tickets), self._model.max_tokens_field, orjson.dumps(body)

        async def ask(cap: int) -> Reply:
            capped = payload if cap == body[field] else orjson.dumps({**body, field: cap})
            return await self._deliver(ticket, capped, tools, cap)

        return await self._caps.send(ask, body[field], len(payload))

    def stop(self, reason: str) -> None:
        """Send nothing more. Requests on the wire still finish."""
        self._pool.stop(reason)
        self._stopping.set()

    async def close(self) -> None:
        for revival in self._revivals.values():
            revival.cancel()
        await asyncio.gather(*self._revivals.values(), return_exceptions=True)
        for lane in self._pool.lanes:
            await lane.endpoint.close()

    async def _deliver(self, ticket: int, payload: bytes, tools: Sequence[Tool], cap: int) -> Reply:
        """Try until a reply comes. Raises Failure if the cap is refused, and Outage if there is no hope."""
        pool, tries, retries_left = self._pool, 0, self._model.retries
        replies_seen = pool.replies
        while True:
            lane = await pool.acquire(ticket)
            try:
                reply = await lane.endpoint.chat(payload, tools, cap)
            except Failure as error:
                failure = error
            else:
                pool.answered(lane)
                return reply
            if not failure.passes:
                return self._settle(lane, failure)
            pool.failed(lane, failure)
            # While other requests are answered there is no outage, so the try is not held against this one.
            tries, retries_left = tries + 1, retries_left - (pool.replies == replies_seen)
            replies_seen = pool.replies
            if retries_left < 0:
                raise self._outage(lane, failure, f" (after {tries} tries)")
            self._report(lane, failure)
            await self._sleep(backoff(self._model, tries, failure.retry_after))

    def _settle(self, lane: Lane, failure: Failure) -> Reply:
        try:
            if failure.kind is Kind.REFUSED:
                raise self._outage(lane, failure)
            if failure.kind not in _SCORED:
                raise failure
            return _SCORED[failure.kind]
        finally:
            self._pool.release(lane)

    def _outage(self, lane: Lane, failure: Failure, note: str = "") -> Outage:
        message = f"{lane.endpoint} {failure.description}{note}\n{advice(failure, self._model)}"
        self.stop(message)
        return Outage(message)

    def _report(self, lane: Lane, failure: Failure) -> None:
        log.debug("%s %s; retrying", lane.endpoint, failure.description)
        if not lane.down:
            return
        if (now := asyncio.get_running_loop().time()) >= self._next_warning.get(lane, 0):
            self._next_warning[lane] = now + _SECONDS_BETWEEN_WARNINGS
            others = any(not other.down for other in self._pool.lanes)
            log.info(
                "%s %s; %s", lane.endpoint, failure.description, "the others take its work" if others else "retrying"
            )
        if len(self._pool.lanes) > 1 and (lane not in self._revivals or self._revivals[lane].done()):
            self._revivals[lane] = asyncio.create_task(self._revive(lane))

    async def _revive(self, lane: Lane) -> None:
        """Probes stand in for real requests, which a dead endpoint could hold up for a whole timeout."""
        tries = 0
        while lane.down:
            tries += 1
            await asyncio.sleep(backoff(self._model, tries))
            with suppress(Failure):
                if lane.down and not lane.resting:
                    await ask_ready(lane.endpoint, self._model)
                    log.debug("%s answers again", lane.endpoint)
                    self._pool.revive(lane)

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stopping.wait()
