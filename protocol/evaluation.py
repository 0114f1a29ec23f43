"""Scores a team on given rows into a results folder. The runners and the panels both use it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from protocol.bfcl.rows import Row
from protocol.concurrency import together
from protocol.errors import UsageError, require_at_least
from protocol.files import journal_line, read_journal, write_atomically
from protocol.hashing import digest
from protocol.identity import claim_folder, settings_of
from protocol.job.progress import Progress
from protocol.models.chat import GREEDY
from protocol.models.client import ChatClient
from protocol.models.settings import Model
from protocol.models.store import ReplyStore
from protocol.models.usage import Usage
from protocol.rollout import Rollout, Runner, Trial
from protocol.team import Bundle, Team


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Greedy, with the request seeds of a job's test phase. Resuming is replaying the folder's replies."""

    name: str  # The category or panel.
    rows: Sequence[Row]
    team: Team
    bundle: Bundle
    model: Model
    out: Path
    seed: int = 0
    predictions: Path | None = None  # None: predictions.jsonl in `out`.

    def __post_init__(self) -> None:
        require_at_least(0, seed=self.seed)
        if not self.rows:
            raise UsageError(f"no row of {self.name} is selected")

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "rows": self.name,
            "team": {**settings_of(self.team), "name": self.team.name},
            "prompts": {role: digest(prompt)[:16] for role, prompt in self.bundle.items()},
            "model": self.model.identity,
            "seed": self.seed,
        }

    async def run(self, *, progress: bool = False) -> list[dict[str, Any]]:
        """Write results.jsonl, the predictions and traces/, and return the records in row order."""
        results, bar = self.out / "results.jsonl", Progress(shown=progress)
        with claim_folder(self.out / "evaluation.json", self.settings), ReplyStore(self.out / "replies.jsonl") as store:
            if dropped := {record["id"] for record in read_journal(results)} - {row.id for row in self.rows}:
                raise UsageError(
                    f"{results} holds {len(dropped)} rows that are not selected now, such as {min(dropped)}; "
                    "choose another output folder"
                )
            (self.out / "traces").mkdir(exist_ok=True)
            async with ChatClient(self.model, store) as client:
                await together([asyncio.to_thread(self.team.prepare), client.connect()])
                runner = Runner(self.team, client, GREEDY, self.seed, Usage())
                with bar.phase(self.name, len(self.rows)):
                    records = await together(bar.counting(self._score(runner, row)) for row in self.rows)
            predictions = (
                {key: record[key] for key in ("id", "category", "model_output")} | {"model_name_or_path": self.model.id}
                for record in records
            )
            write_atomically(
                self.predictions or self.out / "predictions.jsonl", b"".join(map(journal_line, predictions))
            )
            write_atomically(results, b"".join(map(journal_line, records)))
        return records

    async def _score(self, runner: Runner, row: Row) -> dict[str, Any]:
        rollout = await runner.rollout(Trial(self.bundle, row))
        (self.out / "traces" / f"{row.id}.txt").write_text(_trace(rollout), encoding="utf-8")
        return {
            **rollout.as_record(),
            "model": self.model.id,
            "team": self.team.name,
            "prompts": self.bundle.digest[:16],
        }


def _trace(rollout: Rollout) -> str:
    sections = [("REQUEST", rollout.row.task.request_text)]
    for turn in rollout.transcript:
        sections += [(f"{turn.agent}: input", turn.input), (f"{turn.agent}: output", turn.output)]
    verdict = "valid" if rollout.score else f"{rollout.verdict.cause}: {rollout.verdict.diagnosis}"
    sections += [("ANSWER", orjson.dumps(rollout.answer.calls).decode()), ("VERDICT", verdict)]
    return "".join(f"=== {title} ===\n{text}\n\n" for title, text in sections)
