"""The method plug-in interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from protocol.job.objective import Objective
from protocol.team import TeamGraph


@dataclass(frozen=True)
class Problem:
    """What is known of a job before anything is spent."""

    graph: TeamGraph
    budget: int
    train_rows: int
    validation_rows: int


@dataclass(frozen=True)
class Plan:
    """What a budget buys. The counts are estimates; `minimum_budget` is exact."""

    summary: str
    rollouts: int
    minimum_budget: int = 0  # Below it, no proposal can become the incumbent.
    reflection_requests: int = 0
    judge_requests: int = 0


class Method(ABC):
    """Subclass it, usually as a frozen dataclass: its public attributes are recorded as its knobs.

    A resumed job runs `optimize` again and meets its stored replies, so it must be deterministic given
    `objective.seed` and the replies, whatever order these arrive in.
    """

    name: ClassVar[str]

    @abstractmethod
    async def optimize(self, objective: Objective) -> str:
        """Search, tell `objective.nominate` of each new incumbent, and return why the search stopped."""

    def plan(self, problem: Problem) -> Plan:
        """Raise UsageError here for knobs that do not suit the problem: nothing has been spent yet."""
        return Plan(f"up to {problem.budget} rollouts", rollouts=problem.budget)

    def prepare(self) -> None:  # noqa: B027 - optional
        """Import and download what `optimize` needs. It runs in a thread, before anything is spent."""
