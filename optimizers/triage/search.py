"""Triage's loop: survey the train rows, then propose, race and check, round after round."""

from collections.abc import Mapping, Sequence
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING, Any

from optimizers.triage.edits import Edit, edited, unseen
from optimizers.triage.proposer import Candidate, Proposer
from protocol.bfcl.rows import Row
from protocol.job import Objective, Rollout, mean_score, together

if TYPE_CHECKING:
    from optimizers.triage.method import Triage

MINIMUM_BUDGET = 2  # One failing row, before and after an edit.
HEAT = 3  # Rows that an edit runs on between two cuts.
FIRST_HEAT, _RACE = 0.4, 0.7  # Shares of a round's rollouts.
_GUARDS = 0.3  # The passing rows' least share of the rollouts that check a round's winners.
_ROLLOUTS_PER_FAILURE = 6  # A survey stops at as many failures as the budget can attend to.
_IDLE_ROUNDS = 3


class Search:
    def __init__(self, knobs: "Triage", objective: Objective) -> None:
        self.knobs, self.objective, self.budget = knobs, objective, objective.budget
        self.rng = Random(objective.seed)
        self.unsurveyed = self.rng.sample(objective.train, len(objective.train))
        self.adopted: list[Edit] = []
        self.latest: dict[str, Rollout] = {}  # By row, under the newest adopted bundle that ran on it.
        self.checks: list[dict[str, Any]] = []
        objective.notes["checks"] = self.checks

    async def run(self) -> str:
        proposer, idle = Proposer(self.knobs, self.objective), 0
        while self.budget.remaining:
            if idle == _IDLE_ROUNDS:
                return "no_usable_proposals"
            if not self._failures():
                if not self.unsurveyed:
                    return "no_failures_left"
                await self._survey()
                continue
            before = self.budget.remaining
            allowance = before // self.knobs.rounds(before)
            candidates = await proposer.propose(self._failures(), self.adopted, self.knobs.candidates(allowance))
            winners = self._complementary(await self._race(candidates, max(1, int(allowance * _RACE))))
            if winners:
                await self._check(winners, max(0, allowance - (before - self.budget.remaining)))
            idle = idle + 1 if self.budget.remaining == before else 0
        return "rollout_budget_spent"

    async def _survey(self) -> None:
        """Run the incumbent on new rows until enough of them fail."""
        rows = unseen(self.unsurveyed, self.adopted)
        room = self.knobs.survey_rows(self.budget.remaining, len(rows))
        wanted = max(2 * HEAT, self.budget.remaining // _ROLLOUTS_PER_FAILURE)
        while room and (missing := wanted - len(self._failures())) > 0:
            size = min(room, max(missing, HEAT))
            self.latest |= await self._run([], rows[:size])
            rows, room = rows[size:], room - size
        self.unsurveyed = rows
        self._nominate()

    async def _race(self, candidates: Sequence[Candidate], rollouts: int) -> list[Candidate]:
        """Heats on failing rows. After each, those that have fixed nothing drop out, and so does the worse half."""
        heat = HEAT if self.knobs.race else max(1, rollouts // max(1, len(candidates)))
        running = list(candidates)
        while running and (size := min(heat, rollouts // len(running))):
            heats = [self._rows_ahead(candidate)[:size] for candidate in running]
            results = await together(self._run([c.edit], rows) for c, rows in zip(running, heats, strict=True))
            for candidate, result in zip(running, results, strict=True):
                candidate.rollouts |= result
            rollouts -= sum(map(len, heats))
            ranked = sorted((candidate for candidate in running if candidate.fixed), key=lambda c: c.rank)
            running = ranked[: max(self.knobs.groups, len(running) // 2)]
            if not any(heats):
                break
        return running

    def _rows_ahead(self, candidate: Candidate) -> list[Row]:
        """Its own group's first."""
        own = {failure.row.id for failure in candidate.group.failures}
        rows = [failure.row for failure in self._failures() if failure.row.id not in candidate.rollouts]
        return sorted(rows, key=lambda row: row.id not in own)

    def _complementary(self, finalists: Sequence[Candidate]) -> list[Candidate]:
        """Best first, each finalist that fixes a row that those before it do not."""
        winners: list[Candidate] = []
        covered: set[str] = set()
        for candidate in finalists:
            room = self.knobs.room_for_examples(candidate.group.role, [*self.adopted, *(w.edit for w in winners)])
            if not covered.issuperset(candidate.fixed) and len(candidate.edit.examples) <= room:
                winners.append(candidate)
                covered.update(candidate.fixed)
        return winners

    async def _check(self, winners: Sequence[Candidate], rollouts: int) -> None:
        """Run the winners together on samples of the failing and the passing rows, and adopt them if they gain."""
        edits = [winner.edit for winner in winners]
        # With no rollout left for a joint trial, the best winner's own record is all that there is to go by.
        edits = edits if rollouts >= HEAT else edits[:1]
        known = winners[0].rollouts if len(edits) == 1 else {}
        rows = unseen([rollout.row for rollout in self.latest.values()], edits)
        others = [row for row in self.rng.sample(rows, len(rows)) if row.id not in known]
        failing, passing = ([row for row in others if self.latest[row.id].score == score] for score in (0, 1))
        guards = passing[: max(int(rollouts * _GUARDS), rollouts - len(failing))] if self.knobs.guard else []
        results = known | await self._run(edits, [*guards, *failing[: rollouts - len(guards)]])
        # The rows that chose a winner stand for themselves alone.
        strata = ([rollout.row for rollout in known.values()], failing, passing)
        gain = sum(self._change(stratum, results) for stratum in strata) / len(rows)
        self.checks.append(
            {
                "edits": [edit.as_record() for edit in edits],
                "causes": [winner.group.cause for winner in winners[: len(edits)]],
                "estimated_gain": gain,
                "adopted": gain > 0,
            }
        )
        if gain > 0:
            self.adopted += edits
            self.latest = {row.id: self.latest[row.id] for row in rows} | results
            self._nominate()

    def _change(self, stratum: Sequence[Row], results: Mapping[str, Rollout]) -> float:
        """Rows gained in the whole stratum, estimated from those of it that ran."""
        changes = [results[row.id].score - self.latest[row.id].score for row in stratum if row.id in results]
        return len(stratum) * fmean(changes) if changes else 0

    async def _run(self, edits: Sequence[Edit], rows: Sequence[Row]) -> dict[str, Rollout]:
        """The only way to a rollout, so no row is ever shown its own answer."""
        edits = [*self.adopted, *edits]
        rollouts = await self.objective.run(edited(self.objective.seed_bundle, edits), unseen(rows, edits))
        return {rollout.row.id: rollout for rollout in rollouts}

    def _failures(self) -> list[Rollout]:
        return [rollout for rollout in self.latest.values() if not rollout.score]

    def _nominate(self) -> None:
        score = mean_score(list(self.latest.values())) if self.latest else None
        self.objective.nominate(edited(self.objective.seed_bundle, self.adopted), score)
