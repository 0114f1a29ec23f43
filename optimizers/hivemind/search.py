"""HiveMind's cycle: measure credit, reflect on the weakest role, and gate the result."""

import itertools
from collections.abc import Sequence
from fractions import Fraction
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING, Any

from optimizers.hivemind.lessons import as_bullets, credit_note, lessons_brief, with_lessons
from optimizers.hivemind.schedule import Schedule
from protocol.bfcl.rows import Row
from protocol.job import Objective, Rollout, Trial, together

if TYPE_CHECKING:
    from optimizers.hivemind.method import HiveMind


class Search:
    def __init__(self, knobs: "HiveMind", schedule: Schedule, objective: Objective) -> None:
        self.knobs, self.schedule, self.objective = knobs, schedule, objective
        random = Random(100003 * objective.seed)
        train, validation = (random.sample(rows, len(rows)) for rows in (objective.train, objective.validation))
        self.train, self.gate = train[schedule.held_out :], train[: schedule.held_out] or validation
        self.next_train, self.next_gate = itertools.cycle(self.train), itertools.cycle(self.gate)
        self.current = objective.seed_bundle
        self.scores: dict[str, int] = {}  # Of the current bundle, by row id.
        self.blocks: dict[str, list[str]] = {role: [] for role in objective.graph.roles}
        self.rejections = 0  # Unusable proposals in a row.

    async def run(self) -> str:
        cycles: list[dict[str, Any]] = []
        self.objective.notes.update(cycles=cycles, credit_is_relative=self.schedule.game.relative)
        while not (stop_reason := self._stop_reason(len(cycles) + 1)):
            cycles.append(await self._cycle(len(cycles) + 1))
            self._nominate()
        return stop_reason

    async def _cycle(self, cycle: int) -> dict[str, Any]:
        rows = list(itertools.islice(self.next_train, self.schedule.coalition_batch))
        gate = list(itertools.islice(self.next_gate, self.schedule.gate_batch))
        if self.knobs.screen_cycles:
            whole_team, _ = await together([self._run_current(rows), self._run_current(gate)])
            if self._solves(rows) or self._solves(gate):
                return {"outcome": "nothing_failed" if self._solves(rows) else "gate_unbeatable"}
            self._nominate()
            partial_teams = await self._run_partial_teams(cycle, rows)
        else:
            whole_team, partial_teams = await together([self._run_current(rows), self._run_partial_teams(cycle, rows)])

        credit = self._credit([*whole_team, *partial_teams], len(rows)) if self.schedule.measures(cycle) else {}
        target = self.schedule.manager(cycle) or min(sorted(credit), key=credit.__getitem__)
        record = {"target": target, "credit": {role: float(share) for role, share in credit.items()}}
        block = await self._reflect(cycle, target, credit, whole_team)
        self.rejections = 0 if block else self.rejections + 1
        return record | (await self._gate(target, block, gate) if block else {"outcome": "no_proposal"})

    def _stop_reason(self, cycle: int) -> str | None:
        if self.rejections >= self.knobs.max_rejections:
            return "proposals_rejected"
        if self.knobs.screen_cycles and (self._solves(self.train) or self._solves(self.gate)):
            return "nothing_to_fix"
        if 0 < self.knobs.max_cycles < cycle:
            return "max_cycles"
        return "budget" if self.schedule.cost(cycle) > self.objective.budget.remaining else None

    async def _run_current(self, rows: Sequence[Row]) -> list[Rollout]:
        rollouts = await self.objective.run(self.current, rows)
        self.scores |= {rollout.row.id: rollout.score for rollout in rollouts}
        return rollouts

    async def _run_partial_teams(self, cycle: int, rows: Sequence[Row]) -> list[Rollout]:
        game = self.schedule.game
        coalitions = game.partial_teams if self.schedule.measures(cycle) else ()
        return await self.objective.evaluate(
            Trial(self.current, row, masked=game.everyone - coalition) for coalition in coalitions for row in rows
        )

    def _credit(self, rollouts: Sequence[Rollout], rows: int) -> dict[str, Fraction]:
        """`rollouts` holds a run of `rows` for each coalition, the whole team's first."""
        game = self.schedule.game
        values = (Fraction(_solved(rollouts[start : start + rows]), rows) for start in range(0, len(rollouts), rows))
        return game.credit(dict(zip((game.everyone, *game.partial_teams), values, strict=True)))

    async def _reflect(self, cycle: int, role: str, credit: dict[str, Fraction], rollouts: Sequence[Rollout]) -> str:
        """A new block of lessons, or nothing."""
        relative = self.schedule.game.relative
        measured = role in credit and not (relative and len(credit) == 1)
        standing = f"This is cycle {cycle}. " + credit_note(
            role, float(credit[role]) if measured else None, relative=relative
        )
        brief = lessons_brief(
            self.objective.graph, role, self.current[role], rollouts, standing=standing, feedback=self.knobs.feedback
        )
        proposal = await self.objective.propose(brief, temperature=self.knobs.temperature, draw=cycle)
        if proposal is None:
            return ""
        block = as_bullets(proposal)
        if not block or block in self.blocks[role]:
            self.objective.reject_proposal("unchanged" if block else "empty")
            return ""
        return block

    async def _gate(self, role: str, block: str, rows: Sequence[Row]) -> dict[str, Any]:
        blocks = [*self.blocks[role], block][-self.knobs.lesson_blocks :]
        candidate = self.current.with_prompt(role, with_lessons(self.objective.seed_bundle[role], blocks))
        unscreened = () if self.knobs.screen_cycles else rows
        _, rollouts = await together([self._run_current(unscreened), self.objective.run(candidate, rows)])
        before, after = sum(self.scores[row.id] for row in rows), _solved(rollouts)
        if after > before:
            self.current, self.blocks[role] = candidate, blocks
            self.scores = {rollout.row.id: rollout.score for rollout in rollouts}
        outcome = "accepted" if after > before else "not_better"
        return {"outcome": outcome, "current_score": before / len(rows), "candidate_score": after / len(rows)}

    def _solves(self, rows: Sequence[Row]) -> bool:
        return all(self.scores.get(row.id) for row in rows)

    def _nominate(self) -> None:
        scores = [self.scores[row.id] for row in self.gate if row.id in self.scores]
        self.objective.nominate(self.current, fmean(scores) if scores else None)


def _solved(rollouts: Sequence[Rollout]) -> int:
    return sum(rollout.score for rollout in rollouts)
