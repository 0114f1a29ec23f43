"""One run of `gepa.optimize` against an Objective.

The library chooses parents, minibatches, roles and merges, and admits candidates. Its hooks only cross the bridge, so
whatever can fail runs on the event loop, where the library cannot swallow it.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import gepa

from optimizers.shared.bridge import Bridge
from optimizers.shared.gepa_method import GepaMethod
from protocol.bfcl.rows import Row
from protocol.job import BudgetSpent, Bundle, Objective, Rollout, together

log = logging.getLogger(__name__)

# The library's merge walks a set of a candidate's keys. Names would make that order vary with PYTHONHASHSEED, so
# each role goes by its position.
Candidate = Mapping[int, str]

# The library weights ancestors by their mean and raises if all are 0. This value keeps every sum exact and in order.
_WRONG = 2.0**-30


class GepaSearch:
    def __init__(self, method: GepaMethod, objective: Objective) -> None:
        self.method, self.objective = method, objective
        self.roles = sorted(objective.graph.roles) if method.role_order == "alphabetical" else objective.graph.roles
        self.minibatch = min(method.minibatch, len(objective.train))
        self.cap = method.cap(objective.budget.maximum)
        self.out_of_budget = method.out_of_budget if self.cap == objective.budget.maximum else "metric_call_cap"
        self.validation_ids = {row.id for row in objective.validation}
        self.validated: dict[tuple[Bundle, str], Rollout] = {}
        self.pool: list[dict[str, Any]] = []
        self.best = 0
        self.counts = Counter(iterations=0, mutations_tried=0, merges_tried=0, merges_admitted=0)
        self.batches = self.rejections_in_a_row = 0
        self.stop_reason = ""

    async def run(self) -> str:
        if self.method.stop_early and self.cap < self.admission_cost + len(self.validation_ids):
            return self.out_of_budget
        bridge = Bridge()
        try:
            await bridge.run(partial(self._optimize, bridge))
        except BudgetSpent:
            return self.out_of_budget
        finally:
            self.objective.notes |= {**self.counts, "best_candidate": self.best, "candidates": self.pool}
        return self.stop_reason

    def _optimize(self, bridge: Bridge) -> None:
        method, objective = self.method, self.objective
        hooks: dict[str, Any] = {
            "seed_candidate": {position: objective.seed_bundle[role] for position, role in enumerate(self.roles)},
            "adapter": SimpleNamespace(
                evaluate=bridge.hook(self._evaluate),
                make_reflective_dataset=_reflective_dataset,
                propose_new_texts=bridge.hook(self._propose),
            ),
            "stop_callbacks": [bridge.hook(self._should_stop)],
            "logger": SimpleNamespace(log=log.debug),
            "candidate_selection_strategy": method.parent_selection,
        }
        gepa.optimize(
            **hooks,
            trainset=list(objective.train),
            valset=list(objective.validation),
            module_selector=method.role_selection,
            reflection_minibatch_size=self.minibatch,
            skip_perfect_score=method.skip_perfect,
            use_merge=method.max_merges > 0,
            max_merge_invocations=method.max_merges,
            seed=objective.seed,
            raise_on_exception=True,
            cache_evaluation=False,  # Its cache would take train scores for validation scores.
            run_dir=None,  # Its checkpoints do not resume to the same run; replaying does.
            track_best_outputs=False,
        )

    async def _evaluate(self, rows: Sequence[Row], candidate: Candidate, capture_traces: bool = False) -> Any:
        bundle = self._bundle(candidate)
        if rows[0].id in self.validation_ids:
            rollouts, traces = await self._validate(bundle, rows), None
        else:
            rollouts = traces = await self._charge(bundle, rows)
        scores = [float(rollout.score or _WRONG) for rollout in rollouts]
        return gepa.EvaluationBatch(outputs=[None] * len(rows), scores=scores, trajectories=traces)

    async def _validate(self, bundle: Bundle, rows: Sequence[Row]) -> list[Rollout]:
        """A bundle pays for a row once, so a merge's probe counts toward its validation."""
        unseen = {row.id: row for row in rows if (bundle, row.id) not in self.validated}
        for rollout in await self._charge(bundle, list(unseen.values())):
            self.validated[bundle, rollout.row.id] = rollout
        return [self.validated[bundle, row.id] for row in rows]

    async def _charge(self, bundle: Bundle, rows: Sequence[Row]) -> list[Rollout]:
        if len(rows) > self.remaining:
            raise BudgetSpent(f"{len(rows)} rollouts were asked for and {self.remaining} are left")
        self.batches += 1
        return await self.objective.run(bundle, rows, draw=0 if self.method.paired else self.batches)

    async def _propose(
        self, parent: Candidate, records: Mapping[int, Sequence[Mapping[str, Rollout]]], positions: Sequence[int]
    ) -> Candidate:
        """The changed prompts. If there are none, the library runs no child."""
        prompts = await together(
            self._rewrite(self.roles[position], parent[position], [record["rollout"] for record in records[position]])
            for position in positions
        )
        changed = {position: prompt for position, prompt in zip(positions, prompts, strict=True) if prompt}
        if changed:
            self.counts["mutations_tried"] += 1
            self.rejections_in_a_row = 0
        return changed

    async def _rewrite(self, role: str, prompt: str, rollouts: Sequence[Rollout]) -> str | None:
        objective = self.objective
        if not (brief := self.method.brief(objective.graph, role, prompt, rollouts)):
            return None
        draw = (self.counts["iterations"], role)
        proposal = await objective.propose(brief, temperature=self.method.temperature, draw=draw)
        rewritten = proposal and Bundle({role: proposal})[role]
        if rewritten == prompt:
            objective.reject_proposal("unchanged")
        elif rewritten:
            return rewritten
        self.rejections_in_a_row += 1
        return None

    async def _should_stop(self, state: Any) -> bool:
        """The library asks after the seed's validation and after every iteration."""
        self._record(state)
        self.stop_reason = self._reason_to_stop()
        return bool(self.stop_reason)

    def _record(self, state: Any) -> None:
        self.counts["iterations"] = state.i + 1
        self.counts["merges_tried"] += any(step.get("merged") for step in state.full_program_trace[-1:])
        for index in range(len(self.pool), len(state.program_candidates)):
            bundle = self._bundle(state.program_candidates[index])
            parents = [parent for parent in state.parent_program_for_candidate[index] if parent is not None]
            score = sum(self.validated[bundle, row].score for row in self.validation_ids) / len(self.validation_ids)
            self.pool.append({"parents": parents, "validation_score": score, "prompts": dict(bundle)})
            self.counts["merges_admitted"] += len(parents) > 1
            if score > self.pool[self.best]["validation_score"]:
                self.best = index
        self.objective.nominate(Bundle(self.pool[self.best]["prompts"]), self.pool[self.best]["validation_score"])

    def _reason_to_stop(self) -> str:
        method = self.method
        if method.patience and len(self.pool) - 1 - self.best >= method.patience:
            return "full_eval_plateau"
        if self.rejections_in_a_row >= method.max_rejections:
            return "proposals_rejected"
        if method.stop_early and self.pool[self.best]["validation_score"] == 1:
            return "perfect_validation"
        if self.remaining < (self.admission_cost if method.stop_early else 1):
            return self.out_of_budget
        return ""

    @property
    def admission_cost(self) -> int:
        """The parent and the child on a minibatch, then the child on validation."""
        return 2 * self.minibatch + len(self.validation_ids)

    @property
    def remaining(self) -> int:
        return self.cap - self.objective.budget.charged

    def _bundle(self, candidate: Candidate) -> Bundle:
        return Bundle({role: candidate[self.roles.index(role)] for role in self.objective.graph.roles})


def _reflective_dataset(parent: Candidate, batch: Any, positions: Sequence[int]) -> dict[int, list[dict[str, Rollout]]]:
    return {position: [{"rollout": rollout} for rollout in batch.trajectories] for position in positions}
