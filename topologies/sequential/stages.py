"""The stages of the sequential team, what each is shown, and which one's calls count."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from protocol.team import Agent, Answer, Task, TeamGraph, Turn
from topologies.base import ShippedTeam
from topologies.layouts import CALL_LIST_SHAPE, paragraphs, quoted_reply, request_block, schema_block


@dataclass(frozen=True)
class Stage:
    duty: str
    instruction: str
    sees_schemas: bool = True


STAGES = {
    "intent_extractor": Stage(
        "states the goal in a sentence and lists the values mentioned; is not shown the schemas",
        "State the user's goal in one sentence, then list every value that the request mentions.",
        sees_schemas=False,
    ),
    "disambiguator": Stage(
        "pins down pronouns and vague words, and says what cannot be settled",
        "Say what each pronoun and vague word in the request stands for. List what you settled and what you cannot.",
    ),
    "analyzer": Stage(
        "states the goal, the values given and any unstated constraints; is not shown the schemas",
        "Say what the user wants done, each separate thing on its own line, with the values given for it.",
        sees_schemas=False,
    ),
    "schema_indexer": Stage(
        "lists the functions with their purposes and marks those that fit",
        "Number the functions, give each one's purpose in a line, and mark those that fit the request.",
    ),
    "inspector": Stage(
        "chooses the functions and proposes their argument values",
        "Choose the function for each thing that is asked. Name its required parameters, their types and values.",
    ),
    "arg_planner": Stage(
        "fixes the exact value and type of each argument",
        "For each planned call, fix the exact value and type of every argument.",
    ),
    "value_enricher": Stage(
        "adds the optional parameters that are worth setting",
        "For each planned call, keep the required arguments and add the optional ones that the request settles.",
    ),
    "caller": Stage(
        "writes the calls as a JSON list",
        f"Write the calls that meet the request, following the plan of earlier stages if any. {CALL_LIST_SHAPE}",
    ),
    "type_validator": Stage(
        "checks the caller's JSON against the schemas' types, and repairs it",
        "Check each value in the calls so far against its schema's type. Repeat the calls if they are right and "
        f"repair them if not. {CALL_LIST_SHAPE}",
    ),
    "verifier": Stage(
        "checks names, required parameters and types, and gives the final call list",
        "Check the calls so far against the request and the schemas: names, required parameters, types and the "
        f"number of calls. Repeat them if they are right and repair them if not. {CALL_LIST_SHAPE}",
    ),
}
ORDERS = {
    2: ("caller", "verifier"),
    4: ("analyzer", "inspector", "caller", "verifier"),
    8: tuple(name for name in STAGES if name not in ("disambiguator", "value_enricher")),
    10: tuple(STAGES),
}


class Pipeline(ShippedTeam):
    """The sequential team, whatever the framework."""

    topology = "sequential"
    sizes = tuple(ORDERS)

    @cached_property
    def graph(self) -> TeamGraph:
        order = ORDERS[self.size]
        return TeamGraph(
            tuple(Agent(name, STAGES[name].duty, answers=name == order[-1], maskable=True) for name in order),
            tuple(pairwise(order)),
            "Stages run in order, each reading every earlier stage's reply. The last one's call list is the answer.",
        )

    def quote(self, turn: Turn) -> str:
        return quoted_reply(f"PRIOR STAGE: {turn.role}", self.hand_off(turn))


def stage_message(stage: str, task: Task, *quotes: str) -> str:
    return paragraphs(
        STAGES[stage].instruction,
        request_block(task),
        schema_block(task) if STAGES[stage].sees_schemas else "",
        *quotes,
    )


def final_answer(turns: Sequence[Turn], task: Task) -> Answer:
    """The last stage's calls, else the caller's. A last stage that may choose to make none is not overruled."""
    last = turns[-1]
    if not (last.answer.calls or (task.may_abstain and last.answer.fault is None)):
        last = next((turn for turn in turns if turn.role == "caller" and turn.answer.calls), last)
    return replace(last.answer, details={"answered_by": last.agent})
