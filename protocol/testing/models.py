"""Scripted models that know the gold answers and can play every agent of a team."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from protocol.bfcl.calls import fenced_calls
from protocol.bfcl.rows import Row
from protocol.bfcl.sources import basic_rows
from protocol.bfcl.task import Call
from protocol.hashing import stable_seed
from protocol.models.proposals import CLOSE, OPEN
from protocol.models.wire import wire_names
from protocol.testing.server import Received, Say, Scripted

PLANTED = "Reread the request before you answer."

_QUOTED_REQUEST = re.compile(r"^USER REQUEST:\n\[\w+\] (.*)", re.MULTILINE)
_DELEGATION = "delegate_to_"


class RowFinder:
    """Tells which row an agent's request is about."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._by_first_line: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            self._by_first_line[row.task.messages[0]["content"].partition("\n")[0]].append(row)

    def find(self, request: Received) -> Row | None:
        quoted = _QUOTED_REQUEST.search(request.conversation)
        rows = self._by_first_line.get(quoted[1] if quoted else request.conversation.partition("\n")[0], [])
        # BFCL asks some things twice, with other functions on offer.
        return next((row for row in rows if len(rows) > 1 and _offers(request, row)), rows[0] if rows else None)


@cache
def basic_row_finder() -> RowFinder:
    return RowFinder(basic_rows().values())


def as_agent(request: Received, calls: Sequence[Call], note: str = "") -> Say:
    """The reply of whichever agent is asked: a manager first delegates to each worker in turn."""
    workers = [name for name in request.tool_names if name.startswith(_DELEGATION)]
    reports = sum(message["role"] == "tool" for message in request.body["messages"])
    if reports < len(workers):
        return Say(note, [{workers[reports]: {"instructions": "Do your part."}}])
    if request.tool_names and not workers:
        return Say(note, calls)
    return Say(f"{note}\n{fenced_calls(calls)}".strip())


def wrong_calls(row: Row) -> list[Call]:
    return [{name: {**arguments, "surplus": 1}} for call in row.gold_calls() for name, arguments in call.items()]


def answering(calls: Callable[[Row], Sequence[Call]], rows: Iterable[Row] | None = None) -> Callable[[Received], Say]:
    """A script in which every agent gives these calls, such as `answering(Row.gold_calls)`."""
    finder = basic_row_finder() if rows is None else RowFinder(rows)

    def script(request: Received) -> Say:
        row = finder.find(request)
        return as_agent(request, calls(row) if row else [])

    return script


@dataclass
class PlantedModel:
    """Right on a fixed share of rows, and on all of them once any agent's prompt holds PLANTED.

    An agent that has the sentence passes it on, so it helps from any role. Asked for a prompt, the model
    writes a new one each time, some of them with the sentence.
    """

    accuracy: float = 0.4
    planted_share: float = 0.5
    # Answers first, or returns None: for a method's own kinds of request.
    other: Callable[[Received], Scripted | None] = lambda request: None
    finder: RowFinder = field(default_factory=basic_row_finder)

    def __call__(self, request: Received) -> Scripted:
        if (reply := self.other(request)) is not None:
            return reply
        if OPEN in request.conversation:
            return f"{OPEN}{self.proposal(request)}{CLOSE}"
        row = self.finder.find(request)
        if row is None:
            return "A"
        helped = PLANTED in request.system or PLANTED in request.conversation
        right = helped or stable_seed(row.id) % 1000 < 1000 * self.accuracy
        return as_agent(request, row.gold_calls() if right else wrong_calls(row), PLANTED if helped else "")

    def proposal(self, request: Received) -> str:
        number = stable_seed(request.conversation, request.body["seed"])
        planted = PLANTED if number % 1000 < 1000 * self.planted_share else ""
        return f"Turn the request into exact function calls, following guideline {number}. {planted}".strip()


def _offers(request: Received, row: Row) -> bool:
    offered = [tool["function"]["parameters"] for tool in request.body.get("tools", ())]
    same_tools = request.tool_names == list(wire_names(row.task.tools).values()) and offered == [
        tool["function"]["parameters"] for tool in row.task.tools
    ]
    return same_tools or row.task.schema_text in request.conversation
