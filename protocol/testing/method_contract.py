"""What every method must do, as a pytest suite that a plug-in's author can run too.

    class TestContract(MethodContract):
        method = MyMethod()

Override `script` if the method sends requests that PlantedModel does not understand, usually as
`PlantedModel(other=my_replies)`. The rows are few (8 train, 4 validation), so choose knobs and `budget` that
let the method try a few proposals. TEAMTUNE_THOROUGH=1 tries many more budgets, on the full split.
"""

import asyncio
import os
import pickle
import random
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import pytest
from aiohttp import web

from protocol.bfcl.dataset import Dataset
from protocol.commands.build import load_team
from protocol.errors import Outage
from protocol.files import read_document, read_journal
from protocol.job import BudgetSpent, Job, Method
from protocol.models.proposals import CLOSE, OPEN
from protocol.models.store import ReplyStore
from protocol.team import Team
from protocol.testing.commands import clean_environment
from protocol.testing.harness import open_objective, small_dataset
from protocol.testing.models import PLANTED, PlantedModel
from protocol.testing.server import Received, Say, Script, Scripted, ScriptedServer

THOROUGH = os.environ.get("TEAMTUNE_THOROUGH") == "1"
_THOUGHT = "an unfinished thought"
_RUN_PICKLED_JOBS = "import pickle, sys\nfor job in pickle.load(sys.stdin.buffer): job.run('optimize')"


class MethodContract:
    method: ClassVar[Method]
    budget: ClassVar[int] = 48
    topologies: ClassVar[tuple[str, ...]] = ("single", "independent", "sequential", "centralized", "decentralized")
    dataset: ClassVar[Dataset] = small_dataset(train=8, validation=4)

    def script(self) -> Script:
        """A model whose reply depends on the request alone, and which PLANTED in a prompt improves."""
        return PlantedModel()

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "topology" in metafunc.fixturenames:
            metafunc.parametrize("topology", self.topologies)

    def job(self, team: Team, server: ScriptedServer, out: Path) -> Job:
        task, reflection = server.model(), server.model(id="reflector")
        return Job(
            method=self.method,
            team=team,
            model=task,
            reflection=reflection,
            dataset=self.dataset,
            budget=self.budget,
            out=out,
        )

    @pytest.fixture
    def server(self) -> Iterator[ScriptedServer]:
        with ScriptedServer(self.script()) as server:
            yield server

    def test_finds_a_planted_improvement_however_it_is_timed_hashed_or_broken_off(
        self, server: ScriptedServer, tmp_path: Path
    ) -> None:
        """One test, so that the unbroken runs, which all three checks compare with, are made once."""
        script, unbroken = self.script(), {}
        for topology in self.topologies:
            server.received.clear()
            unbroken[topology] = _optimize(self.job(_team(topology), server, tmp_path / "unbroken" / topology))
            assert any(PLANTED in prompt for prompt in unbroken[topology]["incumbent"].values()), topology
            assert unbroken[topology]["budget"]["charged"] <= self.budget

        async def late(request: Received) -> Any:
            await asyncio.sleep(random.random() * 0.004)
            return script(request)

        server.script = late
        jobs = [
            self.job(_fresh_team(topology), server, tmp_path / "shuffled" / topology) for topology in self.topologies
        ]
        hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
        environment = clean_environment({"PYTHONHASHSEED": hash_seed, "PYTHONPATH": os.pathsep.join(sys.path)})
        subprocess.run([sys.executable, "-c", _RUN_PICKLED_JOBS], input=pickle.dumps(jobs), env=environment, check=True)
        for topology, job in zip(self.topologies, jobs, strict=True):
            assert _outcome(job) == unbroken[topology], f"timing or PYTHONHASHSEED changed the result on {topology}"

        for topology in self.topologies:
            job = self.job(_team(topology), server, tmp_path / "resumed" / topology)
            requests = len(unbroken[topology]["requests"])
            server.script = _failing_after(requests // 2, script)
            with pytest.raises(Outage):
                job.run("optimize")
            server.script = script
            server.received.clear()
            assert _optimize(job) == unbroken[topology], f"resuming changed the result on {topology}"
            assert len(server.received) == requests - requests // 2, "a finished request was sent again"

    @pytest.mark.asyncio
    async def test_is_never_over_budget(self, topology: str, server: ScriptedServer) -> None:
        budgets = [1, 2, 3, 5, 9, 17, 56, 105, 106, 217, 599, 600] if THOROUGH else [1, 5, 17]
        store = ReplyStore()
        for budget in budgets if THOROUGH or topology != self.topologies[0] else [*budgets, 600]:
            dataset = Dataset() if THOROUGH else self.dataset
            team = _Counting(_team(topology))
            async with open_objective(team, server, budget=budget, dataset=dataset, store=store) as objective:  # type: ignore[arg-type]
                with suppress(BudgetSpent):
                    await self.method.optimize(objective)
            assert team.runs <= objective.budget.charged <= budget

    def test_stops_when_reflection_dies(self, topology: str, server: ScriptedServer, tmp_path: Path) -> None:
        script = self.script()
        server.script = lambda request: web.Response(status=503) if _reflects(request) else script(request)
        job = self.job(_team(topology), server, tmp_path)
        with pytest.raises(Outage):
            job.run()
        assert job.folder.failure.exists()
        assert not job.folder.optimization.exists()

    def test_never_runs_cut_off_reasoning(self, topology: str, server: ScriptedServer, tmp_path: Path) -> None:
        script = self.script()
        cut_off = (
            Say(f"{OPEN}{_THOUGHT}{CLOSE} or perhaps", finish_reason="length"),
            Say(f"<think>{OPEN}{_THOUGHT}{CLOSE}"),
            Say(None, reasoning=f"{OPEN}{_THOUGHT}{CLOSE}"),
        )

        def cutting(request: Received) -> Any:
            asks_for_a_prompt = _reflects(request) and OPEN in request.system + request.conversation
            return cut_off[len(request.conversation) % len(cut_off)] if asks_for_a_prompt else script(request)

        server.script = cutting
        outcome = _optimize(self.job(_team(topology), server, tmp_path))
        assert outcome["proposals"]["rejected"]
        assert not any(_THOUGHT in request.system for request in server.received)
        assert not any(_THOUGHT in prompt for prompt in outcome["incumbent"].values())


class _Counting:
    """A team that counts its runs, so the budget is checked against what really ran."""

    def __init__(self, team: Team) -> None:
        self._team, self.runs = team, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._team, name)

    async def run(self, *arguments: Any) -> Any:
        self.runs += 1
        return await self._team.run(*arguments)


@cache
def _pickled_team(topology: str) -> bytes:
    return pickle.dumps(load_team(f"topology={topology}"))


def _fresh_team(topology: str) -> Team:
    """A team that has compiled nothing yet, and so can be sent to another process."""
    team: Team = pickle.loads(_pickled_team(topology))
    return team


_team = cache(_fresh_team)


def _reflects(request: Received) -> bool:
    return bool(request.body["model"] == "reflector")


def _failing_after(replies: int, script: Script) -> Script:
    left = iter(range(replies))

    def failing(request: Received) -> Scripted | Any:
        return web.Response(status=503) if next(left, None) is None else script(request)

    return failing


def _optimize(job: Job) -> dict[str, Any]:
    job.run("optimize")
    return _outcome(job)


def _outcome(job: Job) -> dict[str, Any]:
    """All that the search left behind, but for how long it took."""
    return read_document(job.folder.optimization) | {
        "elapsed_seconds": None,
        "curve": read_document(job.folder.curve),
        "requests": {record["key"] for record in read_journal(job.folder.replies)},
    }
