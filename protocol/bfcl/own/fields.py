"""Checks on the fields of a line that both layouts share."""

from collections.abc import Mapping
from typing import Any, TypeVar
from unicodedata import normalize

import orjson

from protocol.models.chat import Message

T = TypeVar("T")

MAX_NESTING = 32

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text", bool: "true or false", type(None): "null"}
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}


class BadField(Exception):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"field {field}: {problem}" if field else problem)


def typed(value: Any, kind: type[T], field: str) -> T:
    if not isinstance(value, kind):
        raise BadField(field, f"must be {_KINDS[kind]}, not {_KINDS.get(type(value), 'a number')}")
    return value


def needed(holder: Mapping[str, Any], key: str, kind: type[T], within: str = "") -> T:
    field = f"{within}.{key}" if within else key
    if key not in holder:
        raise BadField(field, "is missing")
    return typed(holder[key], kind, field)


def optional_name(entry: Mapping[str, Any], key: str) -> str:
    """An id, a category or a group: text or a whole number. Empty if it is left out."""
    value = entry.get(key)
    return "" if value is None else str(value) if type(value) is int else typed(value, str, key).strip()


def parsed(text: str, field: str = "") -> Any:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise BadField(field, f"is not valid JSON: {error.msg} at character {error.pos + 1}") from None
    return _composed(value, field, MAX_NESTING)


def _composed(value: Any, field: str, levels: int) -> Any:
    """Accents as models write them. The checker would never match an expected value with decomposed ones."""
    if isinstance(value, str):
        return normalize("NFC", value)
    if not isinstance(value, dict | list):
        return value
    if not levels:
        raise BadField(field, f"is nested deeper than the limit of {MAX_NESTING} levels")
    if isinstance(value, list):
        return [_composed(item, field, levels - 1) for item in value]
    return {normalize("NFC", key): _composed(item, field, levels - 1) for key, item in value.items()}


def read_messages(messages: Any, field: str) -> tuple[Message, ...]:
    read = tuple(_message(message, f"{field}[{n}]") for n, message in enumerate(typed(messages, list, field)))
    if not any(message["role"] == "user" and message["content"].strip() for message in read):
        raise BadField(field, "holds no user message with text")
    made = set()
    for number, message in enumerate(read):
        made |= {call["id"] for call in message.get("tool_calls", ())}
        if message["role"] == "tool" and message["tool_call_id"] not in made:
            raise BadField(f"{field}[{number}].tool_call_id", "names no earlier call")
    return read


def _message(message: Any, field: str) -> Message:
    role = needed(typed(message, dict, field), "role", str, field)
    if role.lower() not in _ROLES:
        raise BadField(f"{field}.role", f"is {role!r}; known: {', '.join(_ROLES)}")
    read: Message = {"role": _ROLES[role.lower()]}
    if read["role"] == "assistant" and message.get("tool_calls"):
        calls = enumerate(needed(message, "tool_calls", list, field))
        read["tool_calls"] = [_earlier_call(call, f"{field}.tool_calls[{number}]") for number, call in calls]
        message = {**message, "content": message.get("content") or ""}
    if read["role"] == "tool":
        read["tool_call_id"] = needed(message, "tool_call_id", str, field)
    if isinstance(message.get("content"), list):
        parts = ((part, f"{field}.content[{number}]") for number, part in enumerate(message["content"]))
        return {**read, "content": "\n".join(needed(typed(part, dict, at), "text", str, at) for part, at in parts)}
    return {**read, "content": needed(message, "content", str, field)}


def _earlier_call(call: Any, field: str) -> dict[str, Any]:
    function = needed(typed(call, dict, field), "function", dict, field)
    arguments = function.get("arguments", {})
    return {
        "id": needed(call, "id", str, field),
        "type": "function",
        "function": {
            "name": needed(function, "name", str, f"{field}.function"),
            "arguments": arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode(),
        },
    }
