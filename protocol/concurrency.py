"""Concurrent work whose outcome does not depend on timing."""

import asyncio
from collections.abc import Awaitable, Coroutine, Iterable
from typing import Any, TypeVar, cast

T = TypeVar("T")


def together(work: Iterable[Awaitable[T]]) -> Coroutine[Any, Any, list[T]]:
    """Run everything concurrently and return the results in order.

    A failure is raised only once its siblings have settled, so their paid replies are stored, and the
    first in order is raised rather than the first in time.
    """
    return _settle(list(work))  # Read now: a generator read later would see its loop's last variables.


async def _settle(work: list[Awaitable[T]]) -> list[T]:
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return cast("list[T]", outcomes)
