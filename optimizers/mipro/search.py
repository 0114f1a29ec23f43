"""Stage 3: `dspy.MIPROv2` and Optuna's TPE choose among the pools; the Objective scores what they choose."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

import dspy
import optuna

from optimizers.mipro.demos import DemoSet, with_demos
from optimizers.mipro.library import TeamProgram, placeholder_model
from optimizers.mipro.schedule import Schedule
from optimizers.shared.bridge import Bridge
from protocol.bfcl.rows import Row
from protocol.job import Bundle, Objective

_RANDOM_OBSERVATIONS = 10  # TPE ignores scores until it has this many, the seed's included.

Scorer = Callable[[Bundle, Sequence[Row]], Awaitable[float]]


class _Stop(Exception):
    """Ends the library's loop, with the stop reason."""


class Search:
    def __init__(
        self,
        objective: Objective,
        schedule: Schedule,
        instructions: Mapping[str, Sequence[str]],
        demo_sets: Mapping[str, Sequence[DemoSet]],
        seed: int,
    ) -> None:
        self.objective, self.schedule, self.instructions, self.seed = objective, schedule, instructions, seed
        self.demo_sets = {role: list(dict.fromkeys(sets)) for role, sets in demo_sets.items()}
        self.configurations = math.prod(len(instructions[role]) * len(self.demo_sets[role]) for role in instructions)
        self.scores: dict[tuple[Bundle, str], int] = {}  # Request seeds are paired, so no row is worth running twice.
        self.minibatch_means: dict[Bundle, list[float]] = defaultdict(list)
        self.full_means: dict[Bundle, float] = {}
        self.history: list[dict[str, Any]] = []

    async def run(self) -> str:
        self.objective.notes |= {
            "instructions": self.instructions,
            "demo_rows": {
                role: [[demo.row_id for demo in demos] for demos in sets] for role, sets in self.demo_sets.items()
            },
            "evaluations": self.history,
        }
        if self.configurations == 1:
            return "no_candidates"
        await self._run_opening()
        try:
            await self._compile(self._score)
        except _Stop as stop:
            return str(stop)
        return "num_trials_complete"

    async def _run_opening(self) -> None:
        """The first trials depend on no score, so a rehearsal finds them and they run beside the seed's pass."""
        opening: dict[tuple[Bundle, str], Row] = {}
        budget, schedule, seen = self.objective.budget, self.schedule, 0

        async def note(bundle: Bundle, rows: Sequence[Row]) -> float:
            nonlocal opening, seen
            more = opening | {(bundle, row.id): row for row in rows}
            chosen_by_score = seen >= _RANDOM_OBSERVATIONS or (seen and len(rows) > schedule.trial_rows)
            if chosen_by_score or len(more) + schedule.full_pass_cost > budget.remaining:
                raise _Stop
            opening, seen = more, seen + 1
            return 0.0

        with suppress(_Stop):
            await self._compile(note)
        await self._run(opening)

    async def _score(self, bundle: Bundle, rows: Sequence[Row]) -> float:
        """A trial runs only if a full pass can still follow it, since only a full pass changes the incumbent."""
        reserve = self.schedule.full_pass_cost if len(rows) == self.schedule.trial_rows else 0
        if self.full_means and len(self._missing(bundle, rows)) + reserve > self.objective.budget.remaining:
            await self._finish_leaders()
            raise _Stop("rollout_budget_spent")
        return await self._measure(bundle, rows)

    async def _finish_leaders(self) -> None:
        rows = self.objective.validation
        for bundle in sorted(self.minibatch_means, key=lambda tried: -fmean(self.minibatch_means[tried])):
            if bundle not in self.full_means and len(self._missing(bundle, rows)) <= self.objective.budget.remaining:
                await self._measure(bundle, rows)

    async def _measure(self, bundle: Bundle, rows: Sequence[Row]) -> float:
        await self._run(self._missing(bundle, rows))
        mean = fmean(self.scores[bundle, row.id] for row in rows)
        self.history.append({"bundle": bundle.digest, "rows": len(rows), "score": mean})
        if len(rows) == self.schedule.validation_rows:
            self.full_means[bundle] = mean
        else:
            self.minibatch_means[bundle].append(mean)
        best = max(self.full_means, key=self.full_means.__getitem__)  # The earliest wins a tie, and that is the seed.
        self.objective.nominate(best, self.full_means[best])
        if self.full_means[best] == 1:
            raise _Stop("perfect_validation")
        if len(self.full_means) == self.configurations:
            raise _Stop("all_configurations_scored")
        return mean

    def _missing(self, bundle: Bundle, rows: Sequence[Row]) -> dict[tuple[Bundle, str], Row]:
        return {(bundle, row.id): row for row in rows if (bundle, row.id) not in self.scores}

    async def _run(self, wanted: Mapping[tuple[Bundle, str], Row]) -> None:
        rollouts = await self.objective.evaluate((bundle, row) for (bundle, _), row in wanted.items())
        self.scores.update(zip(wanted, (rollout.score for rollout in rollouts), strict=True))

    async def _compile(self, scorer: Scorer) -> None:
        bridge, verbosity = Bridge(), optuna.logging.get_verbosity()
        try:
            await bridge.run(lambda: _Optimizer(self, bridge, scorer).run())
        finally:
            optuna.logging.set_verbosity(verbosity)  # The library changes it for the whole process.

    def bundle_of(self, program: TeamProgram) -> Bundle:
        return Bundle(
            {
                role: with_demos(pool[int(predictor.signature.instructions)], predictor.demos)
                for (role, pool), predictor in zip(self.instructions.items(), program.roles, strict=True)
            }
        )


