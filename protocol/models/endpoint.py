"""One server: its address and credentials, and a single HTTP exchange with it."""

import asyncio
import base64
import os
from collections.abc import Sequence

import aiohttp
from yarl import URL

from protocol.errors import UsageError
from protocol.models.chat import Reply, Tool
from protocol.models.failures import Failure, Kind, classify
from protocol.models.secrets import Scrubber
from protocol.models.settings import Model
from protocol.models.wire import NoCompletion, read_reply

MAX_RESPONSE_BYTES = 8 * 2**20

_CHAT = "chat/completions"
_CONNECT_SECONDS = 20.0
_KEEP_ALIVE_SECONDS = 4.0  # vLLM and SGLang close an idle connection after five.


class Endpoint:
    def __init__(self, url: str, model: Model) -> None:
        self._model = model
        self._given = URL(url)
        self._headers, self._scrubber = _credentials(self._given, model.api_key_variable)
        self._http: aiohttp.ClientSession | None = None
        self._answers, self._answered_at = 0, 0.0
        path = self._given.path.rstrip("/").removesuffix(f"/{_CHAT}")
        # Users write base URLs with and without /v1. The probe settles which the server means.
        self.spellings = [path] if path.endswith("/v1") else [path, f"{path}/v1"] if path else ["/v1", ""]
        self.use_path(self.spellings[0])

    def use_path(self, path: str) -> None:
        self._base = self._given.origin().with_path(path)
        self._chat_url = self._url(_CHAT)

    async def chat(self, payload: bytes, tools: Sequence[Tool], cap: int) -> Reply:
        """One try. Raises Failure."""
        response, body = await self._exchange("POST", self._chat_url, payload, self._model.timeout)
        if response.status == 200:
            if len(body) > MAX_RESPONSE_BYTES and body.startswith(b"{"):
                return Reply(unreadable=True)
            try:
                reply = read_reply(self._scrubber.reply(body), tools, cap)
            except NoCompletion:
                pass
            else:
                self._answers, self._answered_at = self._answers + 1, asyncio.get_running_loop().time()
                return reply
        raise classify(response.status, body, response.headers, self._scrubber)

    async def get(self, route: str, seconds: float) -> bytes:
        """One try for a JSON object. Raises Failure."""
        response, body = await self._exchange("GET", self._url(route), None, seconds)
        if response.status == 200 and body.lstrip().startswith(b"{"):
            return self._scrubber.reply(body)
        raise classify(response.status, body, response.headers, self._scrubber)

    async def close(self) -> None:
        if self._http:
            await self._http.close()

    def __str__(self) -> str:
        return str(self._base)

    def _url(self, route: str) -> URL:
        return (self._base / route).with_query(self._given.query)

    async def _exchange(
        self, method: str, url: URL, payload: bytes | None, seconds: float
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        loop, answers_before = asyncio.get_running_loop(), self._answers
        timer: asyncio.TimerHandle

        def expire() -> None:
            # While the server answers others, the request may just be queued: until it has long been overtaken.
            nonlocal timer
            quiet = loop.time() - self._answered_at
            if quiet < seconds and 0 < self._answers - answers_before <= 2 * self._model.concurrency:
                timer = loop.call_later(seconds - quiet, expire)  # noqa: F821 - deleted only once it is cancelled
            else:
                limit.reschedule(loop.time())

        self._http = self._http or self._open()
        timer = loop.call_later(seconds, expire)
        try:
            async with (
                asyncio.timeout(None) as limit,
                self._http.request(method, url, data=payload, allow_redirects=False) as response,
            ):
                return response, await _read_bounded(response)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Failure(Kind.UNREACHABLE, f"cannot be reached: {self._reason(error)}") from None
        except TimeoutError:
            raise Failure(Kind.OVERLOADED, f"gave no reply within the timeout of {seconds:g} s") from None
        except aiohttp.ClientError as error:
            raise Failure(Kind.PASSING, f"broke off: {self._reason(error)}") from None
        finally:
            timer.cancel()
            del expire  # It refers to itself, and would keep the request's task and all its context alive.

    def _open(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            headers=self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    def _reason(self, error: Exception) -> str:
        return self._scrubber.message(str(error) or type(error).__name__)


def _credentials(url: URL, key_variable: str) -> tuple[dict[str, str], Scrubber]:
    """The request headers, and what hides their secrets. A password in the URL takes the key's place."""
    key = os.environ.get(key_variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{key_variable} holds a line break or another character that no key has")
    headers, secrets = {"Content-Type": "application/json"}, [key, *url.query.values()]
    if url.user or url.password:
        token = base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
        headers["Authorization"] = f"Basic {token}"
        secrets += [token, url.password or url.user or ""]
    elif key:
        headers["Authorization"] = f"Bearer {key}"
    return headers, Scrubber(secrets)


async def _read_bounded(response: aiohttp.ClientResponse) -> bytes:
    """The body, or just more than the limit of it."""
    chunks, size = [], 0
    while size <= MAX_RESPONSE_BYTES and (chunk := await response.content.readany()):
        chunks.append(chunk)
        size += len(chunk)
    return b"".join(chunks)
