"""A pipeline of stages, on LangGraph."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

from protocol.team import Answer, Task, TeamGraph, Turn
from topologies.langgraph_team import START, LangGraphTeam, State
from topologies.sequential.stages import final_answer, stage_graph, stage_message


@dataclass
class Sequential(LangGraphTeam):
    topology = "sequential"

    size: int = 4

    @cached_property
    def graph(self) -> TeamGraph:
        return stage_graph(self.size)

    def wire(self, flow: Any) -> None:
        for earlier, stage in pairwise([START, *self.graph.roles]):
            flow.add_node(stage, partial(self._run_stage, stage))
            flow.add_edge(earlier, stage)

    def conclude(self, turns: list[Turn], task: Task) -> Answer:
        return final_answer(turns, task)

    async def _run_stage(self, stage: str, state: State) -> dict[str, list[Turn]]:
        session = state["session"]
        if not session.is_active(stage):
            return {"turns": []}
        return {"turns": [await session.ask(stage, stage_message(stage, session.task, state["turns"]))]}
