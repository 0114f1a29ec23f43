"""Scores a team on given rows into a results folder. The runners and the panels both use it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from protocol.bfcl.controls import play_control
from protocol.bfcl.rows import Row
from protocol.concurrency import together
from protocol.errors import UsageError
from protocol.files import read_journal
from protocol.identity import claim_folder, require_recordable, settings_of
from protocol.job.progress import Progress
from protocol.models.chat import GREEDY
from protocol.models.client import ChatClient
from protocol.models.settings import Model
from protocol.models.store import ReplyStore
from protocol.models.usage import Usage
from protocol.rollout import Rollout, Runner, Trial
from protocol.scoresheet import MANIFEST, PREDICTIONS, RESULTS, SUMMARY, Scoresheet, Tally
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
    data_source: str = "package"
    predictions: Path | None = None  # None: predictions.jsonl in `out`.

    def __post_init__(self) -> None:
        require_recordable(0, seed=self.seed)
        if not self.rows:
            raise UsageError(f"no row of {self.name} is selected")

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "rows": self.name,
            "team": settings_of(self.team),
            "prompts": self.bundle.fingerprints,
            "model": self.model.identity,
            "seed": self.seed,
            **({} if self.data_source == "package" else {"data_source": self.data_source}),
        }

    async def run(self, *, progress: bool = False) -> list[dict[str, Any]]:
        """Write results.jsonl, the predictions and traces/, and return the records in row order."""
        with self.open() as sheet:
            await _score([self], [sheet], self.out, Progress(shown=progress))
            return list(read_journal(self.out / RESULTS))

    @contextmanager
    def open(self) -> Iterator[Scoresheet]:
        labels = {"model": self.model.id, "team": self.team.name, "prompts": self.bundle.digest[:16]}
        with claim_folder(self.out / MANIFEST, self.settings, [] if self.predictions else [PREDICTIONS]):
            yield Scoresheet(self.out, self.rows, labels, self.predictions)


async def evaluate_together(evaluations: Sequence[Evaluation], out: Path, *, progress: bool = False) -> list[Tally]:
    """Evaluations of one team and model in folders under `out`, with one client and one store of replies.

    The embedded model thus loads once, and no server idles while the last rows of a panel finish.
    """
    varying = {"rows", *(["prompts"] if len({evaluation.bundle for evaluation in evaluations}) > 1 else [])}
    shared = {key: value for key, value in evaluations[0].settings.items() if key not in varying}
    with claim_folder(out / MANIFEST, shared, [SUMMARY]), ExitStack() as folders:
        sheets = [folders.enter_context(evaluation.open()) for evaluation in evaluations]
        await _score(evaluations, sheets, out, Progress(shown=progress))
    return [sheet.tally for sheet in sheets]


async def evaluate_control(control: str, panels: dict[str, list[Row]], out: Path) -> list[Tally]:
    """One of the controls in place of a team, into the same files."""
    settings, labels = {"control": control}, {"model": f"control:{control}", "team": None, "prompts": None}
    with claim_folder(out / MANIFEST, settings, [SUMMARY]), ExitStack() as folders:
        for name in panels:
            folders.enter_context(claim_folder(out / name / MANIFEST, {"rows": name, **settings}, [PREDICTIONS]))
        sheets = [Scoresheet(out / name, rows, labels) for name, rows in panels.items()]
        for sheet in sheets:
            for row in sheet.rows:
                sheet.enter(Rollout(row, *await play_control(control, row), transcript=()))
    return [sheet.tally for sheet in sheets]


async def _score(evaluations: Sequence[Evaluation], sheets: Sequence[Scoresheet], out: Path, bar: Progress) -> None:
    first = evaluations[0]
    team, model, total = first.team, first.model, sum(len(sheet.rows) for sheet in sheets)
    with ReplyStore(out / "replies.jsonl") as store:
        async with ChatClient(model, store) as client:
            await together([asyncio.to_thread(team.prepare), client.connect()])
            runner = Runner(team, client, GREEDY, first.seed, Usage())

            async def score(bundle: Bundle, row: Row, sheet: Scoresheet) -> None:
                # The copy takes the task's cached texts with it when the row is done.
                sheet.enter(await bar.counting(runner.rollout(Trial(bundle, row.with_task()))))

            work = (
                partial(score, evaluation.bundle, row, sheet)
                for evaluation, sheet in zip(evaluations, sheets, strict=True)
                for row in sheet.rows
            )
            # A row in flight always has a request out, so this many rows keep every endpoint full.
            in_flight = min(total, model.concurrency * max(len(model.endpoints), 1))
            with bar.phase(first.name if len(evaluations) == 1 else "panels", total):
                await together(_work_through(work) for _ in range(in_flight))


async def _work_through(work: Iterator[Callable[[], Awaitable[None]]]) -> None:
    """One of several workers that share `work`. If one fails, the others start nothing new."""
    try:
        for step in work:
            await step()
    finally:
        for _ in work:
            pass
