"""MASPO's loop: the roles take turns, each refreshing its beam and then growing it for a few steps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING, Any

from optimizers.maspo.proposer import proposal_brief
from optimizers.maspo.reward import Judge
from optimizers.maspo.wiring import predecessors, turn_order
from protocol.bfcl.rows import Row
from protocol.hashing import stable_seed
from protocol.job import Bundle, Objective, Rollout, together

if TYPE_CHECKING:
    from optimizers.maspo.method import Maspo

_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Node:
    prompt: str
    score: float = 0.0  # The sum of the rewards along its line of descent, since the last refresh.
    misaligned: Sequence[Row] = ()


@dataclass
class Beam:
    nodes: list[Node]
    best_score: float = 0.0
    depth: int = 0
    barren_steps: int = 0  # In a row, with no proposal that could run.
    misaligned: Sequence[Row] = ()


class Search:
    def __init__(self, knobs: "Maspo", objective: Objective) -> None:
        self.knobs, self.objective, self.judge = knobs, objective, Judge(knobs, objective)
        self.anchor = objective.seed_bundle
        self.beams = {role: Beam([Node(self.anchor[role])]) for role in turn_order(objective.graph)}
        self.random = Random(stable_seed(objective.seed, "minibatches"))
        self.most_rows, self.fewest_rows = knobs.batch_sizes(len(objective.train))
        self.scores: dict[Bundle, dict[str, int]] = defaultdict(dict)  # By row.
        self.steps: list[dict[str, Any]] = []

    async def run(self) -> str:
        self.objective.notes.update(steps=self.steps, judgments=self.judge.counts)
        while roles := [role for role in self.beams if self._is_open(role)]:
            for role in roles:
                if self.beams[role].depth:
                    await self.refresh(role)
                for _ in range(self.knobs.steps_per_turn):
                    if self._is_open(role) and not await self.step(role):
                        return "budget"
        deep = all(beam.depth == self.knobs.max_depth for beam in self.beams.values())
        return "maximum_search_depth" if deep else "no_proposals"

    async def step(self, role: str) -> bool:
        """Expand each node that the budget allows. False if it allows none."""
        beam, left = self.beams[role], self.objective.budget.remaining
        batches: list[list[Row]] = []
        runs = 1 + self.knobs.offspring
        while len(batches) < len(beam.nodes) and (size := min(self.most_rows, left // runs)) >= self.fewest_rows:
            batches.append(self._minibatch(role, size))
            left -= size * runs
        if not batches:
            return False
        families = await together(self._expand(role, place, rows) for place, rows in enumerate(batches))
        emitted = [node for nodes, _ in families for node in nodes]
        rewards = [reward for _, family in families for reward in family]
        beam.nodes = self._fittest([*emitted, *beam.nodes[len(batches) :]])
        beam.depth += 1
        beam.barren_steps = 0 if rewards else beam.barren_steps + 1
        if not self.steps:
            self._nominate()  # The seed, which now has a score.
        self._conclude(role, {"kind": "step", "rewards": rewards})
        return True

    async def refresh(self, role: str) -> None:
        """Other roles may have changed, so score the beam anew against the anchor."""
        beam, held = self.beams[role], self.anchor[role]
        rivals = list(dict.fromkeys(node.prompt for node in beam.nodes if node.prompt != held))
        size = min(self.most_rows, self.objective.budget.remaining // (1 + len(rivals)))
        beam.best_score = 0
        if not rivals or size < self.fewest_rows:
            beam.nodes = self._fittest([Node(prompt) for prompt in (held, *rivals)])
            return
        rows = self.random.sample(self.objective.train, size)
        anchor, *others = await together(self._run(role, prompt, rows) for prompt in (held, *rivals))
        verdicts = await together(self.judge.compare(role, other, anchor, look_ahead=False) for other in others)
        rewards = [reward for reward, _ in verdicts]
        beam.nodes = self._fittest([Node(held), *map(Node, rivals, rewards)])
        self._conclude(role, {"kind": "refresh", "rewards": rewards})

    async def _expand(self, role: str, place: int, rows: Sequence[Row]) -> tuple[list[Node], list[float]]:
        """The nodes that one node emits, and the rewards of the proposals that ran."""
        beam, offspring = self.beams[role], self.knobs.offspring
        parent = beam.nodes[place]
        traces = await self._run(role, parent.prompt, rows)
        # Traces are dealt out in turn, so that each proposal sees some of the misaligned rows, which come first.
        proposals = await together(
            self._propose(role, parent.prompt, traces[n::offspring] or traces, (role, beam.depth, place, n))
            for n in range(offspring)
        )
        prompts = list(dict.fromkeys(filter(None, proposals)))
        verdicts = await together(self._try(role, prompt, traces) for prompt in prompts)
        emitted = [
            Node(prompt, parent.score + reward, misaligned) if reward > 0 else parent
            for prompt, (reward, misaligned) in zip(prompts, verdicts, strict=True)
        ]
        return [*emitted, *([parent] if None in proposals else [])], [reward for reward, _ in verdicts]

    async def _propose(self, role: str, parent: str, traces: Sequence[Rollout], draw: object) -> str | None:
        brief = proposal_brief(self.objective, role, parent, traces, self.knobs.feedback)
        proposal = await self.objective.propose(brief, temperature=self.knobs.temperature, draw=draw)
        prompt = proposal and self.anchor.with_prompt(role, proposal)[role]
        if prompt == parent:
            self.objective.reject_proposal("unchanged")
            return None
        return prompt

    async def _try(self, role: str, prompt: str, traces: Sequence[Rollout]) -> tuple[float, list[Row]]:
        return await self.judge.compare(role, await self._run(role, prompt, [trace.row for trace in traces]), traces)

    async def _run(self, role: str, prompt: str, rows: Sequence[Row]) -> list[Rollout]:
        bundle = self.anchor.with_prompt(role, prompt)
        rollouts = await self.objective.run(bundle, rows)
        self.scores[bundle].update((rollout.row.id, rollout.score) for rollout in rollouts)
        return rollouts

    def _minibatch(self, role: str, size: int) -> list[Row]:
        """Rows that the predecessors found misaligned, then others."""
        speakers = predecessors(self.objective.graph, role)
        hard = {row.id: row for speaker in speakers for row in self.beams[speaker].misaligned}
        injected = min(self.knobs.misaligned_injected, size)
        shuffled = self.random.sample(list(hard.values()), len(hard))
        others = [row for row in self.objective.train if row.id not in hard]
        filling = self.random.sample(others, min(size, len(others)))
        # A train split this small has too few other rows to do without the rest of the hard ones.
        return [*shuffled[:injected], *filling, *shuffled[injected:]][:size]

    def _fittest(self, nodes: Sequence[Node]) -> list[Node]:
        ranked = sorted(nodes, key=lambda node: -node.score)
        if self.knobs.distinct_beam:
            ranked = [node for n, node in enumerate(ranked) if all(node.prompt != o.prompt for o in ranked[:n])]
        return ranked[: self.knobs.beam_width]

    def _conclude(self, role: str, note: dict[str, Any]) -> None:
        """Put the beam's leader into the anchor if it has passed the role's best."""
        beam = self.beams[role]
        leader = beam.nodes[0]
        if advanced := leader.score > beam.best_score + _TOLERANCE:
            self.anchor, beam.best_score = self.anchor.with_prompt(role, leader.prompt), leader.score
            beam.misaligned = leader.misaligned or beam.misaligned
        self.steps.append({"role": role, **note, "advanced": advanced})
        self._nominate()

    def _nominate(self) -> None:
        self.objective.nominate(self.anchor, fmean(self.scores[self.anchor].values()))

    def _is_open(self, role: str) -> bool:
        beam = self.beams[role]
        return beam.depth < self.knobs.max_depth and beam.barren_steps < self.knobs.patience
