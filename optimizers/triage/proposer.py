"""Proposes edits for the largest groups of failures, and never the same one twice."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import TYPE_CHECKING

from optimizers.triage.edits import Edit, ranked_examples, read_rules, rule_brief
from optimizers.triage.failures import Group, grouped
from protocol.bfcl.relatives import unrelated_to
from protocol.job import Objective, Rollout, together

if TYPE_CHECKING:
    from optimizers.triage.method import Triage

_TRIAL_REQUESTS = 2  # A reflector that botches this many, before any success, is asked no more.


@dataclass(eq=False)
class Candidate:
    """An edit on top of those adopted, with the rollouts paid for so far."""

    edit: Edit
    group: Group
    rollouts: dict[str, Rollout] = field(default_factory=dict)

    @property
    def fixed(self) -> list[str]:
        return [row_id for row_id, rollout in self.rollouts.items() if rollout.score]

    @property
    def rank(self) -> tuple[float, int]:
        """Lowest for the best, and on a tie for the shortest."""
        return -len(self.fixed) / (len(self.rollouts) + 1), self.edit.length


class Proposer:
    def __init__(self, knobs: "Triage", objective: Objective) -> None:
        self.knobs, self.objective = knobs, objective
        self._rng = Random(f"cases {objective.seed}")
        self._attempts: Counter[tuple[str, str]] = Counter()  # By cause and role.
        self._tried_rules: set[Edit] = set()
        self._tried_examples: set[tuple[str, str]] = set()  # By role and row.
        self._asked = self._answered = 0

    async def propose(self, failures: Sequence[Rollout], adopted: Sequence[Edit], most: int) -> list[Candidate]:
        """For each group one set of examples, then rules, then more examples in place of the rules that failed."""
        groups = self._largest(failures, min(self.knobs.groups, max(1, most // 2)))
        slots = [groups[number % len(groups)] for number in range(most)]
        leading = slots[: len(groups)] if most > 1 else []
        candidates = [found for group in leading if (found := self._examples(group, failures, adopted))]
        candidates += await self._rules(slots[: most - len(candidates)])
        for group in slots[: most - len(candidates)]:
            if found := self._examples(group, failures, adopted):
                candidates.append(found)
        return candidates

    def _largest(self, failures: Sequence[Rollout], count: int) -> list[Group]:
        """A group counts for less each time that it has been tried."""
        groups = grouped(failures, self.objective.graph, by_cause=self.knobs.by_cause, blame=self.knobs.blame)
        groups.sort(key=lambda group: -len(group.failures) / (1 + self._attempts[group.cause, group.role]))
        self._attempts.update((group.cause, group.role) for group in groups[:count])
        return groups[:count]

    async def _rules(self, groups: Sequence[Group]) -> list[Candidate]:
        if not self.knobs.rules:
            return []
        on_trial = max(0, _TRIAL_REQUESTS - self._asked) if self.knobs.examples else 0
        candidates = await self._ask(groups[:on_trial])
        if self._answered or not self.knobs.examples:
            candidates += await self._ask(groups[on_trial:])
        return candidates

    async def _ask(self, groups: Sequence[Group]) -> list[Candidate]:
        objective, prompts = self.objective, self.objective.incumbent
        shown = [self._rng.sample(group.failures, min(self.knobs.cases, len(group.failures))) for group in groups]
        briefs = [
            rule_brief(objective.graph, prompts[group.role], replace(group, failures=tuple(cases)))
            for group, cases in zip(groups, shown, strict=True)
        ]
        proposals = await together(
            objective.propose(brief, temperature=self.knobs.temperature, draw=draw)
            for draw, brief in enumerate(briefs, self._asked)
        )
        self._asked += len(groups)
        candidates = []
        for group, cases, proposal in zip(groups, shown, proposals, strict=True):
            if proposal is None:
                continue
            self._answered += 1
            rules = read_rules(proposal, prompts[group.role], [case.row for case in cases])
            if isinstance(rules, str):
                objective.reject_proposal(rules)
            elif (edit := Edit(group.suspects, rules)) in self._tried_rules:
                objective.reject_proposal("duplicate")
            else:
                self._tried_rules.add(edit)
                candidates.append(Candidate(edit, group))
        return candidates

    def _examples(self, group: Group, failures: Sequence[Rollout], adopted: Sequence[Edit]) -> Candidate | None:
        room = min(self.knobs.examples, self.knobs.room_for_examples(group.role, adopted))
        if not room:
            return None
        # A failing row is worth more as a test than as an example.
        spare = unrelated_to((failure.row for failure in failures), self.objective.train)
        rows = ranked_examples(group, [row for row in spare if (group.role, row.id) not in self._tried_examples])[:room]
        self._tried_examples.update((group.role, row.id) for row in rows)
        return Candidate(Edit((group.role,), examples=tuple(rows)), group) if rows else None
