"""A line's function descriptions, and the same in the few types that the official checker knows."""

from collections.abc import Collection, Sequence
from typing import Any

from protocol.bfcl.own.fields import BadField, needed, typed
from protocol.bfcl.tools import Function

# JSON Schema's types and BFCL's, as the checker's.
PYTHON_TYPES = {
    "string": "string",
    "integer": "integer",
    "number": "float",
    "float": "float",
    "boolean": "boolean",
    "array": "array",
    "tuple": "tuple",
    "object": "dict",
    "dict": "dict",
    "null": "any",
    "any": "any",
}


def read_functions(items: Any, field: str, types: Collection[str] = PYTHON_TYPES) -> tuple[Function, ...]:
    functions: dict[str, Function] = {}
    for number, item in enumerate(typed(items, list, field)):
        at = f"{field}[{number}]"
        if "function" in typed(item, dict, at):
            item, at = needed(item, "function", dict, at), f"{at}.function"
        name = needed(item, "name", str, at)
        if not name.strip() or name in functions:
            raise BadField(f"{at}.name", f"{name!r} is offered twice" if name.strip() else "is empty")
        functions[name] = {
            "name": name,
            "description": typed(item.get("description") or "", str, f"{at}.description"),
            "parameters": _parameters(item, at, types),
        }
    return tuple(functions.values())


def offered(name: str, functions: Sequence[Function], field: str) -> Function:
    for function in functions:
        if function["name"] == name:
            return function
    names = ", ".join(function["name"] for function in functions) or "none"
    raise BadField(field, f"expects a call to {name!r}, which is not on offer (the row offers {names})")


def for_checker(function: Function) -> Function:
    parameters = function["parameters"]
    properties = {name: _checker_schema(schema, parameters) for name, schema in parameters["properties"].items()}
    required = parameters.get("required", [])
    return {"name": function["name"], "parameters": {"type": "dict", "properties": properties, "required": required}}


def _parameters(function: dict[str, Any], field: str, types: Collection[str]) -> dict[str, Any]:
    if "input_schema" in function and "parameters" not in function:
        raise BadField(f"{field}.input_schema", "must be called parameters")
    field = f"{field}.parameters"
    parameters = {"type": "object", "properties": {}} | typed(function.get("parameters") or {}, dict, field)
    if parameters["type"] not in ("object", "dict"):
        raise BadField(f"{field}.type", f"must be object or dict, not {parameters['type']!r}")
    _check_schema(parameters, field, {*types, "object", "dict"})
    for name in typed(parameters.get("required", []), list, f"{field}.required"):
        if typed(name, str, f"{field}.required") not in parameters["properties"]:
            raise BadField(f"{field}.required", f"names {name!r}, which is not among the properties")
    return parameters


def _check_schema(schema: Any, field: str, types: Collection[str]) -> None:
    kinds = typed(schema, dict, field).get("type", [])
    for kind in kinds if isinstance(kinds, list) else [kinds]:
        if typed(kind, str, f"{field}.type") not in types:
            raise BadField(f"{field}.type", f"is {kind!r}; known: {', '.join(sorted(types))}")
    typed(schema.get("description", ""), str, f"{field}.description")
    for key in ("properties", "$defs", "definitions"):
        for name, inner in typed(schema.get(key, {}), dict, f"{field}.{key}").items():
            _check_schema(inner, f"{field}.{key}.{name}", types)
    for key in ("anyOf", "oneOf"):
        for number, inner in enumerate(typed(schema.get(key, []), list, f"{field}.{key}")):
            _check_schema(inner, f"{field}.{key}[{number}]", types)
    if "items" in schema:
        _check_schema(schema["items"], f"{field}.items", types)


def _checker_schema(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    """The checker looks no deeper than a list's items."""
    kind, resolved = _resolved(schema, root)
    converted: dict[str, Any] = {"type": kind}
    if kind in ("array", "tuple"):
        converted["items"] = {"type": _resolved(resolved.get("items", {}), root)[0]}
    return converted | ({"default": schema["default"]} if "default" in schema else {})


def _resolved(schema: dict[str, Any], root: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A nullable type counts as that type and a reference as its target. Any other union is `any`."""
    choices = [choice for choice in schema.get("anyOf") or schema.get("oneOf") or () if choice.get("type") != "null"]
    schema = choices[0] if len(choices) == 1 else schema
    definitions = root.get("definitions", {}) | root.get("$defs", {})
    schema = definitions.get(str(schema.get("$ref")).rpartition("/")[2], schema)
    kinds = schema.get("type", [])
    kinds = [kind for kind in kinds if kind != "null"] if isinstance(kinds, list) else [kinds]
    return PYTHON_TYPES[kinds[0]] if len(kinds) == 1 else "any", schema
