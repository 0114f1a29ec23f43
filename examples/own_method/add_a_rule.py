"""A method of your own: find a failing row, ask for a rule that would fix it, and keep the rule if it helps."""

from dataclasses import dataclass
from itertools import cycle

from protocol.job import Evidence, Method, Objective, mean_score


@dataclass(frozen=True)
class AddARule(Method):
    name = "add_a_rule"
    rows: int = 20
    attempts: int = 10

    async def optimize(self, objective: Objective) -> str:
        rows, best = objective.train[: self.rows], objective.seed_bundle
        rollouts = await objective.run(best, rows)
        for attempt, role in zip(range(self.attempts), cycle(objective.graph.roles)):
            objective.nominate(best, mean_score(rollouts))
            if not (failures := [rollout for rollout in rollouts if not rollout.score]):
                return "nothing_left_to_fix"
            failure = failures[attempt % len(failures)]
            brief: list[str | Evidence] = [
                f"Write one general rule for the {role} of a function-calling team that would avoid this mistake.",
                Evidence("Request", failure.row.task.request_text),
                Evidence("What the checker found", failure.verdict.diagnosis),
            ]
            if rule := await objective.propose(brief, temperature=0.7, draw=attempt):
                candidate = best.with_prompt(role, f"{best[role]}\n\n{rule}")
                tried = await objective.run(candidate, rows)  # Ends the search if the budget is spent.
                if mean_score(tried) > mean_score(rollouts):
                    best, rollouts = candidate, tried
        objective.nominate(best, mean_score(rollouts))
        return "attempts_used"
