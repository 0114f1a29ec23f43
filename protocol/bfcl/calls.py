"""Reads the calls out of a reply, in time linear in its length. Nothing is ever evaluated."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from protocol.bfcl.task import Answer, Call, Cause, Task
from protocol.models.chat import Reply

MAX_REPLY_CHARACTERS = 1_000_000
MAX_NESTING = 64

_VALUE_START = re.compile(r"""\[\s*+(?:\]|\{\s*+["'])|\{\s*+["']""")
_TOKEN = re.compile(r'\s*+("(?:[^"\\\n]|\\.)*+"|[\[\]{},:]|-?\d[\d.eE+-]*+|true|false|null)')
_OPEN_FENCE = re.compile(r"```[\w+-]*\s*\Z")
_FENCE_REACH = 200
_CALL_MARKUP = re.compile(r"<tool_call>|<function=|<\|python_tag\|>|\[TOOL_CALLS\]|<\|tool_call")
_NAME_FIELDS = ("name", "fn_name", "function_name", "function")
_ARGUMENT_FIELDS = ("arguments", "args", "parameters")


@dataclass(frozen=True)
class JsonValue:
    value: Any  # None where the text set out as JSON and broke off.
    fenced: bool


def read_native(reply: Reply, task: Task) -> Answer:
    """The answer of an agent that was given the row's functions as tools."""
    calls = [{call.name: read_arguments(call.arguments)} for call in reply.tool_calls]
    if not calls:
        markup = _CALL_MARKUP.search(reply.text) or _CALL_MARKUP.search(reply.reasoning)
        # Calls written as text were attempted, so they are no abstention, but only native ones count.
        written = read_text(reply, task)
        if markup or written.calls:
            return _answer(reply, (), Cause.CALL_MARKUP)
        return written
    return _well_formed(reply, calls)


def read_text(reply: Reply, task: Task) -> Answer:
    """The last fenced list of calls or, failing that, the last bare one that names offered functions."""
    if len(reply.text) > MAX_REPLY_CHARACTERS:
        return _answer(reply, (), Cause.UNPARSABLE)
    found = list(json_values(reply.text))[::-1]
    broken = any(candidate.value is None for candidate in found)
    for candidate in sorted(found, key=lambda candidate: not candidate.fenced):
        is_list = isinstance(candidate.value, list)
        items = candidate.value if is_list else [candidate.value]
        if not all(isinstance(item, dict) for item in items):
            continue
        calls = [_canonical(item) for item in items]
        if candidate.fenced and is_list and (calls or task.may_abstain):
            return _well_formed(reply, calls)
        # A bare object that follows broken JSON may be a mere piece of it.
        if calls and (is_list or candidate.fenced or not broken) and _all_offered(calls, task):
            return _well_formed(reply, calls)
    attempted = broken or _CALL_MARKUP.search(reply.text)
    return _answer(reply, (), Cause.UNPARSABLE if attempted else None)


def read_arguments(text: str) -> Any:
    """A native call's arguments, or None if they are not one JSON value within the limits."""
    if not text.strip():
        return {}
    if len(text) > MAX_REPLY_CHARACTERS:
        return None
    value, end = _read_value(text, 0)
    return None if text[end:].strip() else value


def json_values(text: str) -> Iterator[JsonValue]:
    """Each outermost JSON object and list of objects in the text, in order."""
    position = 0
    while start := _VALUE_START.search(text, position):
        fenced = _OPEN_FENCE.search(text, max(position, start.start() - _FENCE_REACH), start.start())
        value, position = _read_value(text, start.start())
        yield JsonValue(value, bool(fenced))


def fenced_calls(calls: Sequence[Call]) -> str:
    return f"```json\n{orjson.dumps(calls).decode()}\n```"


def _read_value(text: str, position: int) -> tuple[Any, int]:
    """The JSON value at `position`, trailing commas allowed, and where reading stopped."""
    tokens: list[str] = []
    depth = deepest = 0
    while match := _TOKEN.match(text, position):
        token, position = match[1], match.end()
        if token in ("]", "}"):
            depth -= 1
            if tokens[-1:] == [","]:
                tokens.pop()
        elif token in ("[", "{"):
            depth += 1
            deepest = max(deepest, depth)
        tokens.append(token)
        if depth <= 0:
            break
    if depth or deepest > MAX_NESTING:
        return None, position
    try:
        return orjson.loads(" ".join(tokens)), position
    except orjson.JSONDecodeError:
        return None, position


def _canonical(item: dict[str, Any]) -> dict[str, Any]:
    """Turns `{"name": f, "arguments": a}` and its common spellings into `{f: a}`."""
    name = next((item[key] for key in _NAME_FIELDS if isinstance(item.get(key), str)), None)
    arguments = next((item[key] for key in _ARGUMENT_FIELDS if key in item), None)
    return {name: arguments} if name is not None and isinstance(arguments, dict) else item


def _all_offered(calls: Sequence[dict[str, Any]], task: Task) -> bool:
    return all(len(call) == 1 and next(iter(call)) in task.functions_by_name for call in calls)


def _well_formed(reply: Reply, calls: Sequence[dict[str, Any]]) -> Answer:
    if all(len(call) == 1 and isinstance(next(iter(call.values())), dict) for call in calls):
        return _answer(reply, calls, None)
    return _answer(reply, (), Cause.UNPARSABLE)


def _answer(reply: Reply, calls: Sequence[Call], fault: Cause | None) -> Answer:
    if reply.overflow:
        return Answer(fault=Cause.CONTEXT_OVERFLOW)
    return Answer(tuple(calls), Cause.TRUNCATED if reply.truncated else fault)
