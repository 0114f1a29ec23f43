"""The sizes of one run, and what its search costs at most."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    validation_rows: int
    trial_rows: int
    trials_per_full_pass: int
    max_trials: int = 0
    candidates: int = 0  # Instructions, and demo sets, for each role. The seed's count as one.
    bootstrap_rollouts: int = 0

    @property
    def minibatch(self) -> bool:
        return self.trial_rows < self.validation_rows

    @property
    def minimum_budget(self) -> int:
        """The seed and one rival, each on every validation row."""
        return 2 * self.validation_rows

    @property
    def full_pass_cost(self) -> int:
        """The most that a configuration still needs after one trial."""
        return self.validation_rows - self.trial_rows

    def cost(self, trials: int) -> int:
        full_passes = math.ceil(trials / self.trials_per_full_pass)
        return self.validation_rows + trials * self.trial_rows + full_passes * self.full_pass_cost

    def trials_within(self, rollouts: int) -> int:
        cycle = self.trials_per_full_pass * self.trial_rows + self.full_pass_cost
        cycles, rest = divmod(max(0, rollouts - self.validation_rows), cycle)
        return cycles * self.trials_per_full_pass + max(0, rest - self.full_pass_cost) // self.trial_rows
