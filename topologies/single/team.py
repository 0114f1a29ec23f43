"""One agent with the row's functions as tools."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from protocol.team import Agent, Answer, Task, TeamGraph, Turn
from topologies.langgraph_team import LangGraphTeam, State
from topologies.wiring import chain


@dataclass
class Single(LangGraphTeam):
    topology = "single"
    native = True
    sizes = (1,)
    formats = ("freeform",)

    size: int = 1

    @cached_property
    def graph(self) -> TeamGraph:
        solver = Agent("solver", "chooses the functions and fills in their arguments", answers=True, maskable=True)
        return TeamGraph((solver,), summary="One agent answers with native tool calls in a single reply.")

    def wire(self, flow: Any) -> None:
        chain(flow, {"solver": self._solve})

    def conclude(self, turns: list[Turn], task: Task) -> Answer:
        return turns[0].answer

    async def _solve(self, state: State) -> dict[str, list[Turn]]:
        session = state["session"]
        return {"turns": [await session.ask("solver", session.task.messages, tools=session.task.tools)]}
