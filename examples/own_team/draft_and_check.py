"""Your own LangGraph graph, made optimizable: one agent drafts the calls and another checks them."""

from typing import Any, TypedDict

from langgraph.graph import START, StateGraph

from protocol.team import Agent, Answer, Bundle, Session, Task, Team, TeamGraph, Turn


class State(TypedDict):
    session: Session
    brief: str
    latest: Turn


async def drafter(state: State) -> dict[str, Turn]:
    return {"latest": await state["session"].ask("drafter", state["brief"])}


async def checker(state: State) -> dict[str, Turn]:
    return {"latest": await state["session"].ask("checker", f"{state['brief']}\n\nDRAFT:\n{state['latest'].text}")}


FLOW: Any = StateGraph(State).add_sequence([drafter, checker]).add_edge(START, "drafter").compile()


class DraftAndCheck(Team):
    topology = "draft_and_check"
    graph = TeamGraph((Agent("drafter"), Agent("checker", answers=True)), edges=(("drafter", "checker"),))

    def seed_bundle(self) -> Bundle:
        return Bundle({"drafter": "Draft every call that the request needs.", "checker": "Repair the draft's calls."})

    async def run(self, task: Task, session: Session) -> Answer:
        brief = f"USER REQUEST:\n{task.request_text}\n\nSCHEMAS:\n{task.schema_text}"
        latest: Turn = (await FLOW.ainvoke({"session": session, "brief": brief}))["latest"]
        return latest.answer
