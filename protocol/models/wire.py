"""Requests and replies in the servers' own format."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson

from protocol.models.chat import Message, Reply, Request, Tool, ToolCall
from protocol.models.settings import Model

_MAX_NAME_LENGTH = 64
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_THINK_OPEN = re.compile(r"<think>", re.IGNORECASE)
_THINK_CLOSE = re.compile(r"</think>", re.IGNORECASE)
_CALL_MARKUP = re.compile(
    r"<tool_call>|<function=|<\|python_tag\|>|\[TOOL_CALLS\]|<\|tool_call|<\uff5ctool\u2581call|to=functions\."
)


class NoCompletion(Exception):
    """A body that is not a chat completion. The server is at fault, not the model."""


def wire_names(tools: Sequence[Tool]) -> dict[str, str]:
    """Each tool's real name, mapped to a distinct one that every server accepts."""
    names: dict[str, str] = {}
    for tool in tools:
        real = tool["function"]["name"]
        wire, number = _wire_name(real), len(names)
        while wire in names.values() and names.get(real) != wire:
            wire = f"{_wire_name(real)[: _MAX_NAME_LENGTH - 6]}_{number}"
            number += 1
        names[real] = wire
    return names


def request_body(request: Request, model: Model) -> dict[str, Any]:
    names = wire_names(request.tools)
    body = {
        "model": model.id,
        "messages": _wire_messages(request.messages, names),
        "seed": request.seed,
        model.max_tokens_field: request.max_tokens or model.max_tokens,
        **model.extra_body,
    }
    if model.send_sampling:
        body |= {"temperature": request.sampling.temperature, "top_p": request.sampling.top_p}
    if request.tools:
        body["tools"] = [_renamed(tool, names) for tool in request.tools]
        body["parallel_tool_calls"] = True
    return body


def read_reply(payload: bytes, tools: Sequence[Tool], cap: int) -> Reply:
    """Raises NoCompletion if the server sent something else. Whatever the model wrote gives a Reply."""
    try:
        # Unlike orjson, json takes the NaN and the lone surrogates that servers pass on.
        return _reply(json.loads(payload.decode(errors="replace")), tools, cap)
    except (json.JSONDecodeError, LookupError, TypeError, AttributeError):
        raise NoCompletion from None
    except (RecursionError, ValueError):  # Arguments sent as an object, too deep or with an endless number.
        return Reply(unreadable=True)


def has_call_markup(text: str) -> bool:
    """Whether the text holds a chat template's own syntax for tool calls, which a server should have parsed."""
    return bool(_CALL_MARKUP.search(text))


def split_reasoning(content: str) -> tuple[str, str]:
    """The answer and the inline thoughts of a reply. An unclosed block holds no answer."""
    # Thoughts can quote the closing tag, so the last one counts.
    *closed, rest = _THINK_CLOSE.split(content)
    answer, *unclosed = _THINK_OPEN.split(rest, maxsplit=1)
    return answer.strip(), _THINK_OPEN.sub("", "".join(closed + unclosed)).strip()


def _reply(completion: Any, tools: Sequence[Tool], cap: int) -> Reply:
    choice = completion["choices"][0]
    message, usage = choice["message"], completion.get("usage") or {}
    text, thoughts = split_reasoning(_content(message.get("content")))
    functions = [call.get("function") or {} for call in message.get("tool_calls") or ()]
    real_names = {wire: real for real, wire in wire_names(tools).items()} if functions else {}
    finish_reason, written = _text(choice.get("finish_reason")), _count(usage.get("completion_tokens"))
    return Reply(
        text=text,
        tool_calls=tuple(
            ToolCall(real_names.get(name := _text(call.get("name")), name), _text(call.get("arguments")))
            for call in functions
        ),
        reasoning=_text(message.get("reasoning") or message.get("reasoning_content")) or thoughts,
        finish_reason=finish_reason or None,
        truncated=finish_reason == "length" or (written or 0) >= cap,  # vLLM can label a cut reply `tool_calls`.
        prompt_tokens=_count(usage.get("prompt_tokens")),
        completion_tokens=written,
        fingerprint=_text(completion.get("system_fingerprint")) or None,
    )


def _wire_name(name: str) -> str:
    return _NOT_IN_A_NAME.sub("_", name)[:_MAX_NAME_LENGTH]


def _renamed(item: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    real = item["function"]["name"]
    return {**item, "function": {**item["function"], "name": names.get(real) or _wire_name(real)}}


def _wire_messages(messages: Sequence[Message], names: dict[str, str]) -> list[Message]:
    # Chat templates such as Qwen3.5's accept one system message, and only in first place.
    system = "\n\n".join(m["content"] for m in messages if m["role"] == "system" and m["content"])
    wire: list[Message] = [{"role": "system", "content": system}] if system else []
    for message in messages:
        if message["role"] != "system":
            wire.append({**message, "content": message.get("content") or ""})
            if message.get("tool_calls"):
                wire[-1]["tool_calls"] = [_renamed(_sendable(call), names) for call in message["tool_calls"]]
    return wire


def _sendable(call: dict[str, Any]) -> dict[str, Any]:
    """Servers refuse a history in which a call's arguments are not a JSON object."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(orjson.loads(call["function"]["arguments"]), dict):
            return call
    return {**call, "function": {**call["function"], "arguments": "{}"}}


def _content(content: object) -> str:
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        return "".join(_text(part.get("text")) for part in content if part["type"] == "text")
    return _text(content)


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**32 else None


def _text(value: object) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="replace").decode()  # Lone surrogates could not be stored or sent on.
