"""The notes that BFCL adds to function descriptions. Their wording is part of the benchmark's input."""

import json
from typing import Any

from bfcl_eval.constants.enums import Language

from protocol.bfcl.tools import Function

_SYNTAX = {Language.PYTHON: "Python 3", Language.JAVA: "Java 8 SDK", Language.JAVASCRIPT: "JavaScript"}
_NAMES = {Language.JAVA: "Java", Language.JAVASCRIPT: "JavaScript"}
LIST_TYPES = ("Array", "ArrayList", "array")


def hinted(function: Function, language: Language = Language.PYTHON) -> Function:
    """A copy for the team. The checker needs the original."""
    note = f" Note that the provided function is in {_SYNTAX[language]} syntax."
    described = {**function, "description": function.get("description", "") + note}
    if language is Language.PYTHON:
        return with_float_notes(described)
    parameters = function["parameters"]
    properties = {name: _as_source_text(schema, language) for name, schema in parameters["properties"].items()}
    return {**described, "parameters": {**parameters, "properties": properties}}


def with_float_notes(function: Function) -> Function:
    return {**function, "parameters": _noting_floats(function["parameters"])}


def _noting_floats(schema: dict[str, Any]) -> dict[str, Any]:
    """Notes each float property, at any depth. The items of a list are no properties."""
    if isinstance(schema.get("properties"), dict):
        return {**schema, "properties": {name: _property(inner) for name, inner in schema["properties"].items()}}
    if isinstance(schema.get("items"), dict):
        return {**schema, "items": _noting_floats(schema["items"])}
    return schema


def _property(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.get("type") != "float":
        return _noting_floats(schema)
    return {**schema, "format": "float", "description": schema.get("description", "") + " This is a float type value."}


def _as_source_text(schema: dict[str, Any], language: Language) -> dict[str, Any]:
    """Java and JavaScript arguments are passed as strings of source text."""
    name, kind, shown = _NAMES[language], schema["type"], dict(schema)
    if kind == "any":
        note = f" This parameter can be of any type of {name} object in string representation."
    else:
        note = f" This is {name} {kind} type parameter in string representation."
    if kind in LIST_TYPES and "items" in shown:
        note += f" The list elements are of type {shown.pop('items')['type']}; they are not in string representation."
    if kind == "dict" and "properties" in shown:
        note += " The dictionary entries have the following schema; they are not in string representation. "
        note += json.dumps(shown.pop("properties"))
    return {**shown, "type": "string", "description": schema.get("description", "") + note}
