"""The one chat client: nothing stored or in flight is sent again."""

import asyncio
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

from protocol.errors import Outage
from protocol.hashing import digest
from protocol.models.chat import Exchange, Reply, Request
from protocol.models.settings import Model
from protocol.models.store import ReplyStore
from protocol.models.transport import Transport
from protocol.models.wire import request_body

# How long a stopping run waits for replies that it has already paid for.
_DRAIN_SECONDS = 10.0


class ChatClient:
    """Use it as an async context manager. It connects when it first has something to send."""

    def __init__(self, model: Model, store: ReplyStore, *, reuse: bool = True) -> None:
        self.model = model
        self._store = store
        self._reuse = reuse
        self._in_flight: dict[str, asyncio.Task[Reply]] = {}
        self._connecting: asyncio.Task[Transport] | None = None
        self._transport: Transport | None = None
        self._embedded_server = ExitStack()
        self._failure: Exception | None = None

    async def chat(self, request: Request) -> Exchange:
        """Raises Outage if no reply can be had; after that, so does every request."""
        self.raise_if_failed()
        body = request_body(request, self.model)
        key = self._key(request, body)
        if self._reuse:
            if reply := self._store.get(key):
                return Exchange(key, reply, replayed=True)
            if sending := self._in_flight.get(key):
                return Exchange(key, await asyncio.shield(sending), replayed=True)
        sending = self._in_flight[key] = asyncio.create_task(self._send(key, request, body))
        return Exchange(key, await asyncio.shield(sending), replayed=False)

    async def connect(self) -> Transport:
        """Start the embedded server if it is needed, and probe each endpoint."""
        self._connecting = self._connecting or asyncio.create_task(self._connect())
        return await asyncio.shield(self._connecting)

    async def window(self) -> int | None:
        """The model's context window in tokens, if its settings or its server tell."""
        return self.model.identity["window"] or (await self.connect()).window

    def raise_if_failed(self) -> None:
        """Frameworks and libraries swallow exceptions; this brings a swallowed outage back."""
        if self._failure:
            raise self._failure

    def _key(self, request: Request, body: dict[str, Any]) -> str:
        seedless = self.model.deterministic and request.sampling.temperature == 0
        # Two real names can share a wire name, and the reply is stored under the real one.
        names = [tool["function"]["name"] for tool in request.tools]
        return digest([{**body, "seed": None} if seedless else body, names])

    async def _connect(self) -> Transport:
        urls = self.model.endpoints
        if not urls and self.model.embedded:
            from protocol.models.embedded import embedded_endpoint

            urls = (self._embedded_server.enter_context(embedded_endpoint(self.model.embedded)),)
        self._transport = Transport(self.model, urls)
        await self._transport.probe()
        return self._transport

    async def _send(self, key: str, request: Request, body: dict[str, Any]) -> Reply:
        try:
            reply = await (await self.connect()).send(body, request.tools)
            self._store.put(key, reply)
        except Exception as error:  # noqa: BLE001 - raised again, here and by every later request
            self._failure = self._failure or error
            if self._transport:
                self._transport.stop(Outage(str(self._failure)))
            raise self._failure from None
        finally:
            self._in_flight.pop(key, None)
        return reply

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._embedded_server:
            if self._transport:
                self._transport.stop(Outage("the run is stopping"))
            unfinished = [task for task in (*self._in_flight.values(), self._connecting) if task]
            if unfinished:
                await asyncio.wait(unfinished, timeout=_DRAIN_SECONDS)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
            if self._transport:
                await self._transport.close()
