"""The one chat client: nothing stored or in flight is sent again."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import Any, Self, TypeVar

from protocol.errors import TeamTuneError, UsageError
from protocol.hashing import digest
from protocol.models.chat import Exchange, Reply, Request
from protocol.models.settings import Model
from protocol.models.store import ReplyStore
from protocol.models.transport import Transport
from protocol.models.watch import Watch, symptom_of
from protocol.models.wire import request_body

T = TypeVar("T")

# How long a stopping run waits for replies that it has already paid for.
_DRAIN_SECONDS = 10.0

log = logging.getLogger(__name__)


class ChatClient:
    """Use it as an async context manager. It connects when it first has something to send."""

    def __init__(self, model: Model, store: ReplyStore, *, reuse: bool = True) -> None:
        self.model = model
        self.watch = Watch(model, store.folder)
        self._store = store
        self._model_key = digest([model.config_key, model.identity])[:16]
        self._reuse = reuse
        self._in_flight: dict[str, asyncio.Task[Reply]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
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
        sending = self._in_flight[key] = self._start(self._send(key, request, body))
        return Exchange(key, await asyncio.shield(sending), replayed=False)

    async def connect(self) -> Transport:
        """Start the embedded server if it is needed, and probe each endpoint."""
        self._connecting = self._connecting or self._start(self._connect())
        return await asyncio.shield(self._connecting)

    async def window(self) -> int | None:
        """The model's context window in tokens, if its settings or its server tell."""
        window: int | None = self.model.identity["window"]
        if not (window or self._store.knows_window(self._model_key)):
            await self.connect()
        return window or self._store.first_window(self._model_key)

    def raise_if_failed(self) -> None:
        """Frameworks and libraries swallow exceptions; this brings a swallowed outage back."""
        if isinstance(self._failure, TeamTuneError | OSError):
            raise self._failure.with_traceback(None)  # Or thousands of waiting rollouts would each lengthen it.
        if self._failure:
            raise self._failure

    def _start(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        """A task that outlives a cancelled caller, so that a paid reply is still stored."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Its callers may be gone; `raise_if_failed` reports it, so asyncio need not.

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        if self._transport:
            self._transport.stop(str(self._failure))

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
        now = self._transport.window
        if (before := self._store.first_window(self._model_key, now)) and now:
            if before != now and self._store.met_the_window():
                # Old overflows for the seed prompts beside new answers for a candidate would be a false gain.
                raise UsageError(
                    f"the window of {self.model.label} was {before} tokens when this run began and is {now} now, and "
                    "some stored replies did not fit it; restore the window or choose another output folder"
                )
            self.watch.check_window(before, now)
        return self._transport

    async def _send(self, key: str, request: Request, body: dict[str, Any]) -> Reply:
        try:
            reply = await (await self.connect()).send(body, request.tools)
            if symptom := symptom_of(request, reply, body[self.model.max_tokens_field]):
                reply = replace(reply, symptom=symptom)
            self._store.put(key, reply)
            self.watch.check_reply(request, reply)
        except Exception as error:  # noqa: BLE001 - raised again, here and by every later request
            self._fail(error)
            raise self._failure or error from None
        finally:
            self._in_flight.pop(key, None)
        return reply

    async def _drain(self) -> None:
        if self._transport:
            self._transport.stop("the run is stopping")
        if self._connecting and not self._connecting.done():
            return  # Nothing has been paid for.
        if self._tasks and self._transport:
            if self._transport.on_the_wire:
                log.info("waiting up to %.0f s for replies that are on their way", _DRAIN_SECONDS)
            await asyncio.wait(self._tasks, timeout=_DRAIN_SECONDS)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._embedded_server:
            try:
                await self._drain()
            finally:
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)
                if self._transport:
                    await self._transport.close()
