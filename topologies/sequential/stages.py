"""The stages of the sequential team, what each is shown, and which one's calls count."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from protocol.errors import unknown
from protocol.team import Agent, Answer, Task, TeamGraph, Turn
from topologies.layouts import CALL_LIST_SHAPE, paragraphs, quoted_reply, request_block, schema_block


@dataclass(frozen=True)
class Stage:
    duty: str
    instruction: str
    sees_schemas: bool = True


STAGES = {
    "analyzer": Stage(
        "states the goal, the values given and any unstated constraints; is not shown the schemas",
        "Say what the user wants done, each separate thing on its own line, with the values given for it.",
        sees_schemas=False,
    ),
    "inspector": Stage(
        "chooses the functions and proposes their argument values",
        "Choose the function for each thing that is asked. Name its required parameters, their types and values.",
    ),
    "caller": Stage(
        "writes the calls as a JSON list",
        f"Write the calls that meet the request, following the plan of earlier stages if any. {CALL_LIST_SHAPE}",
    ),
    "verifier": Stage(
        "checks names, required parameters and types, and gives the final call list",
        "Check the calls so far against the request and the schemas: names, required parameters, types and the "
        f"number of calls. Repeat them if they are right and repair them if not. {CALL_LIST_SHAPE}",
    ),
}
ORDERS = {4: ("analyzer", "inspector", "caller", "verifier")}


def stage_graph(size: int) -> TeamGraph:
    if size not in ORDERS:
        raise unknown("size of the sequential team", size, ORDERS)
    order = ORDERS[size]
    return TeamGraph(
        tuple(Agent(name, STAGES[name].duty, answers=name == order[-1], maskable=True) for name in order),
        tuple(pairwise(order)),
        "Stages run in order, each reading every earlier stage's reply. The last one's call list is the answer.",
    )


def stage_message(stage: str, task: Task, earlier: Sequence[Turn]) -> str:
    return paragraphs(
        STAGES[stage].instruction,
        request_block(task),
        schema_block(task) if STAGES[stage].sees_schemas else "",
        *(quoted_reply(f"PRIOR STAGE: {turn.role}", turn.text) for turn in earlier),
    )


def final_answer(turns: Sequence[Turn], task: Task) -> Answer:
    """The last stage's calls, else the caller's. A last stage that may choose to make none is not overruled."""
    last = turns[-1]
    if not (last.answer.calls or (task.may_abstain and last.answer.fault is None)):
        last = next((turn for turn in turns if turn.role == "caller" and turn.answer.calls), last)
    return replace(last.answer, details={"answered_by": last.agent})
