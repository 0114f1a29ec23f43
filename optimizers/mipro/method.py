"""The knobs of mipro, its three stages, and how a budget sizes them."""

import math
from dataclasses import dataclass, replace
from importlib import import_module
from random import Random

from optimizers.mipro.bootstrap import Bootstrap
from optimizers.mipro.schedule import Schedule
from protocol.errors import UsageError, require_at_least, require_between, require_one_of
from protocol.job import Method, Objective, Plan, Problem, together

_MINIBATCH_SHARE = 0.3
_FEWEST_CANDIDATES, _MOST_CANDIDATES = 3, 6
_DEMOS_FOR_THE_PROPOSER = 3  # What a search without demos still bootstraps.
_MOST_SUMMARY_BATCHES = 10
_TYPICAL_ROLLOUTS_PER_DEMO_SET = 5


@dataclass(frozen=True, kw_only=True)
class Mipro(Method):
    name = "mipro"

    candidates: int | None = None
    trials: int | None = None
    minibatch: bool = True
    minibatch_size: int | None = None
    trials_per_full_pass: int = 5
    max_bootstrapped_demos: int = 4
    max_labeled_demos: int = 0
    bootstrap_share: float = 0.25
    demo_schemas: bool = False
    program_aware: bool = True
    data_aware: bool = True
    tip_aware: bool = True
    demo_aware: bool = True
    summary_batch: int = 10
    temperature: float = 1.0
    seed_offset: int = 9

    def __post_init__(self) -> None:
        for name, least in (("candidates", 2), ("trials", 1), ("minibatch_size", 1)):
            if getattr(self, name) is not None:
                require_at_least(least, **{name: getattr(self, name)})
        for name in ("minibatch", "demo_schemas", "program_aware", "data_aware", "tip_aware", "demo_aware"):
            require_one_of((True, False), **{name: getattr(self, name)})
        require_at_least(1, trials_per_full_pass=self.trials_per_full_pass, summary_batch=self.summary_batch)
        require_at_least(
            0,
            max_bootstrapped_demos=self.max_bootstrapped_demos,
            max_labeled_demos=self.max_labeled_demos,
            seed_offset=self.seed_offset,
        )
        require_between(0, 1, bootstrap_share=self.bootstrap_share)
        require_between(0, 2, temperature=self.temperature)

    async def optimize(self, objective: Objective) -> str:
        from optimizers.mipro.proposer import Proposer
        from optimizers.mipro.search import Search

        problem = Problem(objective.graph, objective.budget.remaining, len(objective.train), len(objective.validation))
        schedule = self.schedule(problem)
        if problem.budget < schedule.minimum_budget:
            return "rollout_budget_spent"
        seed = (self.seed_offset + objective.seed) % 2**32  # Optuna takes no larger one.
        rng = Random(seed)
        bootstrap = Bootstrap(objective, self._bootstrapped_demos, self.max_labeled_demos, self.demo_schemas)
        proposer = Proposer(self, objective)
        await together([bootstrap.run(schedule.candidates, schedule.bootstrap_rollouts, rng), proposer.summarize()])
        instructions = await proposer.propose(bootstrap.demo_sets, rng)
        demo_sets = {role: [()] if self._zero_shot else sets for role, sets in bootstrap.demo_sets.items()}
        return await Search(objective, schedule, instructions, demo_sets, seed).run()

    def prepare(self) -> None:
        for module in ("proposer", "search"):
            import_module(f"optimizers.mipro.{module}")

    def plan(self, problem: Problem) -> Plan:
        schedule, roles, rows = self.schedule(problem), len(problem.graph.roles), problem.validation_rows
        proposals = roles * (schedule.candidates - 1)
        summaries = min(_MOST_SUMMARY_BATCHES, math.ceil(problem.train_rows / self.summary_batch)) + 1
        bootstrap = min(schedule.bootstrap_rollouts, _TYPICAL_ROLLOUTS_PER_DEMO_SET * (schedule.candidates - 1))
        trials = min(schedule.max_trials, schedule.trials_within(problem.budget - bootstrap))
        summary = f"up to {schedule.bootstrap_rollouts} train rollouts for demos, {proposals} proposed instructions, "
        summary += f"the seed on {rows} validation rows, then about {trials} trials on {schedule.trial_rows} rows each"
        if schedule.minibatch:
            summary += f", with a full pass for the leader after every {self.trials_per_full_pass}"
        return Plan(
            summary,
            rollouts=min(problem.budget, bootstrap + schedule.cost(self.trials or trials + 1)),
            minimum_budget=schedule.minimum_budget,
            reflection_requests=summaries * self.data_aware + proposals * (3 if self.program_aware else 1),
        )

    def schedule(self, problem: Problem) -> Schedule:
        rows = problem.validation_rows
        trial_rows = (self.minibatch_size or math.ceil(_MINIBATCH_SHARE * rows)) if self.minibatch else rows
        if trial_rows > rows:
            raise UsageError(f"minibatch_size is {trial_rows}, but there are only {rows} validation rows")
        schedule = Schedule(rows, trial_rows, self.trials_per_full_pass)
        affordable = schedule.trials_within(problem.budget)
        bootstrap = min(int(self.bootstrap_share * problem.budget), problem.budget - schedule.minimum_budget)
        return replace(
            schedule,
            # Rows that a configuration has run already are free, so more trials fit than the worst case allows.
            max_trials=self.trials or 2 * affordable + self.trials_per_full_pass,
            candidates=self.candidates or self._candidates_for(self.trials or affordable, len(problem.graph.roles)),
            bootstrap_rollouts=max(0, bootstrap) if self._bootstrapped_demos else 0,
        )

    def _candidates_for(self, trials: int, roles: int) -> int:
        """The inverse of DSPy's advice, which is 2 · variables · log2(candidates) trials."""
        variables = roles * (1 if self._zero_shot else 2)
        doublings = min(trials / (2 * variables), _MOST_CANDIDATES)
        return max(_FEWEST_CANDIDATES, min(_MOST_CANDIDATES, int(2**doublings)))

    @property
    def _zero_shot(self) -> bool:
        return not (self.max_bootstrapped_demos or self.max_labeled_demos)

    @property
    def _bootstrapped_demos(self) -> int:
        return _DEMOS_FOR_THE_PROPOSER if self._zero_shot and self.demo_aware else self.max_bootstrapped_demos
