"""What our LangGraph teams have in common: a graph compiled once."""

import operator
from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from protocol.team import Answer, Session, Task, Turn
from topologies.base import ShippedTeam

if TYPE_CHECKING:
    from langgraph.graph import StateGraph

START, END = "__start__", "__end__"  # LangGraph's own names, without the cost of importing it.
_STEP_LIMIT = 1_000_000  # Teams end by their own caps, which name a cause.


class State(TypedDict):
    session: Session
    turns: Annotated[list[Turn], operator.add]


class LangGraphTeam(ShippedTeam):
    @abstractmethod
    def wire(self, flow: "StateGraph[Any]") -> None:
        """Add the nodes and edges. A node takes a State and returns its new turns."""

    @abstractmethod
    def conclude(self, turns: list[Turn], task: Task) -> Answer: ...

    def prepare(self) -> None:
        _ = self._compiled

    async def solve(self, task: Task, session: Session) -> tuple[Answer, list[Turn]]:
        state = await self._compiled.ainvoke({"session": session, "turns": []}, {"recursion_limit": _STEP_LIMIT})
        return self.conclude(state["turns"], task), state["turns"]

    @cached_property
    def _compiled(self) -> Any:
        from langgraph.graph import StateGraph

        flow = StateGraph(State)
        self.wire(flow)
        return flow.compile()
