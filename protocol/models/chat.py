"""A chat request and its reply, as the engine sees them, whatever the server."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from protocol.errors import require_between

# Both in OpenAI's shape, but with functions under their real, possibly dotted, names.
Message = dict[str, Any]
Tool = dict[str, Any]


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_p: float

    def __post_init__(self) -> None:
        require_between(0, 2, temperature=self.temperature)
        require_between(0, 1, top_p=self.top_p)


GREEDY = Sampling(temperature=0.0, top_p=0.9)
SEARCH = Sampling(temperature=0.2, top_p=0.9)


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    sampling: Sampling
    seed: int
    tools: Sequence[Tool] = ()
    max_tokens: int | None = None  # None means the model's own setting.


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # As the model wrote them, so not always JSON.


class Symptom(StrEnum):
    """What a reply shows that may be the doing of the server's settings rather than the model's."""

    MARKUP = "call_markup"
    WINDOW = "window_full"
    CUT_PROMPT = "cut_prompt"
    THINKING = "reasoning_only"
    CAP = "cap_reached"


@dataclass(frozen=True)
class Reply:
    """What a model said. `text` holds no reasoning, and a token count of None is unknown, not zero."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    finish_reason: str | None = None
    truncated: bool = False
    overflow: bool = False  # The prompt did not fit the model's window.
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    unreadable: bool = False  # The model said something that the server could not parse, or that is past our limits.
    lowered_cap: int | None = None  # The output cap it was made under, if the server refused the one asked for.
    fingerprint: str | None = None  # The server's `system_fingerprint`.
    symptom: Symptom | None = None


@dataclass(frozen=True)
class Exchange:
    """A reply, the key that it is stored under, and whether it came without a request being sent."""

    key: str
    reply: Reply
    replayed: bool


def user(content: str) -> Message:
    return {"role": "user", "content": content}


def assistant(content: str, calls: Sequence[ToolCall] = (), first_id: int = 0) -> Message:
    """An assistant message for a history. Its calls are numbered from `first_id`."""
    message: Message = {"role": "assistant", "content": content}
    if calls:
        message["tool_calls"] = [
            {
                "id": _call_id(number),
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for number, call in enumerate(calls, first_id)
        ]
    return message


def tool_result(number: int, content: str) -> Message:
    return {"role": "tool", "tool_call_id": _call_id(number), "content": content}


def as_text(messages: Sequence[Message]) -> str:
    """Messages as `[role] content` lines, for quoting them inside another message."""
    lines = []
    for message in messages:
        if message.get("content") or not message.get("tool_calls"):
            lines.append(f"[{message['role']}] {message.get('content') or ''}")
        for call in message.get("tool_calls") or ():
            lines.append(f"[{message['role']}] calls {call['function']['name']}({call['function']['arguments']})")
    return "\n".join(lines)


def _call_id(number: int) -> str:
    # Servers' own ids are random and would defeat replay. Mistral's template wants nine characters.
    return f"call{number:05d}"
