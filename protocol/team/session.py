"""A team's line to the model for one task, and the transcript that results."""

from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from protocol.bfcl.calls import read_native, read_text
from protocol.bfcl.task import Answer, Task
from protocol.hashing import stable_seed
from protocol.models.chat import Message, Reply, Request, Sampling, Tool, as_text, user
from protocol.team.base import Team
from protocol.team.bundle import Bundle


@dataclass(frozen=True)
class Turn:
    """One model request of one agent."""

    agent: str
    role: str
    step: int
    system: str
    messages: tuple[Message, ...]
    reply: Reply
    answer: Answer  # The calls that this reply holds, read as the team's own answer would be.

    @property
    def text(self) -> str:
        return self.reply.text

    @property
    def input(self) -> str:
        return as_text(self.messages)

    @property
    def output(self) -> str:
        """What the agent said and called, without its reasoning."""
        calls = [f"{call.name}({call.arguments})" for call in self.reply.tool_calls]
        return "\n".join([self.text, *calls]).strip()

    def as_record(self) -> dict[str, Any]:
        return {
            "agent": self.agent,
            "role": self.role,
            "step": self.step,
            "system": self.system,
            "input": self.input,
            "output": self.output,
            "reasoning": self.reply.reasoning,
            "finish_reason": self.reply.finish_reason,
            "lowered_cap": self.reply.lowered_cap,
            "prompt_tokens": self.reply.prompt_tokens,
            "completion_tokens": self.reply.completion_tokens,
        }


class Session:
    def __init__(
        self,
        team: Team,
        task: Task,
        bundle: Bundle,
        *,
        chat: Callable[[Request], Awaitable[Reply]],
        sampling: Sampling,
        seed: int,
        masked: frozenset[str] = frozenset(),
    ) -> None:
        self.team, self.task, self.bundle = team, task, bundle
        self._chat, self._sampling, self._seed, self._masked = chat, sampling, seed, masked
        self._asked: Counter[str] = Counter()
        self._stages: dict[Hashable, int] = {}
        self._turns: dict[tuple[int, int, int], Turn] = {}

    def is_active(self, agent: str) -> bool:
        """False for a maskable agent that this rollout must do without."""
        return agent not in self._masked

    @property
    def active_agents(self) -> list[str]:
        return [agent.name for agent in self.team.graph.agents if self.is_active(agent.name)]

    def system_prompt(self, agent: str) -> str:
        role = self.team.graph.agent(agent).role
        return self.team.system_prompt(role, self.bundle[role], self.task)

    async def ask(
        self,
        agent: str,
        messages: str | Sequence[Message],
        *,
        tools: Sequence[Tool] = (),
        system: str | None = None,
        stage: Hashable = None,
    ) -> Turn:
        """One request for `agent`, under its system prompt unless a framework has framed that as `system`.

        Agents that are asked concurrently pass the same `stage`, which lists their turns by position
        instead of by timing.
        """
        if not self.is_active(agent):
            raise RuntimeError(f"{agent} is masked in this rollout; check session.is_active first")
        position, number = self.team.graph.positions[agent], self._asked[agent]
        self._asked[agent] += 1
        place = self._stages.setdefault(object() if stage is None else stage, len(self._stages))
        system = self.system_prompt(agent) if system is None else system
        history = (user(messages),) if isinstance(messages, str) else tuple(messages)
        seed = stable_seed(self._seed, self.task.step, position, number)
        reply = await self._chat(
            Request([{"role": "system", "content": system}, *history], self._sampling, seed, tools)
        )
        # An agent that writes its answer may have been offered the functions too, and then its calls count.
        natively = self.team.native or bool(tools and reply.tool_calls)
        read = read_native if natively and tuple(tools) == self.task.tools else read_text
        role = self.team.graph.agents[position].role
        turn = Turn(agent, role, self.task.step, system, history, reply, read(reply, self.task))
        self._turns[place, position, number] = turn
        return turn

    @property
    def transcript(self) -> tuple[Turn, ...]:
        return tuple(self._turns[key] for key in sorted(self._turns))
