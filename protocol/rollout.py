"""One team on one row, scored. The protocol, the runners and the panels all come through here."""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from protocol.bfcl.checker import Verdict
from protocol.bfcl.rows import Row
from protocol.bfcl.sources import short_id
from protocol.bfcl.task import Answer, Cause, Task
from protocol.hashing import stable_seed
from protocol.models.chat import Reply, Request, Sampling
from protocol.models.client import ChatClient
from protocol.models.usage import Usage
from protocol.team import Bundle, Session, Team, Turn


@dataclass(frozen=True)
class Trial:
    """A rollout to be made."""

    bundle: Bundle
    row: Row
    draw: int = 0  # Another number gives a fresh sample; the same one pairs rollouts across bundles.
    masked: frozenset[str] = frozenset()  # Maskable agents to do without.


@dataclass(frozen=True)
class Rollout:
    row: Row
    answer: Answer
    verdict: Verdict
    transcript: tuple[Turn, ...]

    @property
    def score(self) -> int:
        return self.verdict.score

    def turns_of(self, role: str) -> tuple[Turn, ...]:
        return tuple(turn for turn in self.transcript if turn.role == role)

    def as_record(self) -> dict[str, Any]:
        """The one record shape of every results file. A token count is null if a server left it out."""
        replies = [turn.reply for turn in self.transcript]
        answered = [reply for reply in replies if not reply.overflow]
        prompt_tokens = _total([reply.prompt_tokens for reply in answered])
        completion_tokens = _total([reply.completion_tokens for reply in answered])
        return {
            "id": self.row.id,
            "category": self.row.category,
            "valid": bool(self.score),
            "error_type": self.verdict.cause,
            "diagnosis": self.verdict.diagnosis,
            "model_output": self.answer.calls,
            "truncated": any(reply.truncated for reply in replies),
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": _total([prompt_tokens, completion_tokens]),
            "n_llm_calls": len(replies),
            "details": dict(self.answer.details),
        }


@dataclass(frozen=True)
class Runner:
    team: Team
    client: ChatClient
    sampling: Sampling
    seed: int
    usage: Usage
    _turnstile: asyncio.Lock = field(default_factory=asyncio.Lock, init=False, repr=False, compare=False)

    async def rollout(self, trial: Trial) -> Rollout:
        # One rollout starts at a time, so the first requests are on their way while later ones are being made.
        # Started together, a batch would move in step, and our work would add to the server's instead of overlapping.
        async with self._turnstile:
            await asyncio.sleep(0)
        transcript: list[Turn] = []
        number = self.client.watch.begin_row()
        answer, verdict = await trial.row.play(partial(self.step, trial, transcript))
        self.client.watch.end_row(number, () if verdict.score else (turn.reply for turn in transcript))
        return Rollout(trial.row, answer, verdict, tuple(transcript))

    async def step(self, trial: Trial, transcript: list[Turn], task: Task) -> Answer:
        """The team's answer to one task: a whole single-turn row, or one step of a multi-turn one."""
        if len(trial.masked) == len(self.team.graph.agents):
            return Answer(fault=Cause.NO_CALL)
        # Neither the bundle nor the method enters the seed, so comparisons are paired.
        seed = stable_seed(self.seed, short_id(task.id), trial.draw)
        session = Session(
            self.team,
            task,
            trial.bundle,
            chat=self._chat,
            sampling=self.sampling,
            seed=seed,
            masked=trial.masked,
        )
        try:
            answer = await self.team.run(task, session)
        finally:
            self.client.raise_if_failed()
        transcript.extend(session.transcript)
        return answer

    async def _chat(self, request: Request) -> Reply:
        exchange = await self.client.chat(request)
        self.usage.record("task", exchange)
        return exchange.reply


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(count or 0 for count in counts)
