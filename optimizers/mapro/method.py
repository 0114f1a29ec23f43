"""MAPRO's knobs and its loop: judge the pools, infer the best joint choice, score it, and refine."""

import logging
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from optimizers.mapro.inference import elimination_order, most_probable
from optimizers.mapro.judging import Judge, hand_offs
from optimizers.mapro.refinement import Refiner
from optimizers.shared.evidence import FEEDBACK_KINDS
from protocol.errors import UsageError, require_at_least, require_between, require_one_of
from protocol.job import Bundle, Method, Objective, Plan, Problem, Rollout, mean_score, together

log = logging.getLogger(__name__)

_LARGEST_TABLE = 20_000_000  # Joint choices in one step of inference, at 8 bytes each.
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Mapro(Method):
    name = "mapro"

    candidates: int = 5
    rounds: int = 8
    patience: int = 3
    min_gain: float = 0.0
    gain_over: str = "best"
    evaluation_rows: int | None = None
    scoring_rows: int = 3
    feedback_rows: int = 3
    feedback: str = "checker"
    judge_replies: bool = False
    demonstrations: int = 3
    demonstrations_kept: int = 6
    good_rating: float = 0.75
    poor_rating: float = 0.4
    temperature: float = 0.7
    blame_temperature: float = 0.2
    judge_temperature: float = 0.2
    probe_tokens: int = 768
    judge_tokens: int = 8

    def __post_init__(self) -> None:
        require_at_least(2, candidates=self.candidates)
        require_at_least(1, rounds=self.rounds, patience=self.patience)
        require_at_least(1, scoring_rows=self.scoring_rows, feedback_rows=self.feedback_rows)
        require_at_least(1, probe_tokens=self.probe_tokens, judge_tokens=self.judge_tokens)
        require_at_least(0, demonstrations=self.demonstrations, demonstrations_kept=self.demonstrations_kept)
        if self.evaluation_rows is not None:
            require_at_least(1, evaluation_rows=self.evaluation_rows)
        require_between(0, 1, min_gain=self.min_gain, good_rating=self.good_rating, poor_rating=self.poor_rating)
        require_between(0, 2, temperature=self.temperature, blame_temperature=self.blame_temperature)
        require_between(0, 2, judge_temperature=self.judge_temperature)
        require_one_of(("best", "previous"), gain_over=self.gain_over)
        require_one_of(FEEDBACK_KINDS, feedback=self.feedback)
        require_one_of((True, False), judge_replies=self.judge_replies)

    async def optimize(self, objective: Objective) -> str:
        if objective.budget.remaining < 2 * len(objective.train[: self.evaluation_rows]):
            return "budget"
        return await _Search(self, objective).run()

    def plan(self, problem: Problem) -> Plan:
        graph, rows = problem.graph, min(self.evaluation_rows or problem.train_rows, problem.train_rows)
        edges = hand_offs(graph, replies=self.judge_replies)
        width = 1 + max(len(neighbours) for _, neighbours in elimination_order(graph.roles, edges))
        if self.candidates**width > _LARGEST_TABLE:
            raise UsageError(
                f"exact inference on this team weighs {self.candidates}^{width} choices at once, and the limit is "
                f"{_LARGEST_TABLE:,}; lower method.candidates"
            )
        bundles = max(0, min(self.rounds, problem.budget // rows - 1))
        pairs = sum(self.candidates ** len(set(edge)) for edge in edges)
        per_round = min(self.scoring_rows, rows) * (2 * self.candidates * len(graph.roles) + pairs)
        critics = len({reader for speaker, reader in graph.role_edges if speaker != reader})
        blame = max(0, bundles - 1) * min(self.feedback_rows, rows) * critics
        return Plan(
            f"the seed and up to {bundles} new bundles, each scored on {rows} train rows and chosen from "
            f"{self.candidates} prompts a role; a round that keeps the best bundle is not charged",
            rollouts=(bundles + 1) * rows if bundles else 0,
            minimum_budget=2 * rows,
            reflection_requests=bundles * (self.candidates - 1) * len(graph.roles) + blame,
            judge_requests=bundles * per_round,
        )

    def prepare(self) -> None:
        import_module("numpy")


class _Search:
    def __init__(self, knobs: Mapro, objective: Objective) -> None:
        self.knobs, self.objective = knobs, objective
        self.judge, self.refiner = Judge(knobs, objective), Refiner(knobs, objective)
        self.rows = objective.train[: knobs.evaluation_rows]
        self.rollouts: dict[Bundle, list[Rollout]] = {}
        self.best = self.latest = objective.seed_bundle
        self.stalled = 0
        self.rounds: list[dict[str, Any]] = []

    async def run(self) -> str:
        self.objective.notes.update(rounds=self.rounds, judgments=self.judge.counts)
        opening: list[Any] = await together([self.refiner.reworded(self.best), self._evaluate(self.best)])
        pools = opening[0]
        self.objective.nominate(self.best, self._score(self.best))
        while not (stop_reason := self._stop_reason()):
            if self.rounds:
                pools = await self.refiner.mutated(self.best, self.rollouts[self.best], len(self.rounds))
            factors = await self.judge.factors(pools, self.rollouts[self.best][: self.knobs.scoring_rows])
            choice = most_probable({role: len(pool) for role, pool in pools.items()}, factors)
            chosen = Bundle({role: pools[role][index] for role, index in choice.items()})
            await self._evaluate(chosen)
            self.judge.learn(choice, self._score(chosen))
            self.rounds.append({"choice": choice, "score": self._score(chosen)})
            self._advance(chosen)
        self._warn_of_unreadable_ratings()
        return stop_reason

    def _stop_reason(self) -> str | None:
        if self._score(self.best) == 1:
            return "nothing_to_fix"
        if self.stalled >= self.knobs.patience:
            return "patience"
        if len(self.rounds) >= self.knobs.rounds:
            return "max_iters"
        return "budget" if self.objective.budget.remaining < len(self.rows) else None

    async def _evaluate(self, bundle: Bundle) -> None:
        if bundle not in self.rollouts:
            self.rollouts[bundle] = await self.objective.run(bundle, self.rows)

    def _score(self, bundle: Bundle) -> float:
        return mean_score(self.rollouts[bundle])

    def _advance(self, chosen: Bundle) -> None:
        gain = self._score(chosen) - self._score(self.best if self.knobs.gain_over == "best" else self.latest)
        self.stalled = 0 if gain > self.knobs.min_gain + _TOLERANCE else self.stalled + 1
        self.best, self.latest = max(self.best, chosen, key=self._score), chosen
        self.objective.nominate(self.best, self._score(self.best))

    def _warn_of_unreadable_ratings(self) -> None:
        asked, unreadable = self.judge.counts["asked"], self.judge.counts["unreadable"]
        if 2 * unreadable > asked:
            log.warning(
                "%d of mapro's %d ratings held no number and counted as 0.5; raise method.judge_tokens if the task "
                "model reasons before it answers",
                unreadable,
                asked,
            )
