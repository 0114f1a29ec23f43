"""Sorts failed rollouts by the checker's cause and the role to blame. No model is asked."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from protocol.job import Rollout
from protocol.team import TeamGraph


@dataclass(frozen=True)
class Group:
    cause: str
    role: str
    failures: tuple[Rollout, ...]


def grouped(failures: Iterable[Rollout], graph: TeamGraph, *, by_cause: bool, blame: bool) -> list[Group]:
    found = defaultdict(list)
    for rollout in failures:
        cause = str(rollout.verdict.cause) if by_cause else "any"
        found[cause, blamed_role(rollout, graph) if blame else answering_role(graph)].append(rollout)
    return [Group(cause, role, tuple(rollouts)) for (cause, role), rollouts in found.items()]


def blamed_role(rollout: Rollout, graph: TeamGraph) -> str:
    """The role that lost the last right answer or, if there never was one, the first that wrote calls."""
    if any(turn.step for turn in rollout.transcript):  # One step's calls cannot be checked alone.
        return answering_role(graph)
    attempts = [turn for turn in rollout.transcript if turn.answer.calls]
    right = [number for number, turn in enumerate(attempts) if rollout.row.check(turn.answer).score]
    culprits = attempts[right[-1] + 1 :] if right else attempts
    return culprits[0].role if culprits else answering_role(graph)


def answering_role(graph: TeamGraph) -> str:
    return next(filter(graph.answers, reversed(graph.roles)), graph.roles[-1])
