"""The three phases of a job: optimize, validate, test."""

import asyncio
import logging
import time
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from protocol.bfcl.dataset import Part
from protocol.concurrency import together
from protocol.files import journal_line, read_document, write_atomically, write_document
from protocol.hashing import digest
from protocol.job.baselines import shared_baseline
from protocol.job.budget import BudgetSpent
from protocol.job.decisions import Decisions
from protocol.job.objective import Objective
from protocol.job.progress import Progress
from protocol.job.results import paired_scores, select, transcript_records
from protocol.models.chat import GREEDY
from protocol.models.client import ChatClient
from protocol.models.store import ReplyStore
from protocol.models.usage import Usage
from protocol.rollout import Rollout, Runner, Trial
from protocol.team import Bundle

if TYPE_CHECKING:
    from protocol.job.job import Job

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Phases:
    """Each phase reads its predecessor's document from disk, so it runs the same in a later process."""

    job: "Job"
    store: ReplyStore
    client: ChatClient
    reflector: ChatClient
    progress: Progress

    async def optimize(self) -> None:
        job, usage, started = self.job, Usage(), time.monotonic()
        decisions = Decisions(job.folder.decisions)
        objective = Objective(
            Runner(job.team, self.client, job.search_sampling, job.seed, usage),
            self.reflector,
            train=job.dataset.rows("train"),
            validation=job.dataset.rows("validation"),
            seed_bundle=job.seed_bundle,
            budget=job.budget,
            progress=self.progress,
            decisions=decisions,
        )
        with closing(decisions):
            stop_reason = await self._search(objective)
        rejected = {reason: n for reason, n in sorted(objective.proposals.items()) if reason != "usable"}
        usable = objective.proposals["usable"]
        write_document(job.folder.curve, {"points": objective.curve})
        write_document(
            job.folder.optimization,
            {
                "stop_reason": stop_reason,
                "budget": {"maximum": job.budget, "charged": objective.budget.charged},
                "usage": usage.as_dict(),
                "proposals": {
                    "usable": usable,
                    "rejected": rejected,
                    "all_rejected": bool(rejected and not usable),
                },
                "elapsed_seconds": round(time.monotonic() - started, 3),
                "incumbent": dict(objective.incumbent),
                "notes": objective.notes,
            },
        )

    async def validate(self) -> None:
        job = self.job
        incumbent = Bundle(read_document(job.folder.optimization)["incumbent"])
        baseline, rival, usage = await self._compare("validation", incumbent)
        selection = select(baseline, rival)
        deployed = job.seed_bundle if selection["fallback_reason"] else incumbent
        deployed.save(job.folder.prompts)
        write_document(job.folder.selection, {**selection, "usage": usage, "deployed": dict(deployed)})

    async def test(self) -> None:
        job = self.job
        bundle = Bundle(read_document(job.folder.selection)["deployed"])
        baseline, deployed, usage = await self._compare("test", bundle)
        by_bundle = {"baseline": baseline} | ({} if bundle == job.seed_bundle else {"deployed": deployed})
        write_atomically(job.folder.transcripts, b"".join(map(journal_line, transcript_records(by_bundle))))
        write_document(job.folder.test, {**paired_scores(baseline, deployed), "usage": usage})

    async def _search(self, objective: Objective) -> str:
        job, plan = self.job, self.job.plan()
        if job.budget < plan.minimum_budget:
            log.warning("%s", job.budget_warning())
            return "budget_too_small"
        # A dead reflection endpoint must be found before the task model is paid.
        clients = [self.client, *([self.reflector] if plan.rollouts or plan.reflection_requests else [])]
        await together([asyncio.to_thread(self._prepare), *(client.connect() for client in clients)])
        try:
            with self.progress.phase("optimize", job.budget if plan.rollouts else 0):
                return await job.method.optimize(objective)
        except BudgetSpent:
            return "rollout_budget_spent"
        finally:
            for client in clients:
                client.raise_if_failed()

    def _prepare(self) -> None:
        self.job.team.prepare()
        self.job.method.prepare()

    async def _compare(self, part: Part, rival: Bundle) -> tuple[list[Rollout], list[Rollout], dict[str, Any]]:
        """The seed bundle and a rival, greedily. A rival that is the seed gets the seed's own rollouts."""
        job, usage = self.job, Usage()
        runner = Runner(job.team, self.client, GREEDY, job.seed, usage)
        rows, bundles = job.dataset.rows(part), list(dict.fromkeys([job.seed_bundle, rival]))
        seed = None if job.model.deterministic else job.seed  # Greedy replies of such a model ignore it.
        key = digest([seed, part, [job.settings[name] for name in ("team", "prompts", "model", "dataset")]])
        async with shared_baseline(job.evaluation_cache and job.evaluation_cache / key[:24], self.store):
            with self.progress.phase("validate" if part == "validation" else part, len(rows) * len(bundles)):
                rollouts = await together(
                    self.progress.counting(runner.rollout(Trial(bundle, row))) for bundle in bundles for row in rows
                )
        return rollouts[: len(rows)], rollouts[-len(rows) :], usage.as_dict()["task"]
