"""GEPA over whole team transcripts, after MAMuT in Build, Judge, Optimize (arXiv:2603.03565)."""

from collections.abc import Sequence
from dataclasses import dataclass

from optimizers.shared import evidence
from optimizers.shared.gepa_method import GepaMethod
from protocol.job import Evidence, Rollout
from protocol.team import TeamGraph

_REQUEST = """\
Write a specific, self-contained replacement for that prompt.
- The other members rely on this one, so it must keep every responsibility that it has now.
- Its output format must stay exactly as it is.
- Add the lessons that recur in these conversations and that will carry over to other requests."""


@dataclass(frozen=True, kw_only=True)
class MamutGepa(GepaMethod):
    """The reflector sees the request, the team's whole conversation and the team's outcome."""

    name = "mamut_gepa"
    out_of_budget = "metric_call_cap"

    temperature: float = 0.7

    def brief(self, graph: TeamGraph, role: str, prompt: str, rollouts: Sequence[Rollout]) -> list[str | Evidence]:
        spoken = [rollout for rollout in rollouts if rollout.turns_of(role)]
        if not spoken:
            return []
        parts: list[str | Evidence] = [
            f"You are revising the prompt of {role}, one member of a team of agents that is scored as a whole.",
            f"The system prompt of {role} is now:\n{prompt}",
        ]
        for number, rollout in enumerate(spoken, 1):
            parts += [f"## Conversation {number}", *self._record(role, rollout)]
        return [*parts, f"## Your task\nThe prompt to improve is that of {role}. {_REQUEST}"]

    def _record(self, role: str, rollout: Rollout) -> list[Evidence]:
        messages = (f"[{turn.agent}, under the {turn.role} prompt] {turn.output}" for turn in rollout.transcript)
        return [
            evidence.request_field(rollout.row),
            Evidence("The team's messages, in order", "\n".join(messages)),
            evidence.turns_field(f"The messages of {role} alone", rollout.turns_of(role)),
            evidence.outcome_field(rollout, self.feedback),
        ]
