"""Concurrent work whose outcome does not depend on timing."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar, cast

T = TypeVar("T")


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Run everything concurrently and return the results in order.

    A failure is raised only once its siblings have settled, so their paid replies are stored, and the
    first in order is raised rather than the first in time.
    """
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return cast("list[T]", outcomes)
