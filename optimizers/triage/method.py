"""Triage's knobs, and how they share out a budget."""

from dataclasses import dataclass

from optimizers.triage.search import MINIMUM_BUDGET, Search
from protocol.errors import UsageError, require_at_least, require_between, require_one_of
from protocol.job import Method, Objective, Plan, Problem


@dataclass(frozen=True, kw_only=True)
class Triage(Method):
    name = "triage"

    survey_share: float = 0.35
    round_rollouts: int = 70
    groups: int = 3
    rules: int = 2
    examples: int = 3
    most_examples: int = 6
    cases: int = 4
    temperature: float = 0.8
    by_cause: bool = True
    blame: bool = True
    race: bool = True
    check_regressions: bool = True
    patience: int | None = 6

    def __post_init__(self) -> None:
        require_between(0.05, 0.6, survey_share=self.survey_share)
        require_between(0, 2, temperature=self.temperature)
        require_at_least(MINIMUM_BUDGET, round_rollouts=self.round_rollouts)
        require_at_least(1, groups=self.groups, cases=self.cases, most_examples=self.most_examples)
        require_at_least(0, rules=self.rules, examples=self.examples)
        require_one_of((True, False), by_cause=self.by_cause, blame=self.blame, race=self.race)
        require_one_of((True, False), check_regressions=self.check_regressions)
        if not (self.rules or self.examples):
            raise UsageError("triage needs something to propose: set rules or examples to 1 or more")

    async def optimize(self, objective: Objective) -> str:
        return await Search(self, objective).run()

    def plan(self, problem: Problem) -> Plan:
        surveyed = self.survey_rows(problem.budget, problem.train_rows)
        rounds = self.rounds(problem.budget - surveyed)
        return Plan(
            f"a survey of up to {surveyed} train rows, then about {rounds} rounds of edits raced on those that fail",
            rollouts=problem.budget,
            minimum_budget=MINIMUM_BUDGET,
            reflection_requests=rounds * self.groups * self.rules,
        )

    def survey_rows(self, budget: int, train_rows: int) -> int:
        return min(train_rows, max(1, int(budget * self.survey_share)))

    def rounds(self, rollouts: int) -> int:
        return max(1, round(rollouts / self.round_rollouts))
