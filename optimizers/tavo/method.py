"""TAVO's knobs and its outer loop: analyse train trajectories, edit the prompts, and validate."""

import logging
from dataclasses import dataclass
from random import Random
from typing import Any

from optimizers.shared.evidence import FEEDBACK_KINDS
from optimizers.tavo.credit import Analyst
from optimizers.tavo.editing import Editor
from optimizers.tavo.findings import EDITS
from protocol.errors import require_at_least, require_between, require_one_of
from protocol.job import Bundle, Method, Objective, Plan, Problem, Rollout, mean_score, together

log = logging.getLogger(__name__)

_FEWEST_VALIDATION_ROWS = 3
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Tavo(Method):
    name = "tavo"

    mode: str = "overlay"
    segment_credit: bool = True
    train_batch: int = 6
    resample_train: bool = False
    validation_batch: int | None = None
    rounds: int = 5
    attempts: int = 2
    patience: int = 2
    gain_over_seed: float = 0.01
    gain_over_best: float = 0.0
    feedback: str = "checker"
    show_overlay: bool = True
    temperature: float = 0.5
    judge_temperature: float = 0.3

    def __post_init__(self) -> None:
        require_one_of(("overlay", "hybrid", "paper"), mode=self.mode)
        require_one_of(FEEDBACK_KINDS, feedback=self.feedback)
        require_one_of((True, False), segment_credit=self.segment_credit, resample_train=self.resample_train)
        require_one_of((True, False), show_overlay=self.show_overlay)
        require_at_least(1, train_batch=self.train_batch, rounds=self.rounds)
        require_at_least(1, attempts=self.attempts, patience=self.patience)
        if self.validation_batch is not None:
            require_at_least(1, validation_batch=self.validation_batch)
        require_between(0, 1, gain_over_seed=self.gain_over_seed, gain_over_best=self.gain_over_best)
        require_between(0, 2, temperature=self.temperature, judge_temperature=self.judge_temperature)

    async def optimize(self, objective: Objective) -> str:
        train, validation = self._batches(objective.budget.remaining, len(objective.train), len(objective.validation))
        if objective.budget.remaining < train + 2 * validation:
            return "budget_before_outer_round"
        return await _Search(self, objective, train, validation).run()

    def plan(self, problem: Problem) -> Plan:
        train, validation = self._batches(problem.budget, problem.train_rows, problem.validation_rows)
        _, fewest = self._batches(0, problem.train_rows, problem.validation_rows)
        attempts = max(0, min(self.rounds * self.attempts, (problem.budget - validation) // (train + validation)))
        roles, turns = len(problem.graph.roles), len(problem.graph.agents)
        per_attempt = {
            "overlay": train * roles + len(EDITS) + 1,
            "hybrid": train * roles + len(EDITS) + 1 + roles,
            "paper": train * turns + 2 * roles,
        }
        return Plan(
            f"up to {attempts} attempts in {self.rounds} rounds, each analysing {train} train rows and scoring one "
            f"candidate on {validation} validation rows",
            rollouts=validation + attempts * (train + validation) if attempts else 0,
            minimum_budget=train + 2 * fewest,
            reflection_requests=attempts * per_attempt[self.mode],
            judge_requests=attempts * train * turns if self.segment_credit else 0,
        )

    def _batches(self, budget: int, train_rows: int, validation_rows: int) -> tuple[int, int]:
        """Unless it is set, the validation batch is the largest that pays for the seed and an attempt a round."""
        train = min(self.train_batch, train_rows)
        affordable = max(_FEWEST_VALIDATION_ROWS, (budget - self.rounds * train) // (self.rounds + 1))
        return train, min(self.validation_batch or affordable, validation_rows)


class _Search:
    def __init__(self, knobs: Tavo, objective: Objective, train: int, validation: int) -> None:
        self.knobs, self.objective, self.analyst = knobs, objective, Analyst(knobs, objective)
        self.random = Random(233 + objective.seed)
        self.train = self.random.sample(objective.train, train)
        self.validation = self.random.sample(objective.validation, validation)
        self.current = self.incumbent = objective.seed_bundle
        self.scores: dict[Bundle, float] = {}
        self.trajectories: dict[Bundle, list[Rollout]] = {}  # On the present train batch.
        self.attempts: list[dict[str, Any]] = []

    async def run(self) -> str:
        self.objective.notes.update(attempts=self.attempts, analyses=self.analyst.counts)
        await together([self._validate(self.current), self._run_train()])
        self.objective.nominate(self.incumbent, self.scores[self.incumbent])
        if not self._adopts(1.0):
            return "nothing_to_fix"
        stop_reason = await self._rounds()
        asked, unreadable = self.analyst.counts["asked"], self.analyst.counts["unreadable"]
        if 2 * unreadable > asked:
            log.warning("%d of tavo's %d analyses held no usable JSON and were left out", unreadable, asked)
        return stop_reason

    async def _rounds(self) -> str:
        failed_rounds = 0
        for number in range(1, self.knobs.rounds + 1):
            if not self._affords_attempt():
                return "budget_before_outer_round"
            outcome = await self._round(number)
            failed_rounds = 0 if outcome == "adopted" else failed_rounds + 1
            if failed_rounds >= self.knobs.patience:
                return "native_patience"
        return outcome if outcome == "budget_before_retry" else "max_outer_rounds"

    async def _round(self, number: int) -> str:
        for _ in range(self.knobs.attempts):
            if not self._affords_attempt():
                return "budget_before_retry"
            self.attempts.append({"round": number, **await self._attempt()})
            self.objective.nominate(self.incumbent, self.scores[self.incumbent])
            if self.attempts[-1]["outcome"] == "adopted":
                return "adopted"
        return "failed"

    async def _attempt(self) -> dict[str, Any]:
        if self.knobs.resample_train and self.attempts:
            self.train, self.trajectories = self.random.sample(self.objective.train, len(self.train)), {}
        await self._run_train()
        rollouts = self.trajectories[self.current]
        credits = await self.analyst.credits(self.current, rollouts)
        editor = Editor(self.knobs, self.objective, credits, len(self.attempts))
        if (candidate := await editor.candidate(self.current, rollouts)) is None:
            return {"outcome": "no_proposal"}
        # Even if it is not adopted: the next attempt learns from its trajectories.
        self.current = candidate
        if candidate in self.scores:
            return {"outcome": "repeated", "score": self.scores[candidate]}
        await self._validate(candidate)
        if adopted := self._adopts(self.scores[candidate]):
            self.incumbent = candidate
        return {"outcome": "adopted" if adopted else "not_better", "score": self.scores[candidate]}

    def _affords_attempt(self) -> bool:
        # The first attempt's train batch ran beside the seed's validation.
        return self.objective.budget.remaining >= len(self.validation) + (len(self.train) if self.attempts else 0)

    def _adopts(self, score: float) -> bool:
        over_seed = self.scores[self.objective.seed_bundle] + self.knobs.gain_over_seed
        over_best = self.scores[self.incumbent] + self.knobs.gain_over_best
        return score >= max(over_seed, over_best) - _TOLERANCE

    async def _run_train(self) -> None:
        if self.current not in self.trajectories:
            self.trajectories[self.current] = await self.objective.run(self.current, self.train)

    async def _validate(self, bundle: Bundle) -> None:
        self.scores[bundle] = mean_score(await self.objective.run(bundle, self.validation))
