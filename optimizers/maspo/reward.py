"""MASPO's joint reward: a candidate against its parent, at the role, at its successors and at the team's answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

from optimizers.maspo.wiring import contract_field, output_of, successors
from optimizers.shared.evidence import answer_field, request_field, schemas_field
from protocol.bfcl.rows import Row
from protocol.hashing import stable_seed
from protocol.job import Evidence, Objective, Rollout, together
from protocol.models.chat import Reply

if TYPE_CHECKING:
    from optimizers.maspo.method import Maspo

WIN, TIE, LOSS = 1.0, 0.5, 0.0

_OUTPUT_LIMIT = 4500
_LETTER = re.compile(r"\W*(?:(?:answer|output)\W+)?([AB])\W*", re.IGNORECASE)
_QUESTION = (
    "Which output does more towards the right calls? Function names and arguments must be grounded in the schemas, "
    "required parameters present, types right, calls complete and in order, JSON well formed, and nothing invented. "
    "Length and position count for nothing. Reply with the one letter A or B."
)


@dataclass(frozen=True)
class Duel:
    """How a candidate fared against its parent on one row. None is a comparison that was not made."""

    row: Row
    outcome: float  # The paper's global reward.
    local: float | None = None
    lookahead: float | None = None


def joint_reward(duels: Sequence[Duel], knobs: "Maspo") -> float:
    """From -0.5 to 0.5; above 0, the candidate is the better."""
    outcome = fmean(duel.outcome for duel in duels)
    local = [duel.local for duel in duels if duel.local is not None]
    lookahead = [duel.lookahead for duel in duels if duel.lookahead is not None]
    if not local:
        terms = [(1.0, outcome)]
    elif lookahead:
        terms = [(knobs.local_weight, fmean(local)), (knobs.lookahead_weight, fmean(lookahead))]
        terms.append((knobs.global_weight, outcome))
    else:
        terms = [(knobs.fallback_local_weight, fmean(local)), (1 - knobs.fallback_local_weight, outcome)]
    # Rounded, or an even result could come out a hair above 0.
    return round(sum(weight * term for weight, term in terms) - TIE, 9)


def misaligned(duels: Sequence[Duel]) -> list[Row]:
    """Rows won at the role and lost further on: first those lost twice, then at the successor, then at the answer."""
    found = [duel for duel in duels if duel.local == WIN and LOSS in (duel.lookahead, duel.outcome)]
    return [duel.row for duel in sorted(found, key=lambda duel: (duel.lookahead != LOSS, duel.outcome != LOSS))]


def read_letter(reply: Reply) -> str | None:
    """The judge's choice, if its last line is one."""
    found = None if reply.truncated else _LETTER.fullmatch(reply.text.strip().rpartition("\n")[2])
    return found[1].upper() if found else None


class Judge:
    def __init__(self, knobs: "Maspo", objective: Objective) -> None:
        self.knobs, self.objective, self.graph = knobs, objective, objective.graph
        self.counts = {"asked": 0, "unreadable": 0}

    async def compare(
        self, role: str, candidate: Sequence[Rollout], parent: Sequence[Rollout], *, look_ahead: bool = True
    ) -> tuple[float, list[Row]]:
        """The candidate's reward and its misaligned rows."""
        readers = successors(self.graph, role) if look_ahead else []
        # Sides alternate from a random start, so a judge's taste for one position cancels out.
        start = stable_seed(self.objective.seed, "side", role, parent[0].row.id)
        duels = await together(
            self._duel(role, readers, pair, "AB"[number % 2] if self.knobs.alternate_sides else "A")
            for number, pair in enumerate(zip(candidate, parent, strict=True), start)
        )
        reward = joint_reward(duels, self.knobs)
        if self.knobs.veto_total_loss and any(r.score for r in parent) and not any(r.score for r in candidate):
            reward = min(reward, fmean(duel.outcome for duel in duels) - TIE, 0)
        return reward, misaligned(duels)[: self.knobs.misaligned_kept]

    async def _duel(self, role: str, readers: Sequence[str], pair: tuple[Rollout, Rollout], side: str) -> Duel:
        judged = [] if self.graph.answers(role) else [[role]]
        if readers and all(output_of(rollout, readers) for rollout in pair):
            judged.append(list(readers))
        outcome, *others = await together(
            [self._outcome(pair, side), *(self._outputs(roles, pair, side) for roles in judged)]
        )
        return Duel(pair[0].row, outcome, *others)

    async def _outcome(self, pair: tuple[Rollout, Rollout], side: str) -> float:
        if self.knobs.global_reward == "checker":
            return TIE + (pair[0].score - pair[1].score) / 2
        answers = [answer_field(rollout).text for rollout in pair]
        return await self._prefer(["The outputs are the team's final calls."], pair[0].row, answers, side)

    async def _outputs(self, roles: Sequence[str], pair: tuple[Rollout, Rollout], side: str) -> float:
        duties = "; ".join(f"{role} (duty: {self.graph.duty(role) or 'not stated'})" for role in roles)
        subject: list[str | Evidence] = [f"The outputs are by {duties}."]
        subject.append(contract_field(self.objective, roles[0], pair[0]))
        return await self._prefer(subject, pair[0].row, [output_of(rollout, roles) for rollout in pair], side)

    async def _prefer(self, subject: Sequence[str | Evidence], row: Row, outputs: Sequence[str], side: str) -> float:
        """`outputs` are the candidate's and the parent's, and `side` is the letter that the candidate's gets."""
        if not all(outputs) or outputs[0] == outputs[1]:
            return TIE
        first, second = outputs if side == "A" else reversed(outputs)
        brief = [
            "You compare two outputs from a team that turns users' requests into function calls.",
            *subject,
            request_field(row, 8000),
            schemas_field(row, 8000),
            Evidence("Output A", first, _OUTPUT_LIMIT),
            Evidence("Output B", second, _OUTPUT_LIMIT),
            _QUESTION,
        ]
        reply = await self.objective.reflect(brief, temperature=self.knobs.judge_temperature, purpose="judge")
        letter = read_letter(reply)
        self.counts["asked"] += 1
        self.counts["unreadable"] += letter is None
        if letter is None:
            return TIE if self.knobs.unreadable == "tie" else LOSS
        return WIN if letter == side else LOSS
