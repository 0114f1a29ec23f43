"""A pipeline of stages, on LangGraph."""

from functools import partial
from typing import Any

from protocol.team import Answer, Task, Turn
from topologies.langgraph_team import LangGraphTeam, State
from topologies.sequential.stages import Pipeline, final_answer, stage_message
from topologies.wiring import chain


class Sequential(Pipeline, LangGraphTeam):
    def wire(self, flow: Any) -> None:
        chain(flow, {stage: partial(self._run_stage, stage) for stage in self.graph.roles})

    def conclude(self, turns: list[Turn], task: Task) -> Answer:
        return final_answer(turns, task)

    async def _run_stage(self, stage: str, state: State) -> dict[str, list[Turn]]:
        session = state["session"]
        if not session.is_active(stage):
            return {"turns": []}
        message = stage_message(stage, session.task, *map(self.quote, state["turns"]))
        return {"turns": [await session.ask(stage, message)]}
