"""Aggregates credit over tasks and turns it into a candidate bundle, in each of the three modes."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from optimizers.shared.evidence import compact_json
from optimizers.tavo.credit import Credit
from optimizers.tavo.findings import (
    ADVICE,
    EDITS,
    ROLE_QUOTAS,
    Findings,
    findings_fields,
    gathered,
    merged,
    read_findings,
    read_object,
    recurring,
    statements,
)
from optimizers.tavo.overlay import split_overlay, with_overlay, without_delimiters
from protocol.job import Bundle, Evidence, Objective, Rollout, together

if TYPE_CHECKING:
    from optimizers.tavo.method import Tavo

_RANK = (
    "Merge the suggestions that say the same thing, and rank them by how often they were made and how much they "
    "matter. Reply with the top {most} in one JSON object:\n"
    '{{"ranked": [{{"text": "", "supported_by": [], "count": 0, "importance": 0}}]}}'
)
_CONSOLIDATE = (
    "Consolidate these analyses: merge what recurs, settle contradictions and put what matters most first. Reply with "
    "one JSON object that has the same keys, each holding a short list of strings."
)
_WRITE_RULES = (
    "Write 3 to 6 brief, actionable rules in plain text. They will be appended to the prompt of every member, in "
    "place of any earlier rules. Leave the roles and the way they coordinate as they are. Where the evidence supports "
    "it, cover getting the answer right, cooperating, checking, and the most frequent mistakes. The rules must hold "
    "for any request, so name no particular function or value."
)
_REWRITE = (
    "Edit the prompt as the findings suggest and give the whole of it. Keep the role, its duties, and the names and "
    "formats that teammates rely on. It must serve any request, so name no particular function or value."
)
_ADVICE_KEPT = 5


class Editor:
    """Builds the candidate of one attempt, from the credit of the current bundle's train rollouts."""

    def __init__(self, knobs: "Tavo", objective: Objective, credits: Sequence[Credit], attempt: int) -> None:
        self.knobs, self.objective, self.credits, self.attempt = knobs, objective, credits, attempt
        self.introduction = (
            f"You improve a team that turns users' requests into function calls.\n{objective.graph.describe()}"
        )

    async def candidate(self, current: Bundle, rollouts: Sequence[Rollout]) -> Bundle | None:
        """None if no usable text was proposed."""
        if self.knobs.mode == "paper":
            rewrites = await together(self._edit_locally(role, prompt) for role, prompt in current.items())
            return self._rewritten(current, rewrites) if any(rewrites) else None

        seed, aggregate = self.objective.seed_bundle, await self._aggregate()
        rules, *rewrites = await together(
            [
                self._write_rules(aggregate, current, rollouts),
                *(self._edit_seed(role, aggregate) for role in seed if self.knobs.mode == "hybrid"),
            ]
        )
        base = self._rewritten(seed, rewrites) if rewrites else seed
        if rules:
            return Bundle({role: with_overlay(prompt, rules) for role, prompt in base.items()})
        return base if any(rewrites) else None

    async def _aggregate(self) -> Findings:
        findings = [credit.findings for credit in self.credits]
        ranked = await together(self._rank(kind, gathered(findings, kind)) for kind in EDITS)
        edits = {kind: texts for kind, texts in zip(EDITS, ranked, strict=True) if texts}
        return edits | merged(findings, dict.fromkeys(ADVICE, _ADVICE_KEPT))

    async def _rank(self, kind: str, suggestions: Sequence[str]) -> list[str]:
        if len(suggestions) < 2:
            return list(suggestions)
        numbered = "\n".join(f"{number}. {text}" for number, text in enumerate(suggestions, 1))
        brief: list[str | Evidence] = [
            self.introduction,
            Evidence(f"Suggestions of what to {kind} in its prompts", numbered, 12_000),
            _RANK.format(most=EDITS[kind]),
        ]
        reply = await self.objective.reflect(brief, temperature=self.knobs.temperature)
        ranked = statements(read_object(reply, ["ranked"]).get("ranked"))
        return ranked[: EDITS[kind]] or recurring(suggestions, EDITS[kind])

    async def _write_rules(self, aggregate: Findings, current: Bundle, rollouts: Sequence[Rollout]) -> str | None:
        _, earlier = split_overlay(current[self.objective.graph.roles[0]])
        shown = [Evidence("The rules in force on those tasks", earlier)] if earlier and self.knobs.show_overlay else []
        brief: list[str | Evidence] = [
            self.introduction,
            self._tally(rollouts),
            *shown,
            *findings_fields(aggregate, "team"),
            _WRITE_RULES,
        ]
        proposal = await self.objective.propose(brief, temperature=self.knobs.temperature, draw=self.attempt)
        if proposal and not without_delimiters(proposal):
            self.objective.reject_proposal("empty")
        return proposal and without_delimiters(proposal)

    def _tally(self, rollouts: Sequence[Rollout]) -> str:
        causes = Counter(str(rollout.verdict.cause) for rollout in rollouts if not rollout.score)
        tally = f"It solved {len(rollouts) - causes.total()} of {len(rollouts)} training tasks."
        named = causes and self.knobs.feedback == "checker"
        return f"{tally} Failures by cause: {compact_json(causes)}" if named else tally

    async def _edit_seed(self, role: str, aggregate: Findings) -> str | None:
        leading = merged([aggregate], {"add": 3} | dict.fromkeys(ADVICE, 1))
        own = merged(self._findings_of(role), ROLE_QUOTAS)
        prompt, _ = split_overlay(self.objective.seed_bundle[role])
        return await self._rewrite(role, prompt, [*findings_fields(leading, "team"), *findings_fields(own, role)])

    async def _edit_locally(self, role: str, prompt: str) -> str | None:
        findings = self._findings_of(role)
        if len(findings) > 1:
            analyses = Evidence(f"Analyses of {role}", "\n".join(map(compact_json, findings)), 12_000)
            brief: list[str | Evidence] = [self.introduction, analyses, _CONSOLIDATE]
            consolidated = read_findings(await self.objective.reflect(brief, temperature=self.knobs.temperature))
            findings = [consolidated] if consolidated else findings
        return await self._rewrite(role, prompt, findings_fields(merged(findings, ROLE_QUOTAS), role))

    async def _rewrite(self, role: str, prompt: str, findings: Sequence[Evidence]) -> str | None:
        if not findings:
            self.objective.proposals["no_credit"] += 1
            return None
        brief: list[str | Evidence] = [
            self.introduction,
            Evidence(f"The prompt of {role}", prompt),
            *findings,
            _REWRITE,
        ]
        proposal = await self.objective.propose(brief, temperature=self.knobs.temperature, draw=(self.attempt, role))
        if proposal == prompt:
            self.objective.reject_proposal("unchanged")
            return None
        return proposal

    def _findings_of(self, role: str) -> list[Findings]:
        return [credit.findings for credit in self.credits if credit.role == role]

    @staticmethod
    def _rewritten(bundle: Bundle, rewrites: Sequence[str | None]) -> Bundle:
        return Bundle({role: rewrite or bundle[role] for role, rewrite in zip(bundle, rewrites, strict=True)})