class _Optimizer(dspy.MIPROv2):
    """MIPROv2 on pools that are ready, with an evaluator that runs a batch at once and turns no error into 0."""

    def __init__(self, search: Search, bridge: Bridge, scorer: Scorer) -> None:
        model, candidates = placeholder_model(), search.schedule.candidates
        super().__init__(None, model, model, auto=None, num_candidates=candidates, track_stats=False)
        self._search, self._bridge, self._scorer = search, bridge, scorer

    def run(self) -> None:
        objective, schedule = self._search.objective, self._search.schedule
        self.compile(
            TeamProgram(len(objective.graph.roles)),
            trainset=list(objective.train),
            valset=list(objective.validation),
            num_trials=schedule.max_trials,
            minibatch=schedule.minibatch,
            minibatch_size=schedule.trial_rows,
            minibatch_full_eval_steps=schedule.trials_per_full_pass,
            seed=self._search.seed,
        )

    def _bootstrap_fewshot_examples(self, *_: Any, **__: Any) -> dict[int, list[DemoSet]]:
        return {index: self._search.demo_sets[role] for index, role in enumerate(self._search.instructions)}

    def _propose_instructions(self, *_: Any, **__: Any) -> dict[int, list[str]]:
        return {
            index: list(map(str, range(len(pool)))) for index, pool in enumerate(self._search.instructions.values())
        }

    def _optimize_prompt_parameters(self, program: Any, instructions: Any, demos: Any, _: Any, *rest: Any) -> Any:
        return super()._optimize_prompt_parameters(program, instructions, demos, self._evaluate, *rest)

    def _select_and_insert_instructions_and_demos(
        self, program: Any, instructions: Any, demos: Any, trial: optuna.Trial, *rest: Any
    ) -> Any:
        # Rounding breaks TPE's ties. It samples even where the choice is stored, which keeps its generator in step.
        if sampled := trial.relative_params:
            observed = [(past.params, past.value) for past in trial.study.get_trials(deepcopy=False)]
            sampled |= self._bridge.call(self._search.objective.decide, observed, sampled.copy)
        return super()._select_and_insert_instructions_and_demos(program, instructions, demos, trial, *rest)

    def _evaluate(self, program: TeamProgram, devset: Sequence[Row], **_: Any) -> Any:
        return dspy.Prediction(score=100 * self._bridge.call(self._score_program, program, devset))

    async def _score_program(self, program: TeamProgram, rows: Sequence[Row]) -> float:
        return await self._scorer(self._search.bundle_of(program), rows)

    def _perform_full_evaluation(self, trial: int, trials: int, tried: dict[str, Any], _: Any, *rest: Any) -> Any:
        """The library would give the seed a second pass, and raises when no configuration is left to give one."""
        scored = self._search.full_means
        waiting = {key: runs for key, runs in tried.items() if self._search.bundle_of(runs[0][1]) not in scored}
        return super()._perform_full_evaluation(trial, trials, waiting or tried, {}, *rest)
