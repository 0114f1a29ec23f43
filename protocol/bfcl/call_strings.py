"""Reads gold answers that are written as Python calls. They are parsed, and never run."""

import ast
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class WrittenCall:
    name: str
    positional: tuple[Any, ...]
    keywords: dict[str, Any]


def parse_call(text: str) -> WrittenCall | None:
    """None if the text is not one call. Tuples become lists, and an expression becomes its source text."""
    try:
        call = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if not isinstance(call, ast.Call):
        return None
    keywords = {keyword.arg: _value(keyword.value) for keyword in call.keywords if keyword.arg}
    return WrittenCall(ast.unparse(call.func), tuple(map(_value, call.args)), keywords)


def _value(node: ast.expr) -> Any:
    try:
        return _with_lists(ast.literal_eval(node))
    except (ValueError, TypeError):
        return ast.unparse(node)


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _with_lists(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_lists(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"JSON has no {type(value).__name__}")
