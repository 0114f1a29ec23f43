"""Cuts trajectories into segments, judges each, and assigns credit to the roles in words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from optimizers.shared.evidence import (
    answer_field,
    compact_json,
    outcome_field,
    request_field,
    schemas_field,
)
from optimizers.tavo.findings import Findings, read_findings, read_object
from protocol.job import Bundle, Evidence, Objective, Rollout, together
from protocol.models.fitting import clip
from protocol.team import TeamGraph, Turn

if TYPE_CHECKING:
    from optimizers.tavo.method import Tavo

_RATINGS = ("progress", "coordination", "stage_fit", "summary")
_JUDGE_SEGMENT = """\
Judge this segment alone: the progress it made, how it coordinated with teammates, and whether it suited that stage \
of the work. Ratings run from 1 to 10. Reply with one JSON object:
{"progress": {"rating": 0, "evidence": ""}, "coordination": {"rating": 0, "evidence": ""}, \
"stage_fit": {"rating": 0, "evidence": ""}, \
"summary": {"average": 0, "contributions": "", "weaknesses": "", "next_steps": ""}}"""
_ASSIGN_CREDIT = """\
Assign credit to this role: trace the outcome to what it did or failed to do, and say how its prompt should change. \
Ratings run from 1 to 10. "add", "remove" and "restructure" list edits to the prompt, each a general rule that holds \
beyond this request. The last four fields are one sentence of advice each. Reply with one JSON object:
{"overall_rating": 0, "effectiveness_rating": 0, "contribution": "", "strengths": [], "weaknesses": [], \
"helpful_actions": [], "harmful_actions": [], "missed_actions": [], "recommendations": [], \
"add": [], "remove": [], "restructure": [], "outcome": "", "effectiveness": "", "quality": "", "collaboration": ""}"""
_LATEST_TURNS, _EARLIEST_TURNS, _OWN_TURNS = 24, 40, 5


@dataclass(frozen=True)
class Credit:
    role: str
    findings: Findings


def coordinator(graph: TeamGraph) -> str | None:
    """The first speaker, if it has a prompt of its own and talks both ways with each of the others."""
    first, *others = graph.agents
    two_way = all({(first.name, other.name), (other.name, first.name)} <= set(graph.edges) for other in others)
    return first.name if others and two_way and len(graph.agents_of(first.role)) == 1 else None


def segments(graph: TeamGraph, transcript: Sequence[Turn]) -> list[list[Turn]]:
    """From each turn of a coordinator to its next; without one, each turn is a segment."""
    leader = coordinator(graph)
    found: list[list[Turn]] = []
    for turn in transcript:
        if not found or leader in (None, turn.agent):
            found.append([])
        found[-1].append(turn)
    return found


class Analyst:
    def __init__(self, knobs: "Tavo", objective: Objective) -> None:
        self.knobs, self.objective, self.graph = knobs, objective, objective.graph
        self.counts = {"asked": 0, "unreadable": 0}

    async def credits(self, bundle: Bundle, rollouts: Sequence[Rollout]) -> list[Credit]:
        """Of right and wrong rollouts alike. A reply that cannot be read contributes nothing."""
        analyse = self._by_segment if self.knobs.mode == "paper" else self._by_rollout
        analyses = await together(analyse(bundle, rollout) for rollout in rollouts)
        return [credit for credits in analyses for credit in credits if credit.findings]

    async def _by_rollout(self, bundle: Bundle, rollout: Rollout) -> list[Credit]:
        parts = segments(self.graph, rollout.transcript)
        judgments = await together(self._judge(rollout, parts, index) for index in range(len(parts)))
        return await self._credit_speakers(bundle, rollout, rollout.transcript, judgments, "the whole trajectory")

    async def _by_segment(self, bundle: Bundle, rollout: Rollout) -> list[Credit]:
        async def analyse(index: int) -> list[Credit]:
            judgment = await self._judge(rollout, parts, index)
            scope = f"segment {index + 1} of {len(parts)}"
            return await self._credit_speakers(bundle, rollout, parts[index], [judgment], scope)

        parts = segments(self.graph, rollout.transcript)
        return [credit for credits in await together(map(analyse, range(len(parts)))) for credit in credits]

    async def _judge(self, rollout: Rollout, parts: Sequence[Sequence[Turn]], index: int) -> str:
        if not self.knobs.segment_credit:
            return ""
        earlier = [turn for part in parts[:index] for turn in part]
        brief = [
            *self._context(rollout),
            Evidence("Earlier segments", _quoted(earlier[-_LATEST_TURNS:], 400), 1000),
            Evidence(f"Segment {index + 1} of {len(parts)}", _quoted(parts[index], 800), 3200),
            _JUDGE_SEGMENT,
        ]
        reply = await self.objective.reflect(brief, temperature=self.knobs.judge_temperature, purpose="judge")
        judgment = read_object(reply, _RATINGS)
        self._count(readable=bool(judgment))
        return f"Segment {index + 1}: {compact_json(judgment)}" if judgment else ""

    async def _credit_speakers(
        self, bundle: Bundle, rollout: Rollout, turns: Sequence[Turn], judgments: Sequence[str], scope: str
    ) -> list[Credit]:
        evidence = self._context(rollout)
        if any(judgments):
            evidence.append(Evidence("Judgments of the segments", "\n".join(filter(None, judgments)), 12_000))
        if opening := turns[:-_LATEST_TURNS][:_EARLIEST_TURNS]:
            evidence.append(Evidence("The first messages", _quoted(opening, 300), 1000))
        evidence.append(Evidence(f"The latest messages of {scope}", _quoted(turns[-_LATEST_TURNS:], 500)))
        by_role = {role: [turn for turn in turns if turn.role == role] for role in self.graph.roles}
        return await together(self._credit(role, bundle[role], own, evidence) for role, own in by_role.items() if own)

    async def _credit(self, role: str, prompt: str, own: Sequence[Turn], evidence: Sequence[str | Evidence]) -> Credit:
        tokens = [turn.reply.completion_tokens for turn in own]
        written = "" if None in tokens else f", tokens written: {sum(filter(None, tokens))}"
        brief = [
            *evidence,
            f"The role under review is {role} (turns: {len(own)}{written}).",
            Evidence("Its prompt", prompt),
            Evidence("What it was last given", own[-1].input, 1000),
            Evidence("Its latest outputs", _quoted(own[-_OWN_TURNS:], 500)),
            _ASSIGN_CREDIT,
        ]
        findings = read_findings(await self.objective.reflect(brief, temperature=self.knobs.temperature))
        self._count(readable=bool(findings))
        return Credit(role, findings)

    def _context(self, rollout: Rollout) -> list[str | Evidence]:
        return [
            f"You analyse the work of a team that turns users' requests into function calls.\n{self.graph.describe()}",
            request_field(rollout.row, 800),
            schemas_field(rollout.row, 2000),
            answer_field(rollout, 800),
            outcome_field(rollout, self.knobs.feedback, 1200),
        ]

    def _count(self, *, readable: bool) -> None:
        self.counts["asked"] += 1
        self.counts["unreadable"] += not readable


def _quoted(turns: Iterable[Turn], limit: int) -> str:
    """Each turn is shortened on its own, so a long one hides no other."""
    return "\n".join(f"[{turn.agent}] {clip(turn.output, limit)}" for turn in turns) or "(none)"
