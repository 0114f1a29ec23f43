"""The scripted server, in a process of its own, and what it sees of one command."""

import asyncio
import gc
import math
import os
import time
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from multiprocessing import get_context
from multiprocessing.managers import BaseManager
from random import Random
from typing import Any

from benchmarks.speed.model import abstain, reply_to
from benchmarks.speed.prefix_cache import PrefixCache
from protocol.testing.models import basic_row_finder
from protocol.testing.server import Received, Say, ScriptedServer

REFLECTION_MODEL = "reflector"
CACHE_TOKENS = 200_000


@dataclass(frozen=True)
class Conditions:
    latency: float = 0.1  # Seconds for a reply; the median, if it varies.
    spread: float = 0.0  # The standard deviation of the latency's logarithm.
    capacity: int | None = None  # Requests served at once. The others queue.
    lockstep: bool = False  # Replies are held until `Server.release`.
    abstains: bool = False
    prefix_cache: bool = False


@dataclass
class Traffic:
    """Probes are left out. Times are in seconds from the command's start."""

    task_requests: int = 0
    reflection_requests: int = 0
    abandoned: int = 0  # The client hung up before the reply.
    most_in_flight: int = 0
    first_request: float = math.inf
    last_request: float = 0.0
    longest_wait: float = 0.0  # In the queue.
    full_seconds: float = 0.0  # Between the first request and the last, with every place taken.
    steps: int = 0  # Of a run in lockstep.
    cache_hits: float = 0.0
    cache_hits_if_unlimited: float = 0.0

    @property
    def requests(self) -> int:
        return self.task_requests + self.reflection_requests


class _Service:
    """The script for one command."""

    def __init__(self, conditions: Conditions) -> None:
        self.conditions, self.traffic = conditions, Traffic()
        self.held: list[asyncio.Future[None]] = []
        self.caches = (PrefixCache(CACHE_TOKENS), PrefixCache()) if conditions.prefix_cache else ()
        self._places: AbstractAsyncContextManager[Any] = (
            asyncio.Semaphore(conditions.capacity) if conditions.capacity else nullcontext()
        )
        self._random, self._started = Random(0), time.monotonic()
        self._in_flight, self._changed_at, self._full_seconds = 0, 0.0, 0.0

    async def __call__(self, request: Received) -> Say | str:
        if request.is_probe:
            await asyncio.sleep(self.conditions.latency)
            return "ready"
        arrived = self._arrive(request)
        try:
            async with self._places:
                self.traffic.longest_wait = max(self.traffic.longest_wait, self._now - arrived)
                for cache in self.caches:
                    cache.read(request)
                reply = (abstain if self.conditions.abstains else reply_to)(request)
                await self._take_time()
                return reply
        except asyncio.CancelledError:
            self.traffic.abandoned += 1
            raise
        finally:
            self._change_load(-1)

    async def _take_time(self) -> None:
        if self.conditions.lockstep:
            self.held.append(asyncio.get_running_loop().create_future())
            await self.held[-1]
        else:
            await asyncio.sleep(self.conditions.latency * self._random.lognormvariate(0, self.conditions.spread))

    def _arrive(self, request: Received) -> float:
        traffic, now = self.traffic, self._change_load(+1)
        reflects = request.body["model"] == REFLECTION_MODEL
        traffic.reflection_requests += reflects
        traffic.task_requests += not reflects
        traffic.most_in_flight = max(traffic.most_in_flight, self._in_flight)
        traffic.first_request, traffic.last_request = min(traffic.first_request, now), now
        traffic.full_seconds = self._full_seconds
        return now

    def _change_load(self, change: int) -> float:
        now = self._now
        if self._in_flight >= (self.conditions.capacity or math.inf):
            self._full_seconds += now - self._changed_at
        self._in_flight, self._changed_at = self._in_flight + change, now
        return now

    @property
    def _now(self) -> float:
        return time.monotonic() - self._started


class Server:
    """Its methods are called through a proxy, from the benchmark's process."""

    def __init__(self) -> None:
        self._service = _Service(Conditions())
        self._http = ScriptedServer(lambda request: self._service(request), script_probes=True, record=False)
        self._http.__enter__()  # It ends with its process.
        basic_row_finder()
        gc.freeze()

    def url(self) -> str:
        return self._http.url

    def pid(self) -> int:
        return os.getpid()

    def begin(self, conditions: Conditions) -> None:
        self._service = _Service(conditions)

    def release(self) -> None:
        """Answer every request that is held. Call it only while the server is idle."""
        held, self._service.held = self._service.held, []
        if held:
            self._service.traffic.steps += 1
            held[0].get_loop().call_soon_threadsafe(_answer, held)

    def traffic(self) -> Traffic:
        traffic = self._service.traffic
        if caches := self._service.caches:
            traffic.cache_hits, traffic.cache_hits_if_unlimited = (cache.hit_share for cache in caches)
        return traffic


def _answer(held: list[asyncio.Future[None]]) -> None:
    for reply in held:
        reply.set_result(None)


class _Manager(BaseManager):
    pass


_Manager.register("Server", Server)


@contextmanager
def server_process() -> Iterator[Server]:
    with _Manager(ctx=get_context("spawn")) as manager:
        yield manager.Server()  # type: ignore[attr-defined]
