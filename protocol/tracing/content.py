"""Prompts, replies and arguments as span attributes. They are exported only when the user asks for them."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import orjson

from protocol.bfcl.task import Answer
from protocol.models.chat import Message, Reply, Tool
from protocol.models.secrets import redact

MAX_CHARACTERS = 4096


def as_attribute(value: Any) -> str:
    """Text as it is and anything else as JSON, without secrets, and with each text cut to its limit."""
    if isinstance(value, str):
        return _cut(redact(value))
    whole = _dump(value)
    if redact(whole) != whole:  # Redacting the JSON itself could break it, and redacting every text is slow.
        value = _map_texts(value, redact)
    return _dump(_map_texts(value, _cut))


def inputs(messages: Iterable[Message], tools: Sequence[Tool] = ()) -> dict[str, Any]:
    system, others = [], []
    for message in messages:
        if message["role"] == "system":
            system += _parts(message)
        else:
            others.append({"role": message["role"], "parts": _parts(message)})
    return {
        "gen_ai.system_instructions": system or None,
        "gen_ai.input.messages": others,
        "gen_ai.tool.definitions": [{"type": "function", **tool["function"]} for tool in tools] or None,
    }


def reply_output(reply: Reply) -> dict[str, Any]:
    thoughts = [{"type": "reasoning", "content": reply.reasoning}] if reply.reasoning else []
    calls = [_call(call.name, call.arguments) for call in reply.tool_calls]
    return output([*thoughts, *text_parts(reply.text), *calls], reply.finish_reason)


def answer_output(answer: Answer) -> dict[str, Any]:
    calls = [_call(name, arguments) for call in answer.calls for name, arguments in call.items()]
    return output(calls or text_parts(answer.text))


def output(parts: list[dict[str, Any]], finish_reason: str | None = None) -> dict[str, Any]:
    return {"gen_ai.output.messages": [{"role": "assistant", "parts": parts, "finish_reason": finish_reason or "stop"}]}


def text_parts(text: str | None) -> list[dict[str, Any]]:
    return [{"type": "text", "content": text}] if text else []


def _parts(message: Message) -> list[dict[str, Any]]:
    if message["role"] == "tool":
        return [{"type": "tool_call_response", "id": message.get("tool_call_id"), "response": message.get("content")}]
    calls = [
        {**_call(call["function"]["name"], call["function"]["arguments"]), "id": call.get("id")}
        for call in message.get("tool_calls") or ()
    ]
    return [*text_parts(message.get("content")), *calls]


def _call(name: str, arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, str) and len(arguments) <= MAX_CHARACTERS:
        with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
            orjson.dumps(parsed := orjson.loads(arguments))  # What is too deep to write again stays text.
            arguments = parsed
    return {"type": "tool_call", "name": name, "arguments": arguments}


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(str(key)): _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _cut(text: str) -> str:
    surplus = len(text) - MAX_CHARACTERS
    return text if surplus <= 0 else f"{text[:MAX_CHARACTERS]}...<truncated {surplus} chars>"


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)  # Unlike orjson, it takes integers of any size.
