"""Stage 1: demo sets from the seed team's successes on train rows.

The sets are those of DSPy's `create_n_fewshot_demo_sets`, which runs one row at a time, prints, and has no budget.
Here every set asks at once for as many rows as it lacks demos, which runs no row that DSPy would not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

from optimizers.mipro.demos import DemoSet, bootstrapped_demo, labeled_demo, with_demos
from protocol.bfcl.rows import Row
from protocol.job import Bundle, Objective, Rollout


@dataclass
class _Scan:
    """One demo set in the making."""

    rows: Sequence[Row]
    size: int
    labeled: Sequence[Row] = ()  # Shown to the team while it makes this set, and used to fill the set up.
    tried: int = 0
    successes: list[Rollout] = field(default_factory=list)

    @property
    def next_rows(self) -> Sequence[Row]:
        return self.rows[self.tried : self.tried + self.size - len(self.successes)]


class Bootstrap:
    def __init__(self, objective: Objective, max_bootstrapped: int, max_labeled: int, schemas: bool) -> None:
        self.objective, self.schemas = objective, schemas
        self.max_bootstrapped, self.max_labeled = max_bootstrapped, max_labeled
        self.demo_sets: dict[str, list[DemoSet]] = {}
        self._rollouts: dict[tuple[Bundle, str], Rollout] = {}

    async def run(self, sets: int, allowance: int, rng: Random) -> None:
        scans = self._scans(sets, rng)
        while len(self._rollouts) < allowance and any(scan.next_rows for scan in scans):
            await self._advance(scans, allowance - len(self._rollouts))
        self.demo_sets = {role: [self._demos(scan, role) for scan in scans] for role in self.objective.graph.roles}
        self.objective.notes["bootstrap_rollouts"] = len(self._rollouts)

    def _scans(self, sets: int, rng: Random) -> list[_Scan]:
        """Set 0 is empty, set 1 is labels alone if there are any, set 2 keeps the order, and the others shuffle."""
        # The published split repeats requests, and a twin's demo would hand a validation row its answer.
        validation = {row.task.request_text for row in self.objective.validation}
        train = [row for row in self.objective.train if row.task.request_text not in validation]
        scans = [_Scan((), 0)]
        for number in range(1, sets):
            rows, size = list(train), self.max_bootstrapped
            if number == 1 and self.max_labeled:
                size = 0
            elif number != 2:
                rng.shuffle(rows)
                size = size and rng.randint(1, size)
            scans.append(_Scan(rows, size, rng.sample(rows, min(self.max_labeled, len(rows)))))
        return scans

    async def _advance(self, scans: Sequence[_Scan], allowance: int) -> None:
        """Sets that meet on a row share its rollout."""
        wanted = [(scan, self._teacher(scan, row), row) for scan in scans for row in scan.next_rows]
        new = {(bundle, row.id): (bundle, row) for _, bundle, row in wanted if (bundle, row.id) not in self._rollouts}
        rollouts = await self.objective.evaluate(list(new.values())[:allowance])
        self._rollouts.update(zip(new, rollouts, strict=False))
        for scan, bundle, row in wanted:
            scan.tried += 1
            if (rollout := self._rollouts.get((bundle, row.id))) and rollout.score:
                scan.successes.append(rollout)

    def _teacher(self, scan: _Scan, row: Row) -> Bundle:
        others = [labeled for labeled in scan.labeled if labeled.task.request_text != row.task.request_text]
        seed = self.objective.seed_bundle
        return Bundle({role: with_demos(prompt, self._labeled(others, role)) for role, prompt in seed.items()})

    def _demos(self, scan: _Scan, role: str) -> DemoSet:
        answers = self.objective.graph.answers(role)
        made = (bootstrapped_demo(rollout, role, answers=answers, schemas=self.schemas) for rollout in scan.successes)
        demos = tuple(demo for demo in made if demo)
        spare = [row for row in scan.labeled if all(row.id != demo.row_id for demo in demos)]
        return demos + self._labeled(spare[: max(0, self.max_labeled - len(demos))], role)

    def _labeled(self, rows: Sequence[Row], role: str) -> DemoSet:
        """A gold answer is an example only for a role that answers."""
        answers = self.objective.graph.answers(role)
        return tuple(labeled_demo(row, schemas=self.schemas) for row in rows) if answers else ()
