"""Reads a whole file of rows, and reports its faults by line and field before anything is spent."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from protocol.bfcl.own.bfcl_layout import bfcl_row
from protocol.bfcl.own.fields import BadField, needed, optional_name, parsed, typed
from protocol.bfcl.own.openai_layout import openai_row
from protocol.bfcl.panels import group_of
from protocol.bfcl.rows import Row
from protocol.bfcl.task import Answer
from protocol.errors import UsageError

MAX_FILE_BYTES = 100_000_000
MAX_LINE_CHARACTERS = 1_000_000
_SHOWN_FAULTS = 10


def read_rows(path: Path) -> list[Row]:
    answers = _answers(path.parent / "possible_answer" / path.name)
    rows: list[Row] = []
    faults: list[str] = []
    line_of: dict[str, int] = {}
    for ordinal, (number, line) in enumerate(_lines(path), 1):
        try:
            row = _row(_entry(line), f"row_{ordinal}", answers)
            if line_of.setdefault(row.id, number) != number:
                raise BadField("id", f"{row.id!r} is also the id of line {line_of[row.id]}")
            rows.append(row)
        except BadField as fault:
            faults.append(f"{path}, line {number}: {fault}")
            if len(faults) == _SHOWN_FAULTS:
                faults.append(f"Reading stopped after {_SHOWN_FAULTS} faults.")
                break
    if faults or not rows:
        raise UsageError("\n".join(faults) or f"{path} holds no rows")
    return rows


def _row(entry: dict[str, Any], default_id: str, answers: Mapping[str, Any]) -> Row:
    row_id = optional_name(entry, "id") or default_id
    if ("messages" in entry) == ("question" in entry):
        raise BadField("messages", "a row needs either messages (OpenAI's layout) or question (BFCL's)")
    if row_id in answers:
        entry = {"ground_truth": answers[row_id], **entry}
    read = openai_row if "messages" in entry else bfcl_row
    row, answer_field = read(entry, row_id, optional_name(entry, "category"))
    verdict = row.check(Answer(row.gold_calls()))
    if verdict.cause:
        raise BadField(answer_field, f"fails its own row, so no team could pass it: {verdict.diagnosis}")
    return replace(row, group=optional_name(entry, "group") or group_of(row_id))


def _answers(path: Path) -> dict[str, Any]:
    """BFCL keeps the answers in a file of the same name, by id."""
    answers: dict[str, Any] = {}
    for number, line in _lines(path) if path.is_file() else ():
        try:
            entry = _entry(line)
            row_id = optional_name(entry, "id")
            if not row_id or row_id in answers:
                raise BadField("id", f"{row_id!r} is answered twice" if row_id else "is missing")
            answers[row_id] = needed(entry, "ground_truth", list)
        except BadField as fault:
            raise UsageError(f"{path}, line {number}: {fault}") from None
    return answers


def _entry(line: str) -> dict[str, Any]:
    return typed(parsed(line), dict, "")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    with path.open(encoding="utf-8-sig") as file:
        for number in count(1):
            try:
                line = file.readline(MAX_LINE_CHARACTERS + 1)
            except UnicodeDecodeError as error:
                raise UsageError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None
            if not line:
                return
            if len(line) > MAX_LINE_CHARACTERS:
                raise UsageError(f"{path}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
            if line.lstrip().startswith("[") or line.strip() == "{":
                raise UsageError(f"{path}, line {number}: the file must be JSON Lines, with one whole row on each line")
            if line.strip():
                yield number, line
