"""A llama.cpp grammar for `[{"function": {"argument": value}}, ...]` over the offered tools.

llama.cpp's own schema converter allows indentation, on which small models spend their output cap, and refuses
schemas that BFCL contains. Here a keyword that makes no sense constrains nothing.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

_JSON_RULES = r"""
comma ::= "," " "?
colon ::= ":" " "?
string ::= "\"" ([^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,18})
number ::= integer ("." [0-9]{1,18})? ([eE] [-+]? [0-9]{1,2})?
boolean ::= "true" | "false"
null ::= "null"
array ::= "[" (value (comma value)*)? "]"
object ::= "{" (string colon value (comma string colon value)*)? "}"
value ::= string | number | boolean | null | array | object
prose ::= [a-zA-Z] [^\x00]*
"""
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}


def call_grammar(functions: Sequence[dict[str, Any]], *, must_call: bool = False, may_speak: bool = False) -> str:
    """Any number of calls to any of the functions; with `may_speak`, plain text instead."""
    rules = _Rules()
    call = rules.either(
        f'"{{" {_literal(function["name"])} colon {rules.arguments(function.get("parameters") or {})} "}}"'
        for function in functions
    )
    replies = [f'"[" {call} (comma {call})* "]"']
    if not must_call:
        replies += ['"[]"', "prose"] if may_speak else ['"[]"']
    return f"root ::= {' | '.join(replies)}\n{rules}{_JSON_RULES}"


class _Rules:
    """Each method returns the name of a rule. Equal rules share a name."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join(f"{name} ::= {body}" for body, name in self._names.items())

    def either(self, options: Iterable[str]) -> str:
        return self._rule(" | ".join(options))

    def arguments(self, schema: dict[str, Any]) -> str:
        """Properties come in the schema's order, so that none can come twice."""
        required = schema["required"] if isinstance(schema.get("required"), list) else []
        opening = following = '""'  # The remaining properties, before and after a first one was written.
        for name, inner in reversed((schema.get("properties") or {}).items()):
            member = self._rule(f"{_literal(name)} colon {self._value(inner)} {following}")
            opening = member if name in required else self.either([member, opening])
            following = self.either([f"comma {member}"] if name in required else [f"comma {member}", following])
        return self._rule(f'"{{" {opening} "}}"')

    def _value(self, schema: Any) -> str:
        if not isinstance(schema, dict):
            return "value"
        kind = schema.get("type")
        if isinstance(kind, list) and kind:
            return self.either(self._value(schema | {"type": one}) for one in kind)
        if alternatives := schema.get("anyOf") or schema.get("oneOf"):
            return self.either(map(self._value, alternatives))
        if options := _options(schema):
            return self.either(map(_literal, options))
        if kind == "array":
            item = self._value(schema.get("items"))
            return self._rule(f'"[" ({item} (comma {item})*)? "]"')
        if kind == "object" and isinstance(schema.get("properties"), dict) and schema["properties"]:
            return self.arguments(schema)
        return str(kind) if str(kind) in _PYTHON_TYPES else "value"

    def _rule(self, body: str) -> str:
        return self._names.setdefault(body, f"r{len(self._names)}")


def _options(schema: dict[str, Any]) -> list[Any]:
    """The enum's members of the declared type. BFCL has, for one, arrays whose enum lists their items."""
    options = schema["enum"] if isinstance(schema.get("enum"), list) else []
    types = _PYTHON_TYPES.get(str(schema.get("type")))
    return [option for option in options if types is None or type(option) in types]


def _literal(value: Any) -> str:
    """Matches the value's JSON text. That text has no control characters, so JSON's quoting is also GBNF's."""
    return json.dumps(json.dumps(value, ensure_ascii=False), ensure_ascii=False)
