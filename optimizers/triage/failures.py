"""Sorts failed rollouts by the checker's cause and the role to blame. No model is asked."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from protocol.bfcl.checker import Verdict
from protocol.job import Rollout
from protocol.team import TeamGraph

_PAIRING_CAUSE = re.compile(r"\((\w+:\w+)\):")
_FAMILY = re.compile(r"^\w+_checker\w*:")


@dataclass(frozen=True)
class Group:
    cause: str
    role: str  # The chief suspect.
    suspects: tuple[str, ...]  # The chief one first.
    failures: tuple[Rollout, ...]


def grouped(failures: Iterable[Rollout], graph: TeamGraph, *, by_cause: bool, blame: bool) -> list[Group]:
    members: dict[tuple[str, str], list[Rollout]] = defaultdict(list)
    suspected: dict[tuple[str, str], list[str]] = defaultdict(list)
    for rollout in failures:
        roles = suspects(rollout, graph) if blame else _everyone(graph)
        key = root_cause(rollout.verdict) if by_cause else "any", roles[0]
        members[key].append(rollout)
        suspected[key] += roles
    return [Group(*key, tuple(dict.fromkeys(suspected[key])), tuple(members[key])) for key in members]


def root_cause(verdict: Verdict) -> str:
    """The same for one call as for several, of which the checker's cause says only that no pairing matched."""
    cause = str(verdict.cause)
    if cause.endswith("cannot_find_match") and (pairings := _PAIRING_CAUSE.findall(verdict.diagnosis)):
        cause = next((found for found in pairings if not found.endswith("wrong_func_name")), pairings[0])
    return _FAMILY.sub("", cause)


def suspects(rollout: Rollout, graph: TeamGraph) -> tuple[str, ...]:
    """The role that lost the last right answer. If there never was one: the first to write calls, and all before it."""
    turns = rollout.transcript
    attempts = [place for place, turn in enumerate(turns) if turn.answer.calls]
    if not attempts or any(turn.step for turn in turns):  # One step of many cannot be checked alone.
        return _everyone(graph)
    right = [place for place in attempts if rollout.row.check(turns[place].answer).score]
    if not right:
        return tuple(dict.fromkeys(turn.role for turn in reversed(turns[: attempts[0] + 1])))
    return (next((turns[place].role for place in attempts if place > right[-1]), _everyone(graph)[0]),)


def _everyone(graph: TeamGraph) -> tuple[str, ...]:
    """Those that answer first, and otherwise from the last to speak."""
    return tuple(sorted(graph.roles, key=graph.answers)[::-1])
