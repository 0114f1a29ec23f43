"""MASPOB's knobs, and the pools of variants that its search chooses from."""

import asyncio
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from optimizers.maspob.embedding import Embedder, MiniLM
from optimizers.maspob.styles import style_direction
from optimizers.shared.rewrites import blind_rewrites
from protocol.errors import require_at_least, require_between, require_one_of
from protocol.job import Method, Objective, Plan, Problem, together


@dataclass(frozen=True, kw_only=True)
class Fit:
    """How the surrogate is trained after each pull."""

    epochs: int = 100
    standardize: bool = True
    rate: float = 0.005
    weight_decay: float = 1e-5
    dropout: float = 0.05
    patience: int = 200
    min_gain: float = 1e-10
    rate_patience: int = 30
    rate_decay: float = 0.7
    min_rate: float = 1e-5

    def __post_init__(self) -> None:
        require_at_least(2, epochs=self.epochs)
        require_at_least(1, patience=self.patience, rate_patience=self.rate_patience)
        require_between(1e-9, 1, rate=self.rate, rate_decay=self.rate_decay)
        require_between(0, 1, weight_decay=self.weight_decay, min_gain=self.min_gain, min_rate=self.min_rate)
        require_between(0, 0.9, dropout=self.dropout)
        require_one_of((True, False), standardize=self.standardize)


@dataclass(frozen=True, kw_only=True)
class Maspob(Fit, Method):
    name = "maspob"

    variants: int = 20
    attempts: int = 3
    temperature: float = 0.5
    pull_rows: int = 5
    warm_ups: int = 5
    pull_seed: bool = True
    exploration: float = 0.2
    ridge: float = 1.0
    update_weight: float = 10.0
    caution: float = 2.0
    embedding_folder: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(2, variants=self.variants)
        require_at_least(1, attempts=self.attempts, pull_rows=self.pull_rows, warm_ups=self.warm_ups)
        require_between(0, 2, temperature=self.temperature)
        require_between(0, 100, exploration=self.exploration, caution=self.caution)
        require_between(0.001, 1000, ridge=self.ridge, update_weight=self.update_weight)
        require_one_of((True, False), pull_seed=self.pull_seed)

    async def optimize(self, objective: Objective) -> str:
        if objective.budget.remaining < self._minimum_budget:
            return "budget_too_small"
        await asyncio.to_thread(self.prepare)
        from optimizers.maspob.search import Search

        pools = await together(self._pool(objective, role) for role in objective.graph.roles)
        objective.notes["pools"] = dict(zip(objective.graph.roles, pools, strict=True))
        if all(len(pool) == 1 for pool in pools):
            return "no_proposals"
        embeddings = [await asyncio.to_thread(self.embedder.embed, pool) for pool in pools]
        await Search(self, objective, pools, embeddings).run()
        return "rollout_budget_spent"

    def plan(self, problem: Problem) -> Plan:
        return Plan(
            f"{-(-problem.budget // self.pull_rows)} pulls of up to {self.pull_rows} train rows, "
            f"{self.warm_ups_for(problem.budget)} of them to warm up, among {self.variants} prompts a role",
            rollouts=problem.budget,
            minimum_budget=self._minimum_budget,
            reflection_requests=(self.variants - 1) * len(problem.graph.roles),
        )

    def prepare(self) -> None:
        self.embedder.prepare()
        import_module("optimizers.maspob.search")

    @property
    def embedder(self) -> Embedder:
        """Override this to use another embedding model."""
        return MiniLM(self.embedding_folder)

    def warm_ups_for(self, budget: int) -> int:
        return min(self.warm_ups, max(1, budget // self.pull_rows - 1))

    @property
    def _minimum_budget(self) -> int:
        return self.pull_rows + 1 if self.pull_seed else 1

    async def _pool(self, objective: Objective, role: str) -> list[str]:
        rewrites = await blind_rewrites(
            objective,
            role,
            self.variants - 1,
            direction=partial(style_direction, objective.seed, role),
            temperature=self.temperature,
            attempts=self.attempts,
        )
        return [objective.seed_bundle[role], *rewrites]
