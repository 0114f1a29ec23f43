"""The files of one panel's results, and its score."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson

from protocol.bfcl.rows import Row
from protocol.errors import UsageError
from protocol.files import journal_line, read_journal, write_atomically
from protocol.hashing import digest
from protocol.rollout import Rollout

MANIFEST, RESULTS, PREDICTIONS = "evaluation.json", "results.jsonl", "predictions.jsonl"
SUMMARY = "summary.json"  # In the folder above the panels' own.
_LONGEST_FILE_NAME = 200


@dataclass
class Tally:
    scores: dict[str, int] = field(default_factory=dict)  # By row id.
    causes: Counter[str] = field(default_factory=Counter)
    invalid_responses: int = 0
    truncated: int = 0

    def as_dict(self) -> dict[str, Any]:
        correct = sum(self.scores.values())
        return {
            "n": len(self.scores),
            "correct": correct,
            "accuracy": correct / len(self.scores),
            "invalid_responses": self.invalid_responses,
            "truncated": self.truncated,
            "causes": dict(sorted(self.causes.items(), key=lambda item: (-item[1], item[0]))),
        }


class Scoresheet:
    """Takes rollouts in any order and keeps none. With the last, it writes the results in row order."""

    def __init__(
        self, out: Path, rows: Sequence[Row], labels: Mapping[str, Any], predictions: Path | None = None
    ) -> None:
        self.rows, self.tally = rows, Tally()
        self._out, self._labels, self._predictions = out, labels, predictions or out / PREDICTIONS
        self._lines: dict[str, tuple[bytes, bytes]] = {}
        self._ids = {row.id for row in rows}
        if dropped := {record["id"] for record in read_journal(out / RESULTS)} - self._ids:
            raise UsageError(
                f"{out / RESULTS} holds {len(dropped)} rows that are not selected now, such as {min(dropped)}; "
                "choose another output folder"
            )
        (out / "traces").mkdir(parents=True, exist_ok=True)

    def enter(self, rollout: Rollout) -> None:
        row = rollout.row
        record = {**rollout.as_record(), "invalid_response": row.is_invalid(rollout.answer), **self._labels}
        prediction = {key: record[key] for key in ("id", "category", "model_output")}
        prediction["model_name_or_path"] = self._labels["model"]
        self._lines[row.id] = journal_line(record), journal_line(prediction)
        self.tally.scores[row.id] = rollout.score
        self.tally.causes.update([str(rollout.verdict.cause)] if rollout.verdict.cause else [])
        self.tally.invalid_responses += record["invalid_response"]
        self.tally.truncated += record["truncated"]
        trace = "".join(f"=== {title} ===\n{text}\n\n" for title, text in _trace(rollout))
        (self._out / "traces" / f"{_file_name(row.id)}.txt").write_text(trace, encoding="utf-8")
        if len(self._lines) == len(self._ids):
            write_atomically(self._predictions, b"".join(self._lines[row.id][1] for row in self.rows))
            write_atomically(self._out / RESULTS, b"".join(self._lines[row.id][0] for row in self.rows))
            self._lines.clear()


def _file_name(row_id: str) -> str:
    """The id of a user's row can be any text, a path included."""
    name = quote(row_id, safe="")
    return name if len(name) <= _LONGEST_FILE_NAME else digest(row_id)


def _trace(rollout: Rollout) -> Iterator[tuple[str, str]]:
    yield "REQUEST", rollout.row.task.request_text
    for turn in rollout.transcript:
        if turn.step:  # Each later input repeats the whole history, which stands once below.
            yield f"{turn.agent}: output at step {turn.step}", turn.output
        else:
            yield from ((f"{turn.agent}: input", turn.input), (f"{turn.agent}: output", turn.output))
    for number, user_turn in enumerate(rollout.answer.details.get("trajectory", ()), 1):
        lines = [f"[{message['role']}] {message['content']}" for message in user_turn["messages"]]
        for step in user_turn["steps"]:
            made = zip(step["calls"], step["results"], strict=True)
            lines += [f"{orjson.dumps(call).decode()} -> {result}" for call, result in made]
        yield f"TURN {number}", "\n".join(lines)
    yield "ANSWER", orjson.dumps(rollout.answer.calls).decode()
    yield "VERDICT", "valid" if rollout.score else f"{rollout.verdict.cause}: {rollout.verdict.diagnosis}"
