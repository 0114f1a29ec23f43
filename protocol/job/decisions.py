"""A method's floating-point choices, on disk.

CPUs differ in the last bit of a result. Made again on another node, a choice could come out otherwise, and the resumed
job would leave the path that it has paid for.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

from protocol.errors import UsageError
from protocol.files import Journal, read_journal
from protocol.hashing import digest


class Decisions:
    """Choices by the hash of their grounds. With no path, they live in memory only."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._journal: Journal | None = None
        try:
            self._choices = {record["key"]: record["choice"] for record in (read_journal(path) if path else ())}
        except (LookupError, TypeError):
            raise UsageError(f"{path} is damaged: it holds a record that is no stored decision") from None

    async def decide(self, grounds: object, choose: Callable[[], object]) -> Any:
        key = digest(grounds)
        if key not in self._choices:
            # Through JSON, so that a new choice has the types of a stored one.
            choice = orjson.loads(orjson.dumps(await asyncio.to_thread(choose), option=orjson.OPT_SERIALIZE_NUMPY))
            if self._path:
                self._journal = self._journal or Journal(self._path)
                self._journal.append({"key": key, "choice": choice})
            self._choices[key] = choice
        return self._choices[key]

    def close(self) -> None:
        if self._journal:
            self._journal.close()
