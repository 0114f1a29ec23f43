"""The one door of a method. Budget, seeds and replay live behind it; test rows are not there."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from protocol.bfcl.rows import Row
from protocol.concurrency import together
from protocol.hashing import stable_seed
from protocol.job.budget import Budget
from protocol.job.decisions import Decisions
from protocol.job.progress import Progress
from protocol.models.chat import Reply, Request, Sampling, user
from protocol.models.client import ChatClient
from protocol.models.fitting import Brief, send_fitted
from protocol.models.proposals import HOW_TO_REPLY, Rejection, read_proposal
from protocol.models.usage import Purpose
from protocol.rollout import Rollout, Runner, Trial
from protocol.team import Bundle


def mean_score(rollouts: Sequence[Rollout]) -> float:
    return sum(rollout.score for rollout in rollouts) / len(rollouts)


class Objective:
    def __init__(
        self,
        runner: Runner,
        reflector: ChatClient,
        *,
        train: Sequence[Row],
        validation: Sequence[Row],
        seed_bundle: Bundle,
        budget: int,
        progress: Progress,
        decisions: Decisions,
    ) -> None:
        self.train, self.validation = tuple(train), tuple(validation)
        self.graph = runner.team.graph
        self.seed = runner.seed
        self.seed_bundle = self.incumbent = seed_bundle
        self.budget = Budget(budget)
        self.notes: dict[str, Any] = {}  # JSON values that the method wants kept in optimization.json.
        self.curve: list[dict[str, Any]] = []
        self.proposals: Counter[str] = Counter()
        self._runner, self._reflector, self._progress, self._decisions = runner, reflector, progress, decisions
        self._row_ids = {row.id for row in (*train, *validation)}
        self._maskable = {agent.name for agent in self.graph.agents if agent.maskable}

    async def evaluate(self, trials: Iterable[Trial | tuple[Bundle, Row]]) -> list[Rollout]:
        """Run a batch concurrently and return it in order. Raises BudgetSpent if it does not fit whole.

        Concurrent chains of batches must share out the budget beforehand, or timing decides which is refused.
        """
        batch = [trial if isinstance(trial, Trial) else Trial(*trial) for trial in trials]
        for trial in batch:
            self._check_bundle(trial.bundle)
            if trial.row.id not in self._row_ids:
                raise ValueError(f"{trial.row.id} is neither a train nor a validation row")
            if not trial.masked <= self._maskable:
                raise ValueError(f"the team cannot run without {sorted(trial.masked - self._maskable)}")
        self.budget.reserve(len(batch))
        return await together(self._progress.counting(self._runner.rollout(trial)) for trial in batch)

    async def run(self, bundle: Bundle, rows: Iterable[Row], *, draw: int = 0) -> list[Rollout]:
        """`evaluate` for one bundle."""
        return await self.evaluate(Trial(bundle, row, draw) for row in rows)

    async def reflect(
        self,
        brief: Brief,
        *,
        temperature: float,
        top_p: float = 1.0,
        system: str = "",
        draw: object = 0,
        max_tokens: int | None = None,
        model: Literal["reflection", "task"] = "reflection",
        purpose: Purpose = "reflection",
    ) -> Reply:
        """An uncharged request, fitted to the window. The same brief and `draw` give the same reply."""

        async def send(text: str) -> Reply:
            messages = [{"role": "system", "content": system}, user(text)]
            seed = stable_seed(self.seed, "reflect", draw)
            exchange = await client.chat(Request(messages, Sampling(temperature, top_p), seed, (), max_tokens))
            self._runner.usage.record(purpose, exchange)
            return exchange.reply

        client = self._reflector if model == "reflection" else self._runner.client
        cap = max_tokens or client.model.max_tokens
        return await send_fitted(brief, send, window=await client.window(), cap=cap, reserved=len(system))

    async def propose(self, brief: Brief, *, temperature: float, draw: object = 0) -> str | None:
        """Ask for one piece of prompt text. None if the reply was truncated, empty or undelimited."""
        parts = [brief] if isinstance(brief, str) else brief
        return self.read_proposal(await self.reflect([*parts, HOW_TO_REPLY], temperature=temperature, draw=draw))

    def read_proposal(self, reply: Reply) -> str | None:
        proposal = read_proposal(reply)
        if isinstance(proposal, Rejection):
            self.proposals[proposal.value] += 1
            return None
        self.proposals["usable"] += 1
        return proposal

    def reject_proposal(self, reason: str) -> None:
        """Count a proposal that was read as usable as rejected, for a reason of the method's own."""
        self.proposals["usable"] -= 1
        self.proposals[reason] += 1

    async def decide(self, grounds: object, choose: Callable[[], object]) -> Any:
        """The JSON value that `choose` gives, in a thread, or that it gave on these grounds in an earlier attempt.

        For a choice that is slow or rests on floating point. `grounds` is JSON, and holds all that it depends on.
        """
        return await self._decisions.decide(grounds, choose)

    def nominate(self, bundle: Bundle, score: float | None = None) -> None:
        """Name the best bundle so far, with the method's own estimate of its accuracy."""
        self._check_bundle(bundle)
        self.incumbent = bundle
        spent = {"rollouts": self.budget.charged, "tokens": self._runner.usage.tokens}
        self.curve.append({**spent, "score": None if score is None else float(score), "bundle": bundle.digest})
        self._progress.show_best(score)

    def system_prompt(self, role: str, prompt: str, row: Row) -> str:
        """What an agent in this role would be sent: the prompt inside the team's contract and notes."""
        return self._runner.team.system_prompt(role, prompt, row.task)

    def _check_bundle(self, bundle: Bundle) -> None:
        if set(bundle) != set(self.graph.roles) or not all(bundle.values()):
            raise ValueError(f"a bundle needs a non-empty prompt for each of {self.graph.roles} and no other")
