"""A job: one method on one team, model, dataset and seed."""

import asyncio
import logging
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from protocol.bfcl.dataset import Dataset
from protocol.errors import UsageError, require_one_of, unknown
from protocol.files import read_document, write_document
from protocol.hashing import digest
from protocol.identity import claim_folder, refuse_other_run, require_recordable, settings_of
from protocol.job.folder import JobFolder
from protocol.job.method import Method, Plan, Problem
from protocol.job.phases import Phases
from protocol.job.progress import Progress
from protocol.models.chat import SEARCH, Sampling
from protocol.models.client import ChatClient
from protocol.models.settings import Model
from protocol.models.store import ReplyStore
from protocol.team import Bundle, Team

PHASES = ("all", "optimize", "validate", "test")

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Job:
    method: Method
    team: Team
    model: Model
    out: Path
    dataset: Dataset = field(default_factory=Dataset)
    reflection: Model | None = None  # None: the task model reflects too.
    seed: int = 0
    budget: int = 600
    prompts: Bundle | None = None  # None: the team's own seed prompts.
    search_sampling: Sampling = SEARCH
    evaluation_cache: Path | None = None  # Where jobs share their baselines.
    reuse: bool = True  # False sends even stored requests again, to measure what reuse saves.
    origin: dict[str, Any] = field(default_factory=dict)  # How a command built the job, kept in job.json.

    def __post_init__(self) -> None:
        require_recordable(0, seed=self.seed, split_seed=self.dataset.split.seed)
        require_recordable(1, budget=self.budget)
        require_one_of((True, False), reuse=self.reuse)
        if set(self.seed_bundle) != set(self.team.graph.roles):
            raise UsageError(f"the prompts are for {list(self.seed_bundle)}, not {list(self.team.graph.roles)}")

    def run(self, phase: str = "all", *, progress: bool = False) -> dict[str, Any]:
        """Run or resume the job and return its result. Inside an event loop, await `run_async`."""
        return asyncio.run(self.run_async(phase, progress=progress))

    async def run_async(self, phase: str = "all", *, progress: bool = False) -> dict[str, Any]:
        self.check(phase)
        folder = self.folder
        with self._claim():
            if folder.result.exists():
                return read_document(folder.result)
            folder.failure.unlink(missing_ok=True)
            try:
                self.seed_bundle.save(folder.seed_prompts)
                await self._run_phases(phase, Progress(shown=progress))
            except Exception as error:
                with suppress(OSError):  # A full disk must not hide the error itself.
                    folder.record_failure(error)
                raise
            result = self.result()
            if result["status"] == "complete":
                write_document(folder.result, result)
            return result

    def register(self) -> None:
        """Write job.json ahead of the run, so that a study shows a job which never started as unfinished."""
        self.folder.failure.unlink(missing_ok=True)
        if not self.folder.manifest.exists():
            with self._claim():
                pass

    def check(self, phase: str = "all") -> None:
        """Raise what would stop the job at its start, without sending or writing anything."""
        if phase not in PHASES:
            raise unknown("phase", phase, PHASES)
        self.plan()
        refuse_other_run(self.folder.manifest, self.settings, self.folder.outputs)
        earlier = {
            "validate": ("optimize", self.folder.optimization),
            "test": ("validate", self.folder.selection),
        }
        if phase in earlier and not earlier[phase][1].exists():
            raise UsageError(f"{earlier[phase][1]} does not exist yet: run --phase {earlier[phase][0]} first")

    def plan(self) -> Plan:
        sizes = self.dataset.size("train"), self.dataset.size("validation")
        return self.method.plan(Problem(self.team.graph, self.budget, *sizes))

    def budget_warning(self) -> str | None:
        needed = self.plan().minimum_budget
        if self.budget >= needed:
            return None
        return (
            f"a budget of {self.budget} is too small for {self.method.name} to try one proposal on this team; "
            f"it needs {needed}. The search is skipped and only the seed prompts are scored."
        )

    @cached_property
    def folder(self) -> JobFolder:
        return JobFolder(Path(self.out))

    @cached_property
    def seed_bundle(self) -> Bundle:
        return self.prompts or self.team.seed_bundle()

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Everything that can change a result. A folder is resumed only under the same settings."""
        return {
            "method": settings_of(self.method),
            "team": settings_of(self.team),
            "prompts": self.seed_bundle.fingerprints,
            "dataset": self.dataset.identity,
            "model": self.model.identity,
            "reflection": self.reflection.identity if self.reflection else "the task model",
            "budget": self.budget,
            "search_sampling": asdict(self.search_sampling),
            "seed": self.seed,
        }

    @cached_property
    def _header(self) -> dict[str, Any]:
        cell = {
            "method": self.method.name,
            "dataset": self.dataset.label,
            "team": self.team.name,
            "model": self.model.label,
            "topology": self.team.topology,
            "framework": self.team.framework,
            "team_size": len(self.team.graph.agents),
            "communication": self.team.communication,
            "split": self.dataset.split.kind,
            "budget": self.budget,
        }
        cell_id = digest({**self.settings, "seed": None})[:16]
        return {"cell": cell, "cell_id": cell_id, "optimizer_seed": self.seed}

    def _claim(self) -> AbstractContextManager[None]:
        return claim_folder(self.folder.manifest, self.settings, self.folder.outputs, **self._header, **self.origin)

    async def _run_phases(self, phase: str, progress: Progress) -> None:
        folder = self.folder
        async with AsyncExitStack() as stack:
            store = stack.enter_context(ReplyStore(folder.replies))
            client = reflector = await stack.enter_async_context(ChatClient(self.model, store, reuse=self.reuse))
            if self.reflection:
                reflector = await stack.enter_async_context(ChatClient(self.reflection, store, reuse=self.reuse))
            elif self.plan().reflection_requests:
                log.info("REFLECTION_MODEL_BASE_URL is not set, so %s reflects too", self.model.label)
            phases = Phases(self, store, client, reflector, progress)
            if phase in ("all", "optimize") and not folder.optimization.exists():
                await phases.optimize()
            if phase in ("all", "validate") and not folder.selection.exists():
                await phases.validate()
            if phase in ("all", "test") and not folder.test.exists():
                await phases.test()

    def is_done(self, phase: str = "all") -> bool:
        last_file = {"optimize": self.folder.optimization, "validate": self.folder.selection}
        return last_file.get(phase, self.folder.result).exists()

    def result(self) -> dict[str, Any]:
        """The fields of result.json, as far as the finished phases give them."""
        result = {"status": "", **self._header}
        for section, path, status in (
            ("optimization", self.folder.optimization, "optimized"),
            ("selection", self.folder.selection, "validated"),
            ("test", self.folder.test, "complete"),
        ):
            if path.exists():
                bulky = ("incumbent", "notes", "deployed")
                result[section] = {key: value for key, value in read_document(path).items() if key not in bulky}
                result["status"] = status
        return result
