"""Renders a conversation and its tools in SmolLM2's chat format, which has no place for tools of its own."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

_DEFAULT_SYSTEM_PROMPT = "You are a helpful AI assistant."
_CALL_FORMAT = (
    'Reply with a JSON list of function calls: [{"function_name": {"argument": value}}]. If none fits, reply [].'
)
_SPEAKERS = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "user"}

# Told the format but not shown it, the small models repeat a call until the output cap, and never end a turn.
# No abstention is shown: with one near the end, the 360M model makes no call on most rows that need one.
_CLOCK_AND_LIGHT = (
    "Functions:\n\nget_time: Get the time in a city.\n- city (string): The city.\n\n"
    "set_light: Switch a light.\n- room (string): The room.\n- on (boolean): The new state.\n\nRequest: "
)
_DEMONSTRATION = (
    ("user", f"{_CLOCK_AND_LIGHT}Turn on the hall light, and tell me the time in Oslo and in Lima."),
    (
        "assistant",
        '[{"set_light": {"room": "hall", "on": true}}, {"get_time": {"city": "Oslo"}}, {"get_time": {"city": "Lima"}}]',
    ),
    ("user", f"{_CLOCK_AND_LIGHT}What time is it in Cairo?"),
    ("assistant", '[{"get_time": {"city": "Cairo"}}]'),
    ("user", "Function result: 09:00"),
    ("assistant", "It is 09:00 in Cairo."),
)


def render_prompt(messages: Sequence[dict[str, Any]], functions: Sequence[dict[str, Any]]) -> str:
    """What stays the same from row to row comes first, where the prefix cache holds it."""
    turns = [(_SPEAKERS[message["role"]], _turn_text(message)) for message in messages]
    system = turns.pop(0)[1] if turns[0][0] == "system" else _DEFAULT_SYSTEM_PROMPT
    if functions:
        system = f"{system}\n\n{_CALL_FORMAT}"
        request = turns.pop(0)[1] if turns and turns[0][0] == "user" else ""
        offer = "\n\n".join(["Functions:", *map(_describe_function, functions), f"Request: {request}"])
        turns = [*_DEMONSTRATION, ("user", offer), *turns]
    spoken = "".join(f"<|im_start|>{speaker}\n{text}<|im_end|>\n" for speaker, text in [("system", system), *turns])
    return f"{spoken}<|im_start|>assistant\n"


def _turn_text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(part["text"] for part in content)
    if message["role"] == "tool":
        return f"Function result: {text}"
    if made := [call["function"] for call in message.get("tool_calls") or ()]:
        calls = ", ".join(f"{{{_json(call['name'])}: {call['arguments'] or '{}'}}}" for call in made)
        return f"{text}\n[{calls}]".lstrip()
    return text


def _describe_function(function: dict[str, Any]) -> str:
    """An outline. It takes fewer tokens than the JSON schema, and reading the prompt is most of a request's time."""
    heading = f"{function['name']}: {function.get('description', '')}"
    return "\n".join([heading, *_describe_properties(function.get("parameters"), indent="")])


def _describe_properties(schema: Any, indent: str) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    for name, inner in (schema.get("properties") or {}).items():
        notes = _describe_type(inner) + ("" if name in required else ", optional")
        description = inner.get("description", "") if isinstance(inner, dict) else ""
        yield f"{indent}- {name} ({notes}): {description}"
        yield from _describe_properties(inner, indent + "  ")
    yield from _describe_properties(schema.get("items"), indent)


def _describe_type(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    kind = str(schema.get("type", "any"))
    if "items" in schema:
        kind += f" of {_describe_type(schema['items'])}"
    shown_elsewhere = ("type", "items", "description", "properties", "required", "optional")
    return ", ".join([kind, *(f"{key} {_json(value)}" for key, value in schema.items() if key not in shown_elsewhere)])


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
