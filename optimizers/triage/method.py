"""Triage's knobs, and how they share out a budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from optimizers.triage.edits import Edit
from optimizers.triage.search import FIRST_HEAT, HEAT, MINIMUM_BUDGET, Search
from protocol.errors import UsageError, require_at_least, require_between, require_one_of
from protocol.job import Method, Objective, Plan, Problem


@dataclass(frozen=True, kw_only=True)
class Triage(Method):
    name = "triage"

    survey_share: float = 0.25
    round_rollouts: int = 70
    groups: int = 3
    rules: bool = True
    cases: int = 4
    temperature: float = 0.8
    examples: int = 3
    most_examples: int = 6
    by_cause: bool = True
    blame: bool = True
    race: bool = True
    guard: bool = True

    def __post_init__(self) -> None:
        require_between(0.05, 0.6, survey_share=self.survey_share)
        require_between(0, 2, temperature=self.temperature)
        require_at_least(MINIMUM_BUDGET, round_rollouts=self.round_rollouts)
        require_at_least(1, groups=self.groups, cases=self.cases, most_examples=self.most_examples)
        require_at_least(0, examples=self.examples)
        require_one_of((True, False), rules=self.rules, by_cause=self.by_cause, blame=self.blame)
        require_one_of((True, False), race=self.race, guard=self.guard)
        if not (self.rules or self.examples):
            raise UsageError("triage needs something to propose: set rules to true, or examples to 1 or more")

    async def optimize(self, objective: Objective) -> str:
        return await Search(self, objective).run()

    def plan(self, problem: Problem) -> Plan:
        surveyed = self.survey_rows(problem.budget, problem.train_rows)
        left = problem.budget - surveyed
        rounds = self.rounds(left)
        each = self.candidates(left // rounds)
        with_examples = min(self.groups, each // 2) if self.examples else 0
        return Plan(
            f"a survey of up to {surveyed} train rows, then about {rounds * each} edits raced on those that fail, "
            f"{each} at a time",
            rollouts=problem.budget,
            minimum_budget=MINIMUM_BUDGET,
            reflection_requests=rounds * (each - with_examples) if self.rules else 0,
        )

    def survey_rows(self, budget: int, train_rows: int) -> int:
        return min(train_rows, max(1, int(budget * self.survey_share)))

    def rounds(self, rollouts: int) -> int:
        return max(1, round(rollouts / self.round_rollouts))

    def candidates(self, round_rollouts: int) -> int:
        return max(1, int(round_rollouts * FIRST_HEAT / HEAT))

    def room_for_examples(self, role: str, edits: Sequence[Edit]) -> int:
        return self.most_examples - sum(len(edit.examples) for edit in edits if role in edit.roles)
