"""A coordinator who splits the work among concurrent workers and merges their reports."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from protocol.concurrency import together
from protocol.models.chat import assistant, user
from protocol.team import Agent, Answer, Session, Task, TeamGraph, Turn
from topologies.base import MAX_SIZE
from topologies.langgraph_team import LangGraphTeam, State
from topologies.layouts import paragraphs, quoted_reply, request_block, schema_block, team_task
from topologies.replies import field_holder
from topologies.wiring import chain

COORDINATOR = "coordinator"
PLAN_REQUEST = "Do not answer yet. Split the work into subtasks that complement each other, one for each worker."
_PLAN_SHAPE = 'Reply with only a JSON object, {{"subtasks": ["..."]}}, whose list holds exactly {} distinct strings.'
_WHOLE_TASK = "Work out all the calls that the request needs."
_MERGE = "Reconcile the reports, if there are any, with the request and the schemas, and give the final call list."


class FanOutFanIn(LangGraphTeam):
    topology = "fan_out_fan_in"
    sizes = range(2, MAX_SIZE + 1)
    formats = ("freeform",)

    @cached_property
    def graph(self) -> TeamGraph:
        duty = "splits the work into subtasks, then merges the workers' reports into the final call list"
        workers = [f"worker_{number}" for number in range(1, self.size)]
        return TeamGraph(
            (
                Agent(COORDINATOR, duty, answers=True),
                *(Agent(name, "solves one subtask and reports", maskable=True, shares="worker") for name in workers),
            ),
            tuple(edge for name in workers for edge in ((COORDINATOR, name), (name, COORDINATOR))),
            "A coordinator gives each worker a subtask and merges their reports. Its call list is the answer.",
        )

    @property
    def requests_per_row(self) -> int:
        return self.size + 1

    def wire(self, flow: Any) -> None:
        chain(flow, {"decompose": _decompose, "solve_subtasks": _solve_subtasks, "synthesize": _synthesize})

    def conclude(self, turns: list[Turn], task: Task) -> Answer:
        plans = [turn for turn in turns[:-1] if turn.agent == COORDINATOR]
        planned = not plans or _subtasks(plans[-1], len(turns) - len(plans) - 1)
        details = {"termination": "completed" if planned else "invalid_decomposition", "plan_attempts": len(plans)}
        return replace(turns[-1].answer, details=details)


async def _decompose(state: State) -> dict[str, list[Turn]]:
    """Ask for a plan, and once more if it cannot be used."""
    session = state["session"]
    if not (count := len(_workers(session))):
        return {"turns": []}
    shape = _PLAN_SHAPE.format(count)
    history = [user(paragraphs(request_block(session.task), schema_block(session.task), PLAN_REQUEST, shape))]
    # The output contract demands a call list, so this one turn goes without it.
    system = session.bundle[COORDINATOR]
    plan = await session.ask(COORDINATOR, history, system=system)
    if _subtasks(plan, count) or plan.reply.overflow:
        return {"turns": [plan]}
    history += [assistant(plan.text), user(f"That plan cannot be used. {shape}")]
    return {"turns": [plan, await session.ask(COORDINATOR, history, system=system)]}


async def _solve_subtasks(state: State) -> dict[str, list[Turn]]:
    """Without a usable plan, every worker takes the whole task."""
    session, workers = state["session"], _workers(state["session"])
    if not workers:
        return {"turns": []}
    subtasks = _subtasks(state["turns"][-1], len(workers)) or [_WHOLE_TASK] * len(workers)
    asks = (
        session.ask(name, paragraphs(team_task(session.task), f"You are {name}. YOUR SUBTASK:\n{subtask}"), stage=0)
        for name, subtask in zip(workers, subtasks, strict=True)
    )
    return {"turns": await together(asks)}


async def _synthesize(state: State) -> dict[str, list[Turn]]:
    session = state["session"]
    reports = (quoted_reply(turn.agent, turn.text) for turn in state["turns"] if turn.agent != COORDINATOR)
    return {"turns": [await session.ask(COORDINATOR, paragraphs(team_task(session.task), *reports, _MERGE))]}


def _workers(session: Session) -> list[str]:
    return [name for name in session.active_agents if name != COORDINATOR]


def _subtasks(plan: Turn, count: int) -> Sequence[str]:
    """Exactly `count` subtasks that differ in more than case and spacing, or none."""
    subtasks = field_holder(plan, "subtasks").get("subtasks")
    if not (isinstance(subtasks, list) and all(isinstance(text, str) and text.strip() for text in subtasks)):
        return ()
    distinct = {"".join(text.split()).casefold() for text in subtasks}
    return subtasks if len(subtasks) == len(distinct) == count else ()
