"""Replicas that answer blind to each other, and a vote."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from protocol.concurrency import together
from protocol.team import Agent, Answer, Task, TeamGraph, Turn, vote
from topologies.langgraph_team import LangGraphTeam, State
from topologies.wiring import chain


@dataclass
class Independent(LangGraphTeam):
    topology = "independent"
    native = True

    @cached_property
    def graph(self) -> TeamGraph:
        duty = "chooses the functions and fills in their arguments, without seeing the other replicas"
        return TeamGraph(
            tuple(
                Agent(f"caller_{n}", duty, answers=True, maskable=True, shares="caller")
                for n in range(1, self.size + 1)
            ),
            summary="Replicas answer separately with native tool calls; the most common call list is submitted.",
        )

    def wire(self, flow: Any) -> None:
        chain(flow, {"replicas": self._answer})

    def conclude(self, turns: list[Turn], task: Task) -> Answer:
        return vote({turn.agent: turn.answer for turn in turns}, task)

    async def _answer(self, state: State) -> dict[str, list[Turn]]:
        session, task = state["session"], state["session"].task
        asks = (session.ask(name, task.messages, tools=task.tools, stage=0) for name in session.active_agents)
        return {"turns": await together(asks)}
