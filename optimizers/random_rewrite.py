"""A control: rewrites made with no feedback, the best on train kept. It shows how much of a gain is mere search."""

from dataclasses import dataclass
from random import Random

from optimizers.shared.rewrites import blind_rewrites
from protocol.errors import require_at_least, require_between
from protocol.hashing import stable_seed
from protocol.job import Bundle, Method, Objective, Plan, Problem, mean_score, together

_MINIMUM_BUDGET = 2  # The seed and one rewrite, on one row.


@dataclass(frozen=True)
class RandomRewrite(Method):
    name = "random_rewrite"

    evaluation_rows: int = 50
    attempts: int = 3
    temperature: float = 1.0

    def __post_init__(self) -> None:
        require_at_least(1, evaluation_rows=self.evaluation_rows, attempts=self.attempts)
        require_between(0, 2, temperature=self.temperature)

    async def optimize(self, objective: Objective) -> str:
        budget, train = objective.budget.remaining, objective.train
        if budget < _MINIMUM_BUDGET:
            return "budget_too_small"
        rivals = await self._rewritten_bundles(objective, self._rivals(budget, len(train)))
        if not rivals:
            return "no_proposals"
        rows = Random(stable_seed(objective.seed, "rows")).sample(train, _rows_each(budget, len(train), len(rivals)))
        scores = {objective.seed_bundle: mean_score(await objective.run(objective.seed_bundle, rows))}
        objective.nominate(objective.seed_bundle, scores[objective.seed_bundle])
        results = await together(objective.run(rival, rows) for rival in rivals)
        scores.update(zip(rivals, map(mean_score, results), strict=True))
        best = max(scores, key=scores.__getitem__)  # The seed comes first, so it wins a tie.
        objective.nominate(best, scores[best])
        objective.notes.update(rows=len(rows), scores=list(scores.values()))
        return "all_scored"

    def plan(self, problem: Problem) -> Plan:
        rivals = self._rivals(problem.budget, problem.train_rows)
        rows = _rows_each(problem.budget, problem.train_rows, rivals)
        return Plan(
            f"the seed and {rivals} bundles rewritten with no feedback, each scored on the same {rows} train rows",
            rollouts=(rivals + 1) * rows if rivals else 0,
            minimum_budget=_MINIMUM_BUDGET,
            reflection_requests=rivals * len(problem.graph.roles),
        )

    def _rivals(self, budget: int, train_rows: int) -> int:
        if budget < _MINIMUM_BUDGET:
            return 0
        return max(1, budget // min(self.evaluation_rows, train_rows) - 1)

    async def _rewritten_bundles(self, objective: Objective, count: int) -> list[Bundle]:
        """The nth bundle has each role's nth rewrite, or its seed prompt if it has too few."""
        roles, seed = objective.graph.roles, objective.seed_bundle
        pools = await together(
            blind_rewrites(
                objective, role, count, direction=_direction, temperature=self.temperature, attempts=self.attempts
            )
            for role in roles
        )
        return [
            Bundle({**seed, **{role: pool[n] for role, pool in zip(roles, pools, strict=True) if n < len(pool)}})
            for n in range(max(map(len, pools)))
        ]


def _rows_each(budget: int, train_rows: int, rivals: int) -> int:
    """What rejected rewrites leave of the budget goes to more rows for the others."""
    return min(train_rows, budget // (rivals + 1))


def _direction(number: int) -> str:
    # The number makes the requests differ even for a server that ignores seeds.
    return f"This is rewrite {number + 1}. Change the wording, structure or advice in any way that you think may help."
