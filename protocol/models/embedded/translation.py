"""Chat requests as llama.cpp's plain completions, and their results as chat replies."""

import json
from typing import Any

from protocol.models.embedded.grammar import call_grammar
from protocol.models.embedded.prompt import render_prompt

Body = dict[str, Any]

_PASSED_ON = ("temperature", "top_p", "top_k", "min_p", "repeat_penalty", "seed", "stop", "cache_prompt")


def completion_request(chat: Body) -> Body:
    """Raises ValueError, LookupError, TypeError or AttributeError if this is no chat request."""
    if chat.get("stream"):
        raise ValueError("streaming is not supported")
    if (choice := chat.get("tool_choice") or "auto") not in ("auto", "required", "none"):
        raise ValueError("tool_choice must be auto, required or none")
    functions = [] if choice == "none" else [tool["function"] for tool in chat.get("tools") or ()]
    request = {name: chat[name] for name in _PASSED_ON if chat.get(name) is not None}
    request["prompt"] = render_prompt(chat["messages"], functions)
    request["max_tokens"] = chat.get("max_completion_tokens") or chat.get("max_tokens") or -1
    if functions:
        # Offered prose at the start of a turn, these models take it even when a call is needed.
        after_results = chat["messages"][-1]["role"] == "tool"
        request["grammar"] = call_grammar(functions, must_call=choice == "required", may_speak=after_results)
    return request


def chat_reply(completion: Body, *, constrained: bool) -> Body:
    (choice,) = completion["choices"]
    text, finish_reason = choice["text"], choice["finish_reason"]
    message: Body = {"role": "assistant", "content": text}
    if constrained and text.startswith("["):
        calls, message["content"] = _split_calls(text)
        if calls:
            message["tool_calls"] = [_tool_call(call, f"{completion['id']}-{n}") for n, call in enumerate(calls)]
            finish_reason = "length" if finish_reason == "length" else "tool_calls"
    return {
        **{field: completion[field] for field in ("id", "created", "usage")},
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
    }


def _split_calls(text: str) -> tuple[list[Body], str]:
    """The complete calls of a list and, if it was cut off, the text of the unfinished one."""
    calls = []
    rest = text.removeprefix("[")
    while rest := rest.lstrip(", ]"):
        try:
            call, end = json.JSONDecoder().raw_decode(rest)
        except (json.JSONDecodeError, RecursionError):
            break
        calls.append(call)
        rest = rest[end:]
    return calls, rest if calls or text == "[]" else text


def _tool_call(call: Body, call_id: str) -> Body:
    ((name, arguments),) = call.items()
    function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
    return {"id": call_id, "type": "function", "function": function}
