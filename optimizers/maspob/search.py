"""MASPOB's loop: pull a combination, refit the surrogate, and sweep the roles for the next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from random import Random
from typing import TYPE_CHECKING, Any

import numpy as np

from optimizers.maspob.bandit import Uncertainty, lower_bound, sweep
from optimizers.maspob.network import Array
from optimizers.maspob.surrogate import Combination, Surrogate, neighbours_of
from protocol.bfcl.rows import Row
from protocol.hashing import digest, stable_seed
from protocol.job import Bundle, Objective, Trial, mean_score, together

if TYPE_CHECKING:
    from optimizers.maspob.method import Maspob


@dataclass
class _Record:
    """All pulls of one combination."""

    solved: int = 0
    rollouts: int = 0
    rows: set[str] = field(default_factory=set)

    @property
    def mean(self) -> float:
        return self.solved / self.rollouts


class Search:
    def __init__(
        self, knobs: "Maspob", objective: Objective, pools: Sequence[Sequence[str]], embeddings: Sequence[Array]
    ) -> None:
        self.knobs, self.objective, self.pools = knobs, objective, pools
        self.sizes = [len(pool) for pool in pools]
        self.pools_digest = digest(pools)
        seed = stable_seed(objective.seed, "surrogate")
        self.surrogate = Surrogate(embeddings, neighbours_of(objective.graph), knobs, seed)
        self.uncertainty = Uncertainty(embeddings, ridge=knobs.ridge, weight=knobs.update_weight)
        self.queue = _row_queue(objective.train, Random(stable_seed(objective.seed, "rows")))
        self.records: dict[Combination, _Record] = {}
        self.pulls: list[dict[str, Any]] = []

    async def run(self) -> None:
        self.objective.notes["pulls"] = self.pulls
        await self._pull(self._warm_ups())
        if seed_record := self.records.get((0,) * len(self.pools)):
            self.objective.nominate(self.objective.seed_bundle, seed_record.mean)
        current = await self._refit()
        while self.objective.budget.remaining:
            await self._pull([current])
            current = await self._refit(current)

    def _warm_ups(self) -> list[Combination]:
        random = Random(stable_seed(self.objective.seed, "warm-up"))
        pulls = self.knobs.warm_ups_for(self.objective.budget.remaining)
        drawn = [tuple(map(random.randrange, self.sizes)) for _ in range(pulls)]
        return [(0,) * len(self.pools), *drawn[1:]] if self.knobs.pull_seed else drawn

    def _upper_bound(self, combinations: Sequence[Combination]) -> Array:
        bonus = self.knobs.exploration * np.sqrt(self.uncertainty.variance(combinations))
        return np.asarray(self.surrogate.predict(combinations) + bonus)

    async def _pull(self, combinations: Sequence[Combination]) -> None:
        size = min(self.knobs.pull_rows, self.objective.budget.remaining)
        batches = [
            [Trial(bundle, row, draw) for row, draw in islice(self.queue, size)]
            for bundle in map(self._bundle, combinations)
        ]
        results = await together(map(self.objective.evaluate, batches))
        for combination, rollouts in zip(combinations, results, strict=True):
            record = self.records.setdefault(combination, _Record())
            record.solved += sum(rollout.score for rollout in rollouts)
            record.rollouts += len(rollouts)
            record.rows.update(rollout.row.id for rollout in rollouts)
            self.uncertainty.observe(combination)
            self.pulls.append({"variants": list(combination), "score": mean_score(rollouts)})

    async def _refit(self, last: Combination | None = None) -> Combination:
        """Fit, nominate, and return the combination to pull next."""
        choice = await self.objective.decide([self.pools_digest, self.pulls], partial(self._choose, last))
        best = tuple(choice["best"])
        self.objective.nominate(self._bundle(best), choice["estimate"])
        record = self.records[best]
        self.objective.notes["incumbent"] = {"variants": list(best), "rollouts": record.rollouts, "mean": record.mean}
        return tuple(choice["next"])

    def _choose(self, last: Combination | None) -> dict[str, Any]:
        """The sweep starts from the last pull, or after the warm-ups from the one with the highest estimate."""
        pulled, records = list(self.records), self.records.values()
        self.surrogate.fit(pulled, [record.mean for record in records], [record.rollouts for record in records])
        estimates = self.surrogate.predict(pulled)
        # The surrogate can memorize a lucky pull, so an estimate counts only as far as rows stand behind it.
        rows = np.array([len(record.rows) for record in records])
        best = int(lower_bound(estimates, rows, self.knobs.caution).argmax())
        following = sweep(last or pulled[int(estimates.argmax())], self.sizes, self._upper_bound)
        return {"best": pulled[best], "estimate": float(estimates[best]), "next": following}

    def _bundle(self, combination: Combination) -> Bundle:
        choices = zip(self.objective.graph.roles, self.pools, combination, strict=True)
        return Bundle({role: pool[variant] for role, pool, variant in choices})


def _row_queue(rows: Sequence[Row], random: Random) -> Iterator[tuple[Row, int]]:
    """Shuffled passes without end. Each has its own draw, or a row that came round again would be a replay."""
    for draw in count():
        for row in random.sample(rows, len(rows)):
            yield row, draw
