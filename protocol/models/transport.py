"""Gets one request answered by one of a model's endpoints, or says why it cannot be."""

import asyncio
import os
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp
import orjson
from yarl import URL

from protocol.errors import Outage
from protocol.models.chat import GREEDY, Reply, Request, Tool, user
from protocol.models.settings import Model
from protocol.models.wire import read_reply, request_body

PROBE_QUESTION = "Reply with the word: ready"
_PASSING_STATUSES = (408, 409, 429)
_OVERFLOW_MARKS = ("context_length_exceeded", "maximum context length", "exceed_context_size_error")
_LONGEST_BACKOFF = 30.0


class _Passing(Exception):
    """A failure that another try may not meet."""


@dataclass
class _Endpoint:
    url: URL
    busy: int = 0

    def __str__(self) -> str:
        return str(self.url.with_user(None).with_query(None))


class Transport:
    def __init__(self, model: Model, urls: Sequence[str]) -> None:
        self._model = model
        self._endpoints = [_Endpoint(URL(url)) for url in urls]
        self._slots = asyncio.Semaphore(model.concurrency * len(urls))
        self._stopped: Outage | None = None
        self.window = model.window
        headers = {"Content-Type": "application/json"}
        if key := os.environ.get(model.api_key_variable):
            headers["Authorization"] = f"Bearer {key}"
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=model.timeout),
            headers=headers,
        )

    async def probe(self) -> None:
        body = request_body(Request([user(PROBE_QUESTION)], GREEDY, 0, max_tokens=16), self._model)
        for endpoint in self._endpoints:
            try:
                await self._post(endpoint, body, ())
            except (_Passing, Outage) as error:
                raise Outage(f"{error}\nCheck {self._model.endpoint_setting}, and --model.") from None

    async def send(self, body: dict[str, Any], tools: Sequence[Tool]) -> Reply:
        attempt = 0
        while True:
            try:
                async with self._slots:
                    if self._stopped:
                        raise self._stopped
                    return await self._post(min(self._endpoints, key=lambda e: e.busy), body, tools)
            except _Passing as error:
                if attempt == self._model.retries:
                    raise Outage(f"{error} (after {attempt + 1} tries)") from None
            await asyncio.sleep(min(_LONGEST_BACKOFF, self._model.backoff * 2**attempt) * random.uniform(0.5, 1))
            attempt += 1

    def stop(self, reason: Outage) -> None:
        """Send nothing more. Requests on the wire still finish."""
        self._stopped = self._stopped or reason

    async def close(self) -> None:
        await self._http.close()

    async def _post(self, endpoint: _Endpoint, body: dict[str, Any], tools: Sequence[Tool]) -> Reply:
        endpoint.busy += 1
        try:
            async with self._http.post(endpoint.url / "chat/completions", data=orjson.dumps(body)) as response:
                status, payload = response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _Passing(f"{endpoint} cannot be reached: {type(error).__name__}") from None
        finally:
            endpoint.busy -= 1
        if status == 200:
            try:
                return read_reply(payload, tools, body[self._model.max_tokens_field])
            except (ValueError, LookupError, TypeError, AttributeError):
                raise _Passing(f"{endpoint} answered with something other than a chat completion") from None
        text = payload.decode(errors="replace")
        if status == 400 and any(mark in text for mark in _OVERFLOW_MARKS):
            return Reply(overflow=True)
        kind = _Passing if status in _PASSING_STATUSES or status >= 500 else Outage
        raise kind(f"{endpoint} answered {status}: {text[:500]}")
