"""Triage's loop: survey the train rows, then propose, race, combine and check, round after round."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from random import Random
from typing import TYPE_CHECKING, Any

from optimizers.triage.edits import Edit, edited, ranked_examples, read_rules, rule_brief, unseen
from optimizers.triage.failures import Group, grouped
from protocol.bfcl.relatives import unrelated_to
from protocol.bfcl.rows import Row
from protocol.job import Objective, Rollout, mean_score, together

if TYPE_CHECKING:
    from optimizers.triage.method import Triage

MINIMUM_BUDGET = 2  # One failing row, before and after an edit.
_HEAT = 3  # Rows that an edit runs on between two cuts.
_IDLE_ROUNDS = 3
_FIRST_HEAT, _RACE = 0.3, 0.5  # Shares of a round's rollouts.
_PASSING = 0.6  # Of the rollouts that check a round's winners.
_ROLLOUTS_PER_FAILURE = 6


@dataclass(eq=False)
class Candidate:
    """Edits on top of those adopted, with the rollouts paid for so far."""

    edits: list[Edit]
    group: Group
    rollouts: dict[str, Rollout] = field(default_factory=dict)

    @property
    def fixed(self) -> int:
        return sum(rollout.score for rollout in self.rollouts.values())

    @property
    def rank(self) -> tuple[float, int]:
        """Lowest for the best, and on a tie for the shortest."""
        return -self.fixed / (len(self.rollouts) + 1), sum(edit.length for edit in self.edits)


class Search:
    def __init__(self, knobs: "Triage", objective: Objective) -> None:
        self.knobs, self.objective, self.graph = knobs, objective, objective.graph
        self.rng = Random(objective.seed)
        self.unsurveyed = self.rng.sample(objective.train, len(objective.train))
        self.adopted: list[Edit] = []
        self.tried: set[tuple[str, str]] = set()  # (role, a rule or an example's row id)
        self.latest: dict[str, Rollout] = {}  # By row, under the newest adopted bundle that ran on it.
        self.misses: Counter[str] = Counter()  # By row, the edits that did not fix it.
        self.attempts: Counter[tuple[str, str]] = Counter()  # By cause and role.
        self.reflects = bool(knobs.rules)
        self.rounds: list[dict[str, Any]] = []
        objective.notes["rounds"] = self.rounds

    async def run(self) -> str:
        objective, idle = self.objective, 0
        await self._survey()
        while objective.budget.remaining > 0:
            if not self._failures():
                if not self.unsurveyed or objective.budget.remaining < MINIMUM_BUDGET:
                    return "no_failures_left"
                await self._survey()
                continue
            allowance = objective.budget.remaining // self.knobs.rounds(objective.budget.remaining)
            candidates = await self._propose(max(1, int(allowance * _FIRST_HEAT / _HEAT)))
            idle = 0 if candidates else idle + 1
            if idle == _IDLE_ROUNDS:
                return "no_usable_proposals"
            floor = objective.budget.remaining - allowance
            winners = await self._race(candidates, max(1, int(allowance * _RACE)))
            if winners:
                await self._check(winners, objective.budget.remaining - floor)
        return "rollout_budget_spent"

    async def _survey(self) -> None:
        """Run the incumbent on new rows until enough of them fail."""
        objective = self.objective
        rows = unseen(self.unsurveyed, self.adopted)
        room = self.knobs.survey_rows(objective.budget.remaining, len(rows))
        wanted = max(2 * _HEAT, objective.budget.remaining // _ROLLOUTS_PER_FAILURE)
        while room and (missing := wanted - len(self._failures())) > 0:
            size = min(room, max(missing, _HEAT))
            self._record(await objective.run(objective.incumbent, rows[:size]))
            rows, room = rows[size:], room - size
        self.unsurveyed = rows
        self._nominate()

    async def _propose(self, most: int) -> list[Candidate]:
        """Edits for the largest groups. A group counts for less each time that it has been tried."""
        knobs = self.knobs
        groups = grouped(self._failures(), self.graph, by_cause=knobs.by_cause, blame=knobs.blame)
        groups.sort(key=lambda group: -len(group.failures) / (1 + self.attempts[group.cause, group.role]))
        groups = groups[: min(knobs.groups, max(1, most // 2))]
        self.attempts.update((group.cause, group.role) for group in groups)
        each = -(-most // len(groups))
        asks = [(group, draw) for draw in range(each - 1 or 1) for group in groups] if self.reflects else []
        if most < 6:
            asks = asks[:2]
        rules = await self._rules(asks)
        examples = [found for _ in range(each) for group in groups if (found := self._examples(group, rules))]
        first = examples[: len(groups)]
        self.rounds.append({"groups": [[group.cause, group.role, len(group.failures)] for group in groups]})
        chosen = [*first, *rules, *examples[len(groups) :]][:most]
        return chosen

    async def _rules(self, asks: Sequence[tuple[Group, int]]) -> list[Candidate]:
        objective, knobs = self.objective, self.knobs
        shown = [
            replace(group, failures=tuple(self.rng.sample(group.failures, min(knobs.cases, len(group.failures)))))
            for group, _ in asks
        ]
        proposals = await together(
            objective.propose(
                rule_brief(self.graph, objective.incumbent[cases.role], cases),
                temperature=knobs.temperature,
                draw=(len(self.rounds), number),
            )
            for number, cases in enumerate(shown)
        )
        candidates = []
        for (group, _), cases, proposal in zip(asks, shown, proposals, strict=True):
            if proposal is None:
                continue
            rules = read_rules(proposal, objective.incumbent[group.role], [failure.row for failure in cases.failures])
            if isinstance(rules, str):
                objective.reject_proposal(rules)
            elif (key := (group.role, "\n".join(rules))) in self.tried:
                objective.reject_proposal("duplicate")
            else:
                self.tried.add(key)
                candidates.append(Candidate([Edit(group.role, rules)], group))
        if asks and not any(proposals) and knobs.examples:
            self.reflects = False
        return candidates

    def _examples(self, group: Group, rules: object) -> Candidate | None:
        room = min(self.knobs.examples, self._room_for_examples(group.role, self.adopted))
        # A failing row is worth more as a test than as an example.
        spare = unrelated_to((failure.row for failure in self._failures()), self.objective.train)
        fresh = [row for row in spare if (group.role, row.id) not in self.tried]
        rows = ranked_examples(group, fresh)[:room] if room else []
        self.tried.update((group.role, row.id) for row in rows)
        return Candidate([Edit(group.role, examples=tuple(rows))], group) if rows else None

    async def _race(self, candidates: list[Candidate], rollouts: int) -> list[Candidate]:
        """Heats on failing rows, a candidate's own group first. The worse half drops out after each."""
        failing = [failure.row for failure in self._failures()]
        heat = _HEAT if self.knobs.race else max(1, rollouts // max(1, len(candidates)))
        running = candidates
        while running and (size := min(heat, rollouts // len(running))):
            heats = [self._next_rows(candidate, failing)[:size] for candidate in running]
            if not any(heats):
                break
            await together(self._run_on(candidate, rows) for candidate, rows in zip(running, heats, strict=True))
            rollouts -= sum(map(len, heats))
            ranked = sorted((candidate for candidate in running if candidate.fixed), key=lambda c: c.rank)
            running = ranked[: max(self.knobs.groups, len(running) // 2)]
        for candidate in candidates:
            self.misses.update(row for row, rollout in candidate.rollouts.items() if not rollout.score)
        return self._complementary(running)

    def _complementary(self, finalists: Sequence[Candidate]) -> list[Candidate]:
        """Best first, each finalist that fixes a row that those before it do not."""
        winners: list[Candidate] = []
        covered: set[str] = set()
        for candidate in finalists:
            (edit,) = candidate.edits
            fixes = {row for row, rollout in candidate.rollouts.items() if rollout.score}
            room = self._room_for_examples(edit.role, [*self.adopted, *(w.edits[0] for w in winners)])
            if fixes - covered and len(edit.examples) <= room:
                winners.append(candidate)
                covered |= fixes
        return winners

    async def _check(self, winners: Sequence[Candidate], rollouts: int) -> None:
        """Run the winners together on samples of the failing and the passing rows, and adopt them if they gain."""
        edits = [edit for winner in winners for edit in winner.edits]
        joint = winners[0] if len(winners) == 1 else Candidate(edits, winners[0].group)
        rows = unseen([rollout.row for rollout in self.latest.values()], [*self.adopted, *edits])
        self.rng.shuffle(rows)
        failing = [row for row in rows if not self.latest[row.id].score]
        passing = [row for row in rows if self.latest[row.id].score]
        open_rows = {failure.row.id for failure in self._failures()}
        unrun = [row for row in failing if row.id not in joint.rollouts and row.id in open_rows]
        guards = passing[: max(int(rollouts * _PASSING), rollouts - len(unrun))] if self.knobs.check_regressions else []
        await self._run_on(joint, [*guards, *unrun[: rollouts - len(guards)]])

        def change(stratum: Sequence[Row]) -> float:
            seen = [
                joint.rollouts[row.id].score - self.latest[row.id].score for row in stratum if row.id in joint.rollouts
            ]
            return len(stratum) * sum(seen) / len(seen) if seen else 0

        gain = (change([r for r in failing if r.id in open_rows]) + change(passing)) / len(rows)
        self.rounds[-1] |= {"edits": len(edits), "gain": gain, "adopted": gain > 0}
        if gain > 0:
            self.adopted += edits
            self.latest = {row.id: self.latest[row.id] for row in rows}
            self._record(list(joint.rollouts.values()))
            self._nominate()

    def _next_rows(self, candidate: Candidate, failing: Sequence[Row]) -> list[Row]:
        own = {failure.row.id for failure in candidate.group.failures}
        rows = [row for row in unseen(failing, candidate.edits) if row.id not in candidate.rollouts]
        return sorted(rows, key=lambda row: (row.id not in own, self.misses[row.id] if self.knobs.patience else 0))

    async def _run_on(self, candidate: Candidate, rows: Sequence[Row]) -> None:
        bundle = edited(self.objective.seed_bundle, [*self.adopted, *candidate.edits])
        candidate.rollouts |= {rollout.row.id: rollout for rollout in await self.objective.run(bundle, rows)}

    def _failures(self) -> list[Rollout]:
        patience = self.knobs.patience
        failures = (rollout for rollout in self.latest.values() if not rollout.score)
        return [failure for failure in failures if patience is None or self.misses[failure.row.id] < patience]

    def _room_for_examples(self, role: str, edits: Sequence[Edit]) -> int:
        return self.knobs.most_examples - sum(len(edit.examples) for edit in edits if edit.role == role)

    def _record(self, rollouts: Sequence[Rollout]) -> None:
        self.latest |= {rollout.row.id: rollout for rollout in rollouts}

    def _nominate(self) -> None:
        score = mean_score(list(self.latest.values())) if self.latest else None
        self.objective.nominate(edited(self.objective.seed_bundle, self.adopted), score)
