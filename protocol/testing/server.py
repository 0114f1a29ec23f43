"""A real OpenAI-compatible HTTP server on loopback, whose replies come from a script."""

import asyncio
import inspect
import socket
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import orjson
from aiohttp import web

from protocol.bfcl.task import Call
from protocol.models.settings import Model
from protocol.models.transport import PROBE_QUESTION


@dataclass(frozen=True)
class Received:
    """A chat request as the server got it."""

    body: dict[str, Any]
    http: web.BaseRequest

    @cached_property
    def system(self) -> str:
        return "\n".join(m["content"] for m in self.body["messages"] if m["role"] == "system")

    @cached_property
    def conversation(self) -> str:
        """The text of every message but the system prompt."""
        return "\n".join(m["content"] for m in self.body["messages"] if m["role"] != "system")

    @cached_property
    def tool_names(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def is_probe(self) -> bool:
        return self.conversation == PROBE_QUESTION


@dataclass(frozen=True)
class Say:
    """A scripted reply. A call's arguments are sent as they are if they are a string."""

    text: str | None = ""
    calls: Sequence[Call | dict[str, Any]] = ()
    finish_reason: str | None = None
    reasoning: str | None = None


# A script returns a reply, plain text, or any HTTP response of its own making.
Scripted = Say | str | web.StreamResponse
Script = Callable[[Received], Scripted | Awaitable[Scripted]]


class ScriptedServer:
    """A context manager that serves from a thread of its own, so tests may block or start commands."""

    def __init__(
        self, script: Script, *, window: int | None = None, script_probes: bool = False, record: bool = True
    ) -> None:
        self.script = script
        self.received: list[Received] = []  # Probes are answered and left out, unless `script_probes`.
        self._window, self._script_probes, self._record = window, script_probes, record
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/v1"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def model(self, **settings: Any) -> Model:
        """Settings for a client of this server, with retries that do not keep a test waiting."""
        defaults: dict[str, Any] = {
            "id": "scripted",
            "endpoints": (self.url,),
            "retries": 2,
            "backoff": 0.001,
        }
        return Model(**defaults | settings)

    def __enter__(self) -> Self:
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self) -> None:
        app = web.Application(client_max_size=2**27)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_get("/v1/models", self._models)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, backlog=4096).start()

    async def _models(self, http: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": "scripted", "max_model_len": self._window}]})

    async def _chat(self, http: web.Request) -> web.StreamResponse:
        payload = await http.read()
        request = Received(orjson.loads(payload), http)
        if request.is_probe and not self._script_probes:
            return completion(Say("ready"))
        if self._record:
            self.received.append(request)
        reply = self.script(request)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, web.StreamResponse):
            return reply
        return completion(Say(reply) if isinstance(reply, str) else reply, prompt_tokens=len(payload) // 4)


def completion(reply: Say, prompt_tokens: int = 10) -> web.Response:
    """The reply as a server would send it, with four characters to a token."""
    calls = [
        {
            "id": f"scripted-{number}",
            "type": "function",
            "function": {
                "name": name.replace(".", "_"),
                "arguments": arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode(),
            },
        }
        for number, call in enumerate(reply.calls)
        for name, arguments in call.items()
    ]
    message = {
        "role": "assistant",
        "content": reply.text,
        "reasoning": reply.reasoning,
        "tool_calls": calls or None,
    }
    body = {
        "choices": [{"message": message, "finish_reason": reply.finish_reason or ("tool_calls" if calls else "stop")}],
        "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 1 + len(f"{reply.text}{calls}") // 4},
    }
    return web.Response(body=orjson.dumps(body), content_type="application/json")
