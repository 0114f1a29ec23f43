"""Every reply that a run has paid for, on disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from protocol.errors import UsageError
from protocol.files import Journal, read_document, read_journal, write_document
from protocol.models.chat import Reply, Symptom, ToolCall

# Any other symptom can vanish when the server is mended, under the very same settings of ours. Shared, such a
# reply would make a broken server's baseline the yardstick for a sound one's results.
_SHAREABLE = (None, Symptom.CAP)
_DEFAULTS = vars(Reply())
_WINDOWS_FILE = "windows.json"


class ReplyStore:
    """Replies by the hash of their whole request. With no path, it lives in memory only."""

    def __init__(self, path: Path | None = None, *, writable: bool = True) -> None:
        self.folder = path.parent if path else None
        self._replies: dict[str, Reply] = {}
        self._windows: dict[str, int | None] = {}
        if self.folder and (self.folder / _WINDOWS_FILE).exists():
            self._windows = read_document(self.folder / _WINDOWS_FILE)
        self._shared: ReplyStore | None = None
        for record in read_journal(path) if path else ():
            try:
                self._load(record)
            except (LookupError, TypeError, ValueError, AttributeError):
                raise UsageError(f"{path} is damaged: it holds a record that is no stored reply") from None
        self._journal = Journal(path) if path and writable else None

    def get(self, key: str) -> Reply | None:
        # The shared store wins, so that every job which reads it sees the very same reply.
        reply = (self._shared.get(key) if self._shared else None) or self._replies.get(key)
        if reply:
            self.put(key, reply)
        return reply

    def put(self, key: str, reply: Reply) -> None:
        if self._shared and reply.symptom in _SHAREABLE:
            self._shared.put(key, reply)
        if (known := self._replies.get(key)) is not reply and known != reply:
            if self._journal:
                fields = {name: value for name, value in vars(reply).items() if value != _DEFAULTS[name]}
                self._journal.append({"key": key, "reply": fields})
            self._replies[key] = reply

    def met_the_window(self) -> bool:
        """Whether a stored reply would be another if the server's window were."""
        return any(reply.symptom in (Symptom.WINDOW, Symptom.CUT_PROMPT) for reply in self._replies.values())

    def knows_window(self, model_key: str) -> bool:
        return model_key in self._windows

    def first_window(self, model_key: str, reported: int | None = None) -> int | None:
        """The window first reported for a model. Briefs are cut to it, so a resumed run must see the same one."""
        if model_key not in self._windows:
            self._windows[model_key] = reported
            if self.folder and self._journal:
                write_document(self.folder / _WINDOWS_FILE, dict(sorted(self._windows.items())))
        return self._windows[model_key]

    @contextmanager
    def sharing(self, shared: "ReplyStore") -> Iterator[None]:
        """For a while, also read from and write to a store that other jobs use."""
        self._shared = shared
        try:
            yield
        finally:
            self._shared = None

    def _load(self, record: dict[str, Any]) -> None:
        fields = record["reply"]
        calls = tuple(ToolCall(**call) for call in fields.pop("tool_calls", ()))
        symptom = fields.pop("symptom", None)
        self._replies[record["key"]] = Reply(tool_calls=calls, symptom=symptom and Symptom(symptom), **fields)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._journal:
            self._journal.close()
