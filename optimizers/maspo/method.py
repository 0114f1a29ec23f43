"""MASPO's knobs, and what a budget buys."""

import logging
import math
from dataclasses import dataclass
from itertools import product

from optimizers.maspo.search import Search
from optimizers.maspo.wiring import successors, turn_order
from optimizers.shared.evidence import FEEDBACK_KINDS
from protocol.errors import UsageError, require_at_least, require_between, require_one_of
from protocol.job import Method, Objective, Plan, Problem

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Maspo(Method):
    name = "maspo"

    beam_width: int = 2
    offspring: int = 2
    distinct_beam: bool = True
    minibatch: int = 10
    min_rows: int = 5
    steps_per_turn: int = 3
    max_depth: int = 9
    patience: int = 2
    local_weight: float = 0.4
    lookahead_weight: float = 0.4
    global_weight: float = 0.2
    fallback_local_weight: float = 0.7
    global_reward: str = "checker"
    veto_total_loss: bool = True
    alternate_sides: bool = True
    unreadable: str = "tie"
    misaligned_kept: int = 3
    misaligned_injected: int = 5
    feedback: str = "checker"
    temperature: float = 0.7
    judge_temperature: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(1, beam_width=self.beam_width, offspring=self.offspring, patience=self.patience)
        require_at_least(1, minibatch=self.minibatch, min_rows=self.min_rows)
        require_at_least(1, steps_per_turn=self.steps_per_turn, max_depth=self.max_depth)
        require_at_least(0, misaligned_kept=self.misaligned_kept, misaligned_injected=self.misaligned_injected)
        require_between(0, 1, local_weight=self.local_weight, lookahead_weight=self.lookahead_weight)
        require_between(0, 1, global_weight=self.global_weight, fallback_local_weight=self.fallback_local_weight)
        require_between(0, 2, temperature=self.temperature, judge_temperature=self.judge_temperature)
        require_one_of(("checker", "judge"), global_reward=self.global_reward)
        require_one_of(("tie", "loss"), unreadable=self.unreadable)
        require_one_of((*FEEDBACK_KINDS, "none"), feedback=self.feedback)
        require_one_of((True, False), distinct_beam=self.distinct_beam, veto_total_loss=self.veto_total_loss)
        require_one_of((True, False), alternate_sides=self.alternate_sides)
        if not math.isclose(total := self.local_weight + self.lookahead_weight + self.global_weight, 1):
            raise UsageError(f"local_weight, lookahead_weight and global_weight must add up to 1, not {total:g}")

    async def optimize(self, objective: Objective) -> str:
        search = Search(self, objective)
        stop_reason = await search.run()
        asked, unreadable = search.judge.counts["asked"], search.judge.counts["unreadable"]
        if 2 * unreadable > asked:
            log.warning("%d of maspo's %d judgments were not A or B; try another reflection model", unreadable, asked)
        return stop_reason

    def plan(self, problem: Problem) -> Plan:
        """Counted as if every proposal ran and every beam were full."""
        graph, (most, fewest) = problem.graph, self.batch_sizes(problem.train_rows)
        left, proposals, judgments, steps = problem.budget, 0, 0, dict.fromkeys(turn_order(graph), 0)
        for start, role in product(range(0, self.max_depth, self.steps_per_turn), steps):
            judged = (not graph.answers(role)) + (self.global_reward == "judge")
            if start and self.beam_width > 1 and (rows := min(most, left // self.beam_width)) >= fewest:
                left -= rows * self.beam_width
                judgments += rows * (self.beam_width - 1) * judged
            for depth in range(start, min(start + self.steps_per_turn, self.max_depth)):
                for _ in range(min(self.beam_width, self.offspring**depth)):
                    if (rows := min(most, left // (1 + self.offspring))) >= fewest:
                        left -= rows * (1 + self.offspring)
                        proposals += self.offspring
                        judgments += rows * self.offspring * (judged + bool(successors(graph, role)))
                        steps[role] = depth + 1
            if left < fewest * (1 + self.offspring):
                break
        return Plan(
            f"about {proposals} proposals, each against its parent on up to {most} train rows; steps by role: "
            + ", ".join(f"{role} {count}" for role, count in steps.items()),
            rollouts=problem.budget - left,
            minimum_budget=fewest * (1 + self.offspring),
            reflection_requests=proposals,
            judge_requests=judgments,
        )

    def batch_sizes(self, train_rows: int) -> tuple[int, int]:
        """The rows of a whole minibatch, and the fewest that the budget may cut one to."""
        most = min(self.minibatch, train_rows)
        return most, min(self.min_rows, most)
