"""What a team is shown of a row, and what it hands back. Gold answers are in neither."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import orjson

from protocol.bfcl.tools import Function, as_tool
from protocol.models.chat import Message, Tool, as_text

# BFCL's canonical form: one key, the function's name, holding the arguments.
Call = dict[str, dict[str, Any]]

# Quoted as text, a history reads like one request, and agents would make its calls all over again.
_MID_CONVERSATION = (
    "(The conversation is under way: any calls above have been made already. Decide only the next calls. "
    "Make none if the last request has been met, or cannot be met yet.)"
)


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
    turn: int = 0  # The user turn of a multi-turn row, from 0.
    round: int = 0  # The request for calls within that turn, from 0.

    def followed_by(self, **changes: Any) -> Self:
        """A later step's task. While the functions stay the same, their dozens of conversions are not made again."""
        later = replace(self, **changes)
        if later.functions is self.functions:
            vars(later).update({key: value for key, value in vars(self).items() if key in ("tools", "schema_text")})
        return later

    @cached_property
    def request_text(self) -> str:
        text = as_text(self.messages)
        return f"{text}\n{_MID_CONVERSATION}" if self.step else text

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
    text: str = field(default="", compare=False)  # What was said with it. A multi-turn history keeps this.
