"""A manager who delegates through tool calls, on LangGraph."""

from typing import Any

from protocol.concurrency import together
from protocol.team import Answer, Task, Turn
from topologies.centralized.langgraph.delegation import (
    DELEGATION_NOTE,
    delegated_workers,
    delegation_tool,
    manager_history,
    worker_message,
)
from topologies.centralized.roles import MANAGER, Star, final_answer
from topologies.langgraph_team import END, START, LangGraphTeam, State


class Centralized(Star, LangGraphTeam):
    delegation_note = DELEGATION_NOTE

    def wire(self, flow: Any) -> None:
        flow.add_node("manager", self._manage)
        flow.add_node("workers", self._work)
        flow.add_edge(START, "manager")
        flow.add_conditional_edges("manager", self._route, ["workers", END])
        flow.add_edge("workers", "manager")

    def conclude(self, turns: list[Turn], task: Task) -> Answer:
        return final_answer(turns, task, str(self._termination(turns, task)))

    async def _manage(self, state: State) -> dict[str, list[Turn]]:
        session = state["session"]
        workers = [name for name in session.active_agents if name != MANAGER]
        history = manager_history(self, self.opening(session.task, workers), state["turns"])
        return {"turns": [await session.ask(MANAGER, history, tools=[delegation_tool(name) for name in workers])]}

    async def _work(self, state: State) -> dict[str, list[Turn]]:
        session, turns = state["session"], state["turns"]
        asks = (
            session.ask(name, worker_message(self, session.task, turns, name), stage=len(turns))
            for name in delegated_workers(turns[-1], session.active_agents)
        )
        return {"turns": await together(asks)}

    async def _route(self, state: State) -> str:
        return END if self._termination(state["turns"], state["session"].task) else "workers"

    def _termination(self, turns: list[Turn], task: Task) -> str | None:
        reminded = any(turn.agent == MANAGER and not turn.reply.tool_calls for turn in turns[:-1])
        return self.termination(turns, task, delegates=bool(turns[-1].reply.tool_calls), reminded=reminded)
