"""The request for a better prompt, made from traces of the present one."""

from collections.abc import Sequence

from optimizers.maspo.wiring import contract_field, output_of, successors
from optimizers.shared.evidence import outcome_field, request_field, schemas_field
from protocol.job import Evidence, Objective, Rollout
from protocol.models.fitting import clip
from protocol.team import TeamGraph

_CONTEXT_MESSAGES, _MESSAGE_LIMIT = 8, 400
_INSTRUCTIONS = (
    "Under the heading Diagnosis, say where this role's outputs fall short and what in its prompt lets that happen. "
    "Under the heading Summary, state your change in one sentence. Then write the complete new prompt. Keep the "
    "role's duty, its teammates' names and what it hands on. Give general guidance, with nothing from these "
    "particular requests, and do not repeat what the team attaches."
)


def proposal_brief(
    objective: Objective, role: str, prompt: str, traces: Sequence[Rollout], feedback: str
) -> list[str | Evidence]:
    brief: list[str | Evidence] = [
        f"A team of agents turns users' requests into function calls. Improve the system prompt of its role {role}.",
        Evidence("The team", objective.graph.describe()),
        _position(objective.graph, role),
        contract_field(objective, role, traces[0]),
        Evidence("The present prompt", prompt),
    ]
    for number, trace in enumerate(traces, 1):
        brief += [
            f"## Trace {number}",
            request_field(trace.row, 2000),
            schemas_field(trace.row, 3000),
            Evidence("Its teammates' last messages", _context(role, trace) or "(none)"),
            Evidence(f"The output of {role}", output_of(trace, [role]) or "(did not speak)", 4500),
            *([] if feedback == "none" else [outcome_field(trace, feedback, 1500)]),
        ]
    return [*brief, _INSTRUCTIONS]


def _position(graph: TeamGraph, role: str) -> str:
    if graph.answers(role):
        position = "This role's calls decide the team's answer."
    else:
        readers = ", ".join(successors(graph, role)) or "its teammates"
        position = f"This role does not give the answer: its output is good if it helps {readers}."
    return position + (" Several agents share the prompt." if len(graph.agents_of(role)) > 1 else "")


def _context(role: str, trace: Rollout) -> str:
    """What others had said by the time the role last spoke."""
    turns = trace.transcript
    last = max((place for place, turn in enumerate(turns) if turn.role == role), default=len(turns))
    others = [turn for turn in turns[:last] if turn.role != role][-_CONTEXT_MESSAGES:]
    return "\n".join(f"[{turn.agent}] {clip(turn.output, _MESSAGE_LIMIT)}" for turn in others)
