"""Runs a synchronous library in a thread, and the coroutines that it asks for on the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, ParamSpec, TypeVar

THREAD_NAME = "teamtune-library"

P = ParamSpec("P")
T = TypeVar("T")


class _Unwind(BaseException):
    """Ends the library's thread. It is no Exception, since libraries turn those into zeros and retries."""


class Bridge:
    """Serves one `run`."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: asyncio.Queue[tuple[Callable[[], Awaitable[Any]], Future[Any]] | None] = asyncio.Queue()
        self._closed: Future[Any] = Future()

    async def run(self, library: Callable[[], T]) -> T:
        """The library's result. If one of its calls fails or is cancelled, it is unwound and that is raised here."""
        executor = ThreadPoolExecutor(1, thread_name_prefix=THREAD_NAME)
        thread = self._loop.run_in_executor(executor, library)
        executor.shutdown(wait=False)
        thread.add_done_callback(lambda _: self._calls.put_nowait(None))
        try:
            while call := await self._calls.get():
                work, answer = call
                answer.set_result(await work())
        finally:
            self._closed.set_result(None)
            await asyncio.gather(thread, return_exceptions=True)
        return thread.result()

    def hook(self, work: Callable[P, Awaitable[T]]) -> Callable[P, T]:
        """`work` as a plain function that the library may call."""
        return lambda *args, **kwargs: self.call(work, *args, **kwargs)

    def call(self, work: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        """For the library's thread: await `work` in the task that called `run`, and return its result."""
        answer: Future[T] = Future()
        if not self._closed.done():
            self._loop.call_soon_threadsafe(self._calls.put_nowait, (partial(work, *args, **kwargs), answer))
        wait([answer, self._closed], return_when=FIRST_COMPLETED)
        if self._closed.done():
            raise _Unwind
        return answer.result()
