"""Every reply that a run has paid for, on disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Self

from protocol.files import Journal, read_journal
from protocol.models.chat import Reply, ToolCall


class ReplyStore:
    """Replies by the hash of their whole request. With no path, it lives in memory only."""

    def __init__(self, path: Path | None = None, *, writable: bool = True) -> None:
        self._replies: dict[str, Reply] = {}
        self._shared: ReplyStore | None = None
        for record in read_journal(path) if path else ():
            fields = record["reply"]
            calls = tuple(ToolCall(**call) for call in fields.pop("tool_calls"))
            self._replies[record["key"]] = Reply(tool_calls=calls, **fields)
        self._journal = Journal(path) if path and writable else None

    def get(self, key: str) -> Reply | None:
        # The shared store wins, so that every job which reads it sees the very same reply.
        reply = (self._shared.get(key) if self._shared else None) or self._replies.get(key)
        if reply:
            self.put(key, reply)
        return reply

    def put(self, key: str, reply: Reply) -> None:
        if self._shared:
            self._shared.put(key, reply)
        if self._replies.get(key) != reply:
            if self._journal:
                self._journal.append({"key": key, "reply": reply})
            self._replies[key] = reply

    @contextmanager
    def sharing(self, shared: "ReplyStore") -> Iterator[None]:
        """For a while, also read from and write to a store that other jobs use."""
        self._shared = shared
        try:
            yield
        finally:
            self._shared = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._journal:
            self._journal.close()
