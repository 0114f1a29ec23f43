"""BFCL's function descriptions as JSON Schema tools, with nothing dropped."""

from typing import Any

from protocol.models.chat import Tool

Function = dict[str, Any]

_JSON_TYPES = {
    "dict": "object",
    "object": "object",
    "float": "number",
    "number": "number",
    "tuple": "array",
    "array": "array",
    "integer": "integer",
    "boolean": "boolean",
}


def as_tool(function: Function) -> Tool:
    parameters = function["parameters"]
    described = {
        "name": function["name"],
        "description": function.get("description", ""),
        # BFCL says `dict`. A user's own JSON Schema says `object`, and is sent as it was written.
        "parameters": parameters if parameters.get("type") == "object" else _json_schema(parameters),
    }
    if "response" in function:  # The multi-turn backends describe their results.
        described["response"] = function["response"]
    return {"type": "function", "function": described}


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    # As in the official harness, `any` and unknown types are sent as strings.
    converted = {**schema, "type": _JSON_TYPES.get(str(schema.get("type")), "string")}
    if isinstance(properties := schema.get("properties"), dict):
        converted["properties"] = {name: _json_schema(inner) for name, inner in properties.items()}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            converted[key] = _json_schema(schema[key])
    return converted
