"""Reads the calls out of a reply, in time linear in its length. Nothing is ever evaluated."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from protocol.bfcl.task import Answer, Call, Cause, Task
from protocol.models.chat import Reply
from protocol.models.wire import has_call_markup, wire_names

MAX_REPLY_CHARACTERS = 1_000_000
MAX_NESTING = 64

_VALUE_START = re.compile(r"""\[\s*+(?:\]|\{\s*+["'])|\{\s*+["']""")
_TOKEN = re.compile(r'\s*+("(?:[^"\\\n]|\\.)*+"|[\[\]{},:]|-?\d[\d.eE+-]*+|true|false|null)')
_OPEN_FENCE = re.compile(r"```[\w+-]*\s*\Z")
_FENCE_REACH = 200
_PYTHON_CALL = re.compile(r"(?:```\w*+)?[\s`\[]*+([\w.-]++)\(")
_NAME_FIELDS = ("name", "fn_name", "function_name", "function")
_ARGUMENT_FIELDS = ("arguments", "args", "parameters")


@dataclass(frozen=True)
class JsonValue:
    value: Any  # None where the text set out as JSON and broke off.
    fenced: bool
    is_list: bool = False


def read_native(reply: Reply, task: Task) -> Answer:
    """The answer of an agent that was given the row's functions as tools."""
    calls = [{call.name: read_arguments(call.arguments)} for call in reply.tool_calls]
    if calls:
        return _well_formed(reply, calls)
    # Calls written as text were attempted, so they are no abstention, but only native ones count.
    if has_call_markup(reply.text) or has_call_markup(reply.reasoning):
        return _answer(reply, (), Cause.CALL_MARKUP)
    written = read_text(reply, task)
    if task.may_abstain and not (_past_reading(reply) or _writes_a_call(reply.text, task)):
        return _answer(reply, (), None)  # Whatever JSON it holds is mere data.
    return _answer(reply, (), Cause.CALL_MARKUP) if written.calls else written


def read_text(reply: Reply, task: Task) -> Answer:
    """The last fenced list of calls or, failing that, the last bare one that names offered functions."""
    if _past_reading(reply):
        return _answer(reply, (), Cause.UNPARSABLE)
    found = list(json_values(reply.text))[::-1]
    broken = any(candidate.value is None for candidate in found)
    for candidate in sorted(found, key=lambda candidate: not candidate.fenced):
        is_list = candidate.is_list
        items = candidate.value if isinstance(candidate.value, list) else [candidate.value]
        if not all(isinstance(item, dict) for item in items):
            continue
        calls = [_canonical(item) for item in items]
        if candidate.fenced and is_list and (calls or task.may_abstain):
            return _well_formed(reply, calls)
        # A bare object that follows broken JSON may be a mere piece of it.
        if calls and (is_list or candidate.fenced or not broken) and _all_offered(calls, task):
            return _well_formed(reply, calls)
    # Prose that declines to call may well hold code that looks like broken JSON.
    in_earnest = not task.may_abstain or any(candidate.fenced and candidate.is_list for candidate in found)
    attempted = (broken and in_earnest) or has_call_markup(reply.text) or _writes_a_call(reply.text, task)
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
    position, fenced = 0, False
    while start := _VALUE_START.search(text, position):
        # The fence that closes one value does not open the next.
        closes = fenced and text[position : start.start()].strip() == "```"
        fence = _OPEN_FENCE.search(text, max(position, start.start() - _FENCE_REACH), start.start())
        fenced = bool(fence) and not closes
        value, position = _read_value(text, start.start())
        yield JsonValue(value, fenced, start[0].startswith("["))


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
            if len(tokens) > 2 and tokens[-1] == "," and tokens[-2] not in ("[", "{"):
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


def _past_reading(reply: Reply) -> bool:
    return reply.unreadable or len(reply.text) > MAX_REPLY_CHARACTERS


def _writes_a_call(text: str, task: Task) -> bool:
    """Whether the text is a Python-style call of an offered function, or holds JSON that quotes the name of one."""
    names = {name for pair in wire_names(task.tools).items() for name in pair}
    if (call := _PYTHON_CALL.match(text)) and call[1] in names and text.rstrip("`]\n\r\t ").endswith(")"):
        return True
    return "{" in text and any(f'"{name}"' in text or f"'{name}'" in text for name in names)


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
    return Answer(tuple(calls), Cause.TRUNCATED if reply.truncated else fault, text=reply.text)
