"""Files that survive a crash: atomic documents and append-only journals."""

import logging
import os
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from protocol.errors import UsageError

FORMAT_VERSION = 1

log = logging.getLogger(__name__)


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with _naming(path), draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Delete what killed writers left in a folder that this process holds, and in its folders of prompts."""
    for pattern in (".*.[0-9]*.tmp", "*prompts/.*.[0-9]*.tmp"):
        for draft in folder.glob(pattern):
            draft.unlink(missing_ok=True)


def write_document(path: Path, fields: Mapping[str, Any]) -> None:
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    write_atomically(path, orjson.dumps({"format_version": FORMAT_VERSION, **fields}, option=options))


def read_document(path: Path) -> dict[str, Any]:
    try:
        document = orjson.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}") from None
    if not isinstance(document, dict) or "format_version" not in document:
        raise UsageError(f"{path} was not written by TeamTune: it has no format_version")
    _check_version(path, document.pop("format_version"))
    return document


def journal_line(record: Mapping[str, Any]) -> bytes:
    return orjson.dumps({"format_version": FORMAT_VERSION, **record}, option=orjson.OPT_APPEND_NEWLINE)


def read_journal(path: Path) -> Iterator[dict[str, Any]]:
    """The whole records of a JSON Lines file. A line that a crash tore is passed over."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                record = orjson.loads(line.removeprefix(BOM_UTF8))
            except orjson.JSONDecodeError:
                log.debug("%s, line %d is torn and was passed over", path, number)
                continue
            if not isinstance(record, dict) or "format_version" not in record:
                raise UsageError(f"{path} was not written by TeamTune: line {number} has no format_version")
            _check_version(path, record.pop("format_version"))
            yield record


class Journal:
    """Appends records to a JSON Lines file. Each has left the process when `append` returns."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._file = path, path.open("a+b", buffering=0)
        self._torn = False
        if self._file.tell():
            self._file.seek(-1, os.SEEK_END)
            self._torn = self._file.read(1) != b"\n"

    def append(self, record: Mapping[str, Any]) -> None:
        # The line break keeps a line that a crash or a full disk tore from swallowing this record.
        rest, self._torn = b"\n" * self._torn + journal_line(record), True
        with _naming(self._path):
            while rest:
                rest = rest[self._file.write(rest) :]
        self._torn = False

    def close(self) -> None:
        with _naming(self._path), self._file:
            os.fsync(self._file.fileno())


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """An error in writing, such as a full disk, does not say by itself which file it met."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


def _check_version(path: Path, version: object) -> None:
    if version != FORMAT_VERSION:
        raise UsageError(f"{path} has format version {version}; this release reads version {FORMAT_VERSION}")
