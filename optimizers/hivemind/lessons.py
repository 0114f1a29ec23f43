"""The request for a block of lessons, and the prompt that such blocks are appended to."""

import re
from collections.abc import Sequence

from optimizers.shared.evidence import answer_field, outcome_field, request_field, schemas_field, turns_field
from protocol.job import Evidence, Rollout
from protocol.team import TeamGraph

HEADING = "Lessons from earlier tasks:"
_CASES_OF_A_KIND = 6
_TURNS_SHOWN = 3
_CHARACTERS_PER_AGENT = 400
_BULLET = re.compile(r"(?:[-*•]|\d+[.)])(?:\s+|$)")
_PLACEHOLDER = re.compile(r"<[^<>]*>|[.…]*")

_ASK = (
    "Contrast the failed cases with the solved ones and work out what {role} should do differently. Write 3 to 5 "
    "lessons as short bullets, each a general instruction that it can act on. They will be appended to its prompt, so "
    "do not restate its role, repeat a lesson that it has, or mention a particular request, function or value."
)


def with_lessons(seed_prompt: str, blocks: Sequence[str]) -> str:
    return "\n".join([seed_prompt, "", HEADING, *blocks])


def as_bullets(text: str) -> str:
    """One `- ` line for each lesson. Empty if the text held nothing but placeholders."""
    lines = [line for line in text.splitlines() if line.strip() not in ("", HEADING)]
    lessons: list[list[str]] = []
    for line in lines:
        bullet = _BULLET.match(line.strip())
        words = line.strip()[bullet.end() if bullet else 0 :]
        if lessons and not bullet and line[0].isspace():
            lessons[-1].append(words)
        elif not _PLACEHOLDER.fullmatch(words):
            lessons.append([words])
    return "\n".join(f"- {' '.join(lesson)}" for lesson in lessons)


def credit_note(role: str, credit: float | None, *, relative: bool) -> str:
    if credit is None:
        return f"It is the turn of {role}; its contribution was not measured."
    scale = "compared with the average role" if relative else "on a scale from -1 to 1"
    return (
        f"The team was scored with and without its members. The Shapley credit of {role}, which is what it adds to "
        f"the accuracy, is {credit:+.3f} {scale}, and no role has less. Low credit is a sign of little help or of harm."
    )


def lessons_brief(
    graph: TeamGraph, role: str, prompt: str, rollouts: Sequence[Rollout], *, standing: str, feedback: str
) -> list[str | Evidence]:
    brief: list[str | Evidence] = [
        f"You coach {role}, a member of a team that turns users' requests into function calls.\n{graph.describe()}",
        standing,
        Evidence(f"The prompt of {role}, with any lessons so far", prompt),
    ]
    for kind, score in (("Failed", 0), ("Solved", 1)):
        cases = [rollout for rollout in rollouts if rollout.score == score][:_CASES_OF_A_KIND]
        for number, rollout in enumerate(cases, 1):
            brief += [f"## {kind} case {number}", *_case(graph, role, rollout, feedback)]
    return [*brief, _ASK.format(role=role)]


def _case(graph: TeamGraph, role: str, rollout: Rollout, feedback: str) -> list[Evidence]:
    agents = graph.agents_of(role)
    by_agent = ([turn for turn in rollout.transcript if turn.agent == agent.name] for agent in agents)
    turns = [turn for spoken in by_agent for turn in spoken[-_TURNS_SHOWN:]]
    return [
        request_field(rollout.row, 600),
        schemas_field(rollout.row, 2000),
        turns_field(f"What {role} said", turns, _CHARACTERS_PER_AGENT * max(len(agents), _TURNS_SHOWN)),
        answer_field(rollout, 600),
        outcome_field(rollout, feedback, 1200),
    ]
