"""What a team is shown of a row, and what it hands back. Gold answers are in neither."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

import orjson

from protocol.bfcl.tools import Function, as_tool
from protocol.models.chat import Message, Tool, as_text

# BFCL's canonical form: one key, the function's name, holding the arguments.
Call = dict[str, dict[str, Any]]


class Cause(StrEnum):
    """Why a row is wrong, where the checker has no `error_type` to give."""

    NO_CALL = "no_call"
    UNPARSABLE = "unparsable"
    CALL_MARKUP = "call_markup_in_text"
    TRUNCATED = "truncated"
    CONTEXT_OVERFLOW = "context_overflow"
    TURN_CAP = "turn_cap"
    CHECKER_ERROR = "checker_error"


@dataclass(frozen=True)
class Task:
    id: str
    category: str
    messages: tuple[Message, ...]
    functions: tuple[Function, ...]
    may_abstain: bool = False
    step: int = 0  # Counts a multi-turn row's requests for calls, across its turns.

    @cached_property
    def request_text(self) -> str:
        return as_text(self.messages)

    @cached_property
    def schema_text(self) -> str:
        return orjson.dumps(self.functions, option=orjson.OPT_INDENT_2).decode()

    @cached_property
    def tools(self) -> tuple[Tool, ...]:
        return tuple(as_tool(function) for function in self.functions)

    @cached_property
    def functions_by_name(self) -> Mapping[str, Function]:
        return {function["name"]: function for function in self.functions}


@dataclass(frozen=True)
class Answer:
    """Calls, or a deliberate lack of them if there is no `fault`."""

    calls: tuple[Call, ...] = ()
    fault: Cause | None = None  # Why there are no calls, or why these may be incomplete.
    details: Mapping[str, Any] = field(default_factory=dict)  # How the team got here: votes, termination.
