"""A line of OpenAI-style `messages`, `tools` and `expected_calls`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from protocol.bfcl.checker import Verdict
from protocol.bfcl.own.fields import BadField, needed, parsed, read_messages, typed
from protocol.bfcl.own.functions import for_checker, offered, read_functions
from protocol.bfcl.rows import Row
from protocol.bfcl.single_turn import MatchedRow, NoCallRow, family_of, only_accepting
from protocol.bfcl.task import Call, Task
from protocol.bfcl.tools import Function

_VALUE_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "float": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "tuple": (list,),
    "dict": (dict,),
}


@dataclass(frozen=True, kw_only=True)
class ExpectedRow(MatchedRow):
    expected: tuple[Call, ...]

    def gold_calls(self) -> tuple[Call, ...]:
        return self.expected

    def _match(self, calls: tuple[Call, ...]) -> Verdict:
        return super()._match(
            tuple(
                {name: {key: _widened(value, self._schema(name, key)) for key, value in given.items()}}
                for call in calls
                for name, given in call.items()
            )
        )


def openai_row(entry: Mapping[str, Any], row_id: str, category: str) -> tuple[Row, str]:
    """The row, and the field that holds its answer."""
    messages = needed(entry, "messages", list)
    shown = tuple(_as_json_schema(function) for function in read_functions(needed(entry, "tools", list), "tools"))
    if "expected_calls" in entry:
        field, items = "expected_calls", entry["expected_calls"]
    elif messages and isinstance(messages[-1], dict) and str(messages[-1].get("role")).lower() == "assistant":
        # As in fine-tuning files, the last message is the answer.
        field, items = f"messages[{len(messages) - 1}].tool_calls", messages[-1].get("tool_calls") or []
        if messages[-1].get("function_call"):
            raise BadField(field, "must hold the call; function_call is not read")
        messages = messages[:-1]
    else:
        raise BadField("expected_calls", "is missing; give [] if no call is right")
    history, functions = read_messages(messages, "messages"), tuple(map(for_checker, shown))
    if history[-1]["role"] == "assistant":
        raise BadField("messages", "must end with the user's message or a tool's result, which the team answers")
    expected = tuple(_call(item, f"{field}[{n}]", functions) for n, item in enumerate(typed(items, list, field)))
    if not expected:
        return NoCallRow(Task(row_id, category or "irrelevance", history, shown, may_abstain=True), ()), field
    gold = tuple(
        {name: _accepted(given, offered(name, functions, field))} for call in expected for name, given in call.items()
    )
    family = family_of(gold, functions)
    task = Task(row_id, category or family, history, shown)
    return ExpectedRow(task, gold, functions=functions, family=family, expected=expected), field


def _as_json_schema(function: Function) -> Function:
    """Keeps the user's schema as it is. One that uses BFCL's own types is marked for conversion."""
    if not _has_bfcl_types(function["parameters"]):
        return function
    return {**function, "parameters": {**function["parameters"], "type": "dict"}}


def _has_bfcl_types(schema: dict[str, Any]) -> bool:
    inner = [*schema.get("properties", {}).values(), *([schema["items"]] if "items" in schema else [])]
    return schema.get("type") in ("dict", "float", "tuple", "any") or any(map(_has_bfcl_types, inner))


def _call(item: Any, field: str, functions: Sequence[Function]) -> Call:
    """From `{name, arguments}`, from OpenAI's `{function: {name, arguments}}` or from `{the_name: arguments}`."""
    names = [function["name"] for function in functions]
    if len(typed(item, dict, field)) == 1 and (key := next(iter(item))) in names and isinstance(item[key], dict):
        item = {"name": key, "arguments": item[key]}
    elif "function" in item:
        item, field = needed(item, "function", dict, field), f"{field}.function"
    name = needed(item, "name", str, field)
    parameters = offered(name, functions, f"{field}.name")["parameters"]
    if stray := sorted(item.keys() - {"name", "arguments", "id", "type", "call_id"}):
        raise BadField(f"{field}.{stray[0]}", "is not read; a call has a name and arguments")
    arguments, field = item.get("arguments") or {}, f"{field}.arguments"
    arguments = typed(parsed(arguments, field) if isinstance(arguments, str) else arguments, dict, field)
    for key, value in arguments.items():
        if key not in parameters["properties"]:
            raise BadField(f"{field}.{key}", f"is not a parameter of {name}")
        _check_type(value, parameters["properties"][key], f"{field}.{key}")
    for key in parameters["required"]:
        if key not in arguments:
            raise BadField(f"{field}.{key}", f"is missing, and {name} requires it")
    return {name: arguments}


def _check_type(value: Any, schema: Mapping[str, Any], field: str) -> None:
    """The checker would hold a team to a mistyped answer, and so fail one that follows the schema."""
    allowed = _VALUE_TYPES.get(schema["type"])
    if value is not None and allowed and type(value) not in allowed:
        raise BadField(field, f"is {value!r}, which is not of the type that the schema declares")
    for number, item in enumerate(value if isinstance(value, list) and "items" in schema else ()):
        _check_type(item, schema["items"], f"{field}[{number}]")


def _accepted(arguments: dict[str, Any], function: Function) -> dict[str, list[Any]]:
    """To give an optional parameter its default is to leave it out, so either is accepted."""
    properties, required = function["parameters"]["properties"], function["parameters"]["required"]
    defaults = {key: inner["default"] for key, inner in properties.items() if "default" in inner}
    values = {key: _widened(value, properties[key]) for key, value in (defaults | arguments).items()}
    accepted = only_accepting(values, function)
    for key, default in defaults.items():
        if key not in required and arguments.get(key, default) == default:
            accepted[key].append("")
    return accepted


def _widened(value: Any, schema: Mapping[str, Any]) -> Any:
    """JSON's `number` holds 2 as well as 2.0, but in a list the checker tells them apart."""
    if isinstance(value, list) and schema.get("items", {}).get("type") == "float":
        return [float(item) if type(item) is int else item for item in value]
    return value
