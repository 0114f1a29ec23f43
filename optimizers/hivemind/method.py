"""HiveMind's knobs, and what a budget buys with them."""

from dataclasses import dataclass
from itertools import count

from optimizers.hivemind.schedule import Schedule
from optimizers.hivemind.search import Search
from optimizers.shared.evidence import FEEDBACK_KINDS
from protocol.errors import require_at_least, require_between, require_one_of
from protocol.job import Method, Objective, Plan, Problem


@dataclass(frozen=True)
class HiveMind(Method):
    name = "hivemind"

    coalition_batch: int = 5
    gate_batch: int = 5
    gate_rows: str = "validation"
    coalition_cap: int = 40
    skip_coalitions: bool = True
    screen_cycles: bool = True
    manager_every: int = 3
    lesson_blocks: int = 6
    max_cycles: int = 0
    max_rejections: int = 3
    feedback: str = "checker"
    temperature: float = 0.7

    def __post_init__(self) -> None:
        require_at_least(1, coalition_batch=self.coalition_batch, gate_batch=self.gate_batch)
        require_at_least(1, lesson_blocks=self.lesson_blocks, max_rejections=self.max_rejections)
        require_at_least(2, coalition_cap=self.coalition_cap)
        require_at_least(0, manager_every=self.manager_every, max_cycles=self.max_cycles)
        require_one_of((True, False), skip_coalitions=self.skip_coalitions, screen_cycles=self.screen_cycles)
        require_one_of(("validation", "train"), gate_rows=self.gate_rows)
        require_one_of(FEEDBACK_KINDS, feedback=self.feedback)
        require_between(0, 2, temperature=self.temperature)

    async def optimize(self, objective: Objective) -> str:
        problem = Problem(objective.graph, objective.budget.remaining, len(objective.train), len(objective.validation))
        return await Search(self, Schedule(self, problem, objective.seed), objective).run()

    def plan(self, problem: Problem) -> Plan:
        schedule, spent, cycles = Schedule(self, problem), 0, 0
        for cycle in count(1):
            if spent + schedule.cost(cycle) > problem.budget or 0 < self.max_cycles < cycle:
                break
            spent, cycles = spent + schedule.cost(cycle), cycle
        summary = (
            f"{cycles} whole cycles of one proposal each (coalitions: {schedule.coalitions(1)}, rows for each: "
            f"{schedule.coalition_batch}, gate rows: {schedule.gate_batch})"
        )
        if self.screen_cycles:
            summary += "; a cycle that finds nothing to fix ends early and costs less"
        return Plan(summary, rollouts=spent, minimum_budget=schedule.coalitions(1) + 2, reflection_requests=cycles)
