"""What MASPO reads from a team's graph and transcripts. A role that answers is terminal."""

from collections.abc import Iterable

from protocol.job import Evidence, Objective, Rollout
from protocol.team import TeamGraph

_MESSAGES = 3


def turn_order(graph: TeamGraph) -> list[str]:
    """Speaking order, but terminal roles last, so that they adapt to what they are handed."""
    return sorted(graph.roles, key=graph.answers)


def successors(graph: TeamGraph, role: str) -> list[str]:
    readers = [reader for speaker, reader in graph.role_edges if speaker == role != reader]
    return [] if graph.answers(role) else readers


def predecessors(graph: TeamGraph, role: str) -> list[str]:
    return [speaker for speaker, reader in graph.role_edges if reader == role != speaker]


def output_of(rollout: Rollout, roles: Iterable[str]) -> str:
    """The last three messages of each of these roles; empty if none said anything."""
    turns = (turn for role in roles for turn in rollout.turns_of(role)[-_MESSAGES:])
    return "\n".join(f"[{turn.agent}] {turn.output}" for turn in turns if turn.output)


def contract_field(objective: Objective, role: str, rollout: Rollout) -> Evidence:
    frame = objective.system_prompt(role, "(the role's own prompt)", rollout.row)
    return Evidence("For background, what the team always attaches to this role's prompt", frame, 3000)
