"""Requests and replies in the servers' own format."""

import json
import re
from collections.abc import Sequence
from typing import Any

from protocol.models.chat import Message, Reply, Request, Tool, ToolCall
from protocol.models.settings import Model

_MAX_NAME_LENGTH = 64
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_THINK_OPEN = re.compile(r"<think>", re.IGNORECASE)
_THINK_CLOSE = re.compile(r"</think>", re.IGNORECASE)


def wire_names(tools: Sequence[Tool]) -> dict[str, str]:
    """Each tool's real name, mapped to a distinct one that every server accepts."""
    names: dict[str, str] = {}
    for tool in tools:
        real = tool["function"]["name"]
        wire = _wire_name(real)
        while wire in names.values() and names.get(real) != wire:
            wire = f"{wire[: _MAX_NAME_LENGTH - 6]}_{len(names)}"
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
    """Raises ValueError, LookupError, TypeError or AttributeError if this is no chat completion."""
    completion = json.loads(payload.decode(errors="replace"))
    choice = completion["choices"][0]
    message, usage = choice["message"], completion.get("usage") or {}
    real_names = {wire: real for real, wire in wire_names(tools).items()}
    text, thoughts = split_reasoning(_text(message.get("content")))
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    return Reply(
        text=text,
        tool_calls=tuple(
            ToolCall(real_names.get(name := _text(call.get("name")), name), _text(call.get("arguments")))
            for call in functions
        ),
        reasoning=_text(message.get("reasoning") or message.get("reasoning_content")) or thoughts,
        finish_reason=choice.get("finish_reason"),
        truncated=choice.get("finish_reason") == "length" or (usage.get("completion_tokens") or 0) >= cap,
        prompt_tokens=usage.get("prompt_tokens"),
        completion_tokens=usage.get("completion_tokens"),
    )


def split_reasoning(content: str) -> tuple[str, str]:
    """The answer and the inline thoughts of a reply. An unclosed block holds no answer."""
    # Thoughts can quote the closing tag, so the last one counts.
    *closed, rest = _THINK_CLOSE.split(content)
    answer, *unclosed = _THINK_OPEN.split(rest, maxsplit=1)
    return answer.strip(), _THINK_OPEN.sub("", "".join(closed + unclosed)).strip()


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
                wire[-1]["tool_calls"] = [_renamed(call, names) for call in message["tool_calls"]]
    return wire


def _text(value: object) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="replace").decode()  # Lone surrogates could not be stored or sent on.
