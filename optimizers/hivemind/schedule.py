"""What each cycle runs and costs. It is settled before anything is spent."""

from random import Random
from typing import TYPE_CHECKING

from optimizers.hivemind.credit import Game
from protocol.errors import UsageError
from protocol.job import Problem

if TYPE_CHECKING:
    from optimizers.hivemind.method import HiveMind


class Schedule:
    def __init__(self, knobs: "HiveMind", problem: Problem, seed: int = 0) -> None:
        self._knobs = knobs
        self.game = Game(
            problem.graph, cap=knobs.coalition_cap, skip=knobs.skip_coalitions, random=Random(90001 * seed)
        )
        # The team cannot run without these roles, so they get turns in place of credit.
        self._managers = [role for role in problem.graph.roles if role not in self.game.roles]

        self.held_out = max(1, problem.train_rows // 3) if knobs.gate_rows == "train" else 0
        if self.held_out >= problem.train_rows:
            raise UsageError("gate_rows=train needs two or more train rows")
        self.coalition_batch = min(knobs.coalition_batch, problem.train_rows - self.held_out)
        self.gate_batch = min(knobs.gate_batch, self.held_out or problem.validation_rows)
        self._shrink_to(problem.budget)

    def manager(self, cycle: int) -> str | None:
        """The role whose turn this cycle is, whatever the credit. Cycles count from 1."""
        every = self._knobs.manager_every if self.game.roles else 1
        if not (self._managers and every) or cycle % every:
            return None
        return self._managers[(cycle // every - 1) % len(self._managers)]

    def measures(self, cycle: int) -> bool:
        return bool(self.game.roles) and not (self._knobs.skip_coalitions and self.manager(cycle))

    def coalitions(self, cycle: int) -> int:
        return self.game.most_coalitions if self.measures(cycle) else 1

    def cost(self, cycle: int) -> int:
        return self.coalitions(cycle) * self.coalition_batch + 2 * self.gate_batch

    def _shrink_to(self, budget: int) -> None:
        while self.cost(1) > budget and self.coalition_batch > 1:
            self.coalition_batch -= 1
            self.gate_batch = min(self.gate_batch, self.coalition_batch)
        while self.cost(1) > budget and self.gate_batch > 1:
            self.gate_batch -= 1
