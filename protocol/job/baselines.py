"""Lets jobs share the replies behind a seed bundle's evaluation, so all are compared with one baseline."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from protocol.models.store import ReplyStore

_POLL_SECONDS = 0.05


@asynccontextmanager
async def shared_baseline(folder: Path | None, store: ReplyStore) -> AsyncIterator[None]:
    """The first job to come writes the folder while the others wait; if it dies, the next carries on."""
    if folder is None:
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    complete, lock = folder / "complete", FileLock(folder / ".lock")
    while not (complete.exists() or _acquired(lock)):
        await asyncio.sleep(_POLL_SECONDS)
    try:
        writing = not complete.exists()
        with ReplyStore(folder / "replies.jsonl", writable=writing) as shared, store.sharing(shared):
            yield
        if writing:
            complete.touch()
    finally:
        lock.release()


def _acquired(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True
