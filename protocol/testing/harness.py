"""A team or a method wired to a scripted server, without a job around it."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from protocol.bfcl.dataset import Dataset
from protocol.bfcl.rows import Row
from protocol.bfcl.splits import SplitRule
from protocol.concurrency import together
from protocol.job import Objective
from protocol.job.decisions import Decisions
from protocol.job.progress import Progress
from protocol.models.chat import GREEDY, SEARCH
from protocol.models.client import ChatClient
from protocol.models.store import ReplyStore
from protocol.models.usage import Usage
from protocol.rollout import Rollout, Runner, Trial
from protocol.team import Team
from protocol.testing.server import ScriptedServer


def small_dataset(train: int = 12, validation: int = 6, test: int = 5) -> Dataset:
    return Dataset(split=SplitRule(train=train, validation=validation, test=test))


async def run_rows(team: Team, server: ScriptedServer, rows: Iterable[Row], **trial: Any) -> list[Rollout]:
    """Greedy rollouts of the seed bundle, or of `bundle=`; `masked=` and `draw=` are passed on too."""
    trial = {"bundle": team.seed_bundle()} | trial
    async with ChatClient(server.model(), ReplyStore()) as client:
        runner = Runner(team, client, GREEDY, 0, Usage())
        return await together(runner.rollout(Trial(row=row, **trial)) for row in rows)


@asynccontextmanager
async def open_objective(
    team: Team,
    server: ScriptedServer,
    *,
    budget: int = 600,
    dataset: Dataset | None = None,
    seed: int = 0,
    store: ReplyStore | None = None,
) -> AsyncIterator[Objective]:
    """Reflection requests reach the same server, for the model "reflector"."""
    dataset, store = dataset or Dataset(), store or ReplyStore()
    async with (
        ChatClient(server.model(), store) as client,
        ChatClient(server.model(id="reflector"), store) as reflector,
    ):
        yield Objective(
            Runner(team, client, SEARCH, seed, Usage()),
            reflector,
            train=dataset.rows("train"),
            validation=dataset.rows("validation"),
            seed_bundle=team.seed_bundle(),
            budget=budget,
            progress=Progress(),
            decisions=Decisions(),
        )
