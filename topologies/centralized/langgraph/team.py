"""A manager who delegates through tool calls, on LangGraph."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from protocol.concurrency import together
from protocol.errors import require_at_least
from protocol.team import Answer, Cause, Task, TeamGraph, Turn
from protocol.team.contract import with_contract
from topologies.centralized.langgraph.delegation import (
    DELEGATION_NOTE,
    delegated_workers,
    delegation_tool,
    manager_history,
    worker_message,
)
from topologies.centralized.roles import (
    LIST_WRITERS,
    MANAGER,
    STOP_NOTE,
    final_answer,
    has_answer,
    says_stop,
    star_graph,
)
from topologies.langgraph_team import END, START, LangGraphTeam, State
from topologies.layouts import paragraphs


@dataclass
class Centralized(LangGraphTeam):
    topology = "centralized"

    size: int = 4
    turn_cap: int = 24

    def __post_init__(self) -> None:
        require_at_least(1, turn_cap=self.turn_cap)

    @cached_property
    def graph(self) -> TeamGraph:
        return star_graph(self.size)

    @property
    def requests_per_row(self) -> int:
        return 2 * self.size - 1

    def system_prompt(self, role: str, prompt: str, task: Task) -> str:
        if role in LIST_WRITERS:
            return with_contract(prompt, task, native=False)
        framed = super().system_prompt(role, prompt, task)
        return paragraphs(framed, DELEGATION_NOTE, STOP_NOTE) if role == MANAGER else framed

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
        history = manager_history(session.task, state["turns"], workers, complete=len(workers) == self.size - 1)
        return {"turns": [await session.ask(MANAGER, history, tools=[delegation_tool(name) for name in workers])]}

    async def _work(self, state: State) -> dict[str, list[Turn]]:
        session, turns = state["session"], state["turns"]
        asks = (
            session.ask(name, worker_message(session.task, turns, name), stage=len(turns))
            for name in delegated_workers(turns[-1], session.active_agents)
        )
        return {"turns": await together(asks)}

    async def _route(self, state: State) -> str:
        return END if self._termination(state["turns"], state["session"].task) else "workers"

    def _termination(self, turns: list[Turn], task: Task) -> str | None:
        """Why the run ends after the manager's latest reply, if it does."""
        latest = turns[-1]
        delegates = bool(latest.reply.tool_calls)
        if latest.answer.fault in (Cause.TRUNCATED, Cause.CONTEXT_OVERFLOW):
            return latest.answer.fault
        if says_stop(latest) and (latest.answer.calls or not delegates):
            return "stop_word"
        if not delegates and has_answer(latest, task):
            return "answered"
        # A manager who neither delegates nor answers is reminded once.
        if not delegates and any(turn.agent == MANAGER and not turn.reply.tool_calls for turn in turns[:-1]):
            return "no_answer"
        return Cause.TURN_CAP if len(turns) >= self.turn_cap else None
