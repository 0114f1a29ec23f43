"""GEPA: Reflective Prompt Evolution Can Outperform Reinforcement Learning (arXiv:2507.19457)."""

from collections.abc import Sequence
from dataclasses import dataclass

from optimizers.shared import evidence
from optimizers.shared.gepa_method import GepaMethod
from protocol.job import Evidence, Rollout
from protocol.team import TeamGraph

_TURN_CHARACTERS = 3000

_REQUEST = """\
Write a complete replacement for that prompt.
- Work out from the cases what the task is and what its inputs look like, and say so in the prompt.
- The agent will never see these cases again. Keep every fact about the domain that they reveal and that will \
matter on other requests.
- Where a way of working succeeded, or would have prevented a failure, state it as a rule that can be reused."""


@dataclass(frozen=True, kw_only=True)
class Gepa(GepaMethod):
    """The reflector sees each whole train row, what the role said on it and how the team fared."""

    name = "gepa"
    out_of_budget = "rollout_budget_spent"

    patience: int | None = 3

    def brief(self, graph: TeamGraph, role: str, prompt: str, rollouts: Sequence[Rollout]) -> list[str | Evidence]:
        parts: list[str | Evidence] = [
            f"A team of language-model agents turns requests into function calls.\n{graph.describe()}",
            f"The system prompt of {role} is now:\n{prompt}",
            "Here is what happened on some cases under that prompt.",
        ]
        for number, rollout in enumerate(rollouts, 1):
            parts += [f"## Case {number}", *self._record(role, rollout)]
        return [*parts, f"## Your task\nThe prompt to improve is that of {role}. {_REQUEST}"]

    def _record(self, role: str, rollout: Rollout) -> list[Evidence]:
        fields = [evidence.request_field(rollout.row), evidence.schemas_field(rollout.row)]
        if self.feedback == "score":  # Otherwise the outcome of a wrong answer quotes a correct one.
            fields.append(evidence.gold_field(rollout.row))
        fields.append(evidence.turns_field(f"What {role} said", rollout.turns_of(role), _TURN_CHARACTERS))
        if others := [turn for turn in rollout.transcript if turn.role != role]:
            fields.append(evidence.turns_field("What the other agents said", others, _TURN_CHARACTERS))
        if rollout.answer.details:
            details = evidence.compact_json(dict(rollout.answer.details))
            fields.append(Evidence("How the team got there", details, _TURN_CHARACTERS))
        return [*fields, evidence.answer_field(rollout), evidence.outcome_field(rollout, self.feedback)]
