"""The knobs and the plan of a method that drives the `gepa` library. A subclass is a policy: it writes the brief."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import ClassVar

from optimizers.shared.evidence import FEEDBACK_KINDS
from protocol.errors import require_at_least, require_between, require_one_of
from protocol.job import Evidence, Method, Objective, Plan, Problem, Rollout
from protocol.team import TeamGraph

_ENGINE = "optimizers.shared.gepa_search"
# For estimates only: how often a child beats its parent on the minibatch.
_TYPICAL_ITERATIONS_PER_ADMISSION = 5


@dataclass(frozen=True, kw_only=True)
class GepaMethod(Method):
    out_of_budget: ClassVar[str]  # The policy's stop reason for a spent budget.

    temperature: float = 1.0
    feedback: str = "checker"
    minibatch: int = 3
    parent_selection: str = "pareto"
    role_selection: str = "round_robin"
    role_order: str = "speaking"
    skip_perfect: bool = True
    max_merges: int = 5
    patience: int | None = None
    max_rejections: int = 10
    max_metric_calls: int | None = None
    paired: bool = True
    stop_early: bool = True

    def __post_init__(self) -> None:
        require_between(0, 2, temperature=self.temperature)
        require_one_of(FEEDBACK_KINDS, feedback=self.feedback)
        require_one_of(("pareto", "current_best", "epsilon_greedy"), parent_selection=self.parent_selection)
        require_one_of(("round_robin", "all"), role_selection=self.role_selection)
        require_one_of(("speaking", "alphabetical"), role_order=self.role_order)
        require_one_of((True, False), skip_perfect=self.skip_perfect, paired=self.paired, stop_early=self.stop_early)
        require_at_least(0, max_merges=self.max_merges)
        require_at_least(1, minibatch=self.minibatch, max_rejections=self.max_rejections)
        limits = {"patience": self.patience, "max_metric_calls": self.max_metric_calls}
        require_at_least(1, **{name: limit for name, limit in limits.items() if limit is not None})

    @abstractmethod
    def brief(self, graph: TeamGraph, role: str, prompt: str, rollouts: Sequence[Rollout]) -> list[str | Evidence]:
        """The request for a new prompt, from the parent's train rollouts. Empty if there is nothing to ask."""

    async def optimize(self, objective: Objective) -> str:
        from optimizers.shared.gepa_search import GepaSearch

        return await GepaSearch(self, objective).run()

    def prepare(self) -> None:
        import_module(_ENGINE)

    def plan(self, problem: Problem) -> Plan:
        rows, validation = min(self.minibatch, problem.train_rows), problem.validation_rows
        cap, admission = self.cap(problem.budget), 2 * rows + validation
        minimum = validation + admission
        if self.max_metric_calls is not None:
            require_at_least(minimum, max_metric_calls=self.max_metric_calls)
        search = max(0, cap - validation)
        iterations = search // (2 * rows + validation // _TYPICAL_ITERATIONS_PER_ADMISSION)
        roles = len(problem.graph.roles) if self.role_selection == "all" else 1
        summary = (
            f"the seed on {validation} validation rows, then rewrites tried on {rows} train rows ({2 * rows} rollouts "
            f"each), of which at most {search // admission} can be validated ({validation} more each)"
        )
        if self.patience:
            summary += f"; it stops sooner if {self.patience} in a row validate no better than the best"
        return Plan(summary, rollouts=cap, minimum_budget=minimum, reflection_requests=iterations * roles)

    def cap(self, budget: int) -> int:
        return min(budget, self.max_metric_calls or budget)
