"""Java and JavaScript arguments, which the official checker reads as source text with regular expressions."""

import json
import re
from typing import Any

from bfcl_eval.constants.enums import Language

from protocol.bfcl.hints import LIST_TYPES

MAX_COLLECTION_CHARACTERS = 2_000
MAX_BRACKETS = 16
MAX_BLANK_RUN = 40

_LONG_BLANK_RUN = re.compile(rf"\s{{{MAX_BLANK_RUN + 1}}}")
_SUFFIXES = {(Language.JAVA, "long"): "L", (Language.JAVA, "float"): "f", (Language.JAVASCRIPT, "Bigint"): "n"}


def as_source(value: Any, schema: dict[str, Any], language: Language) -> str:
    """A gold value, written so that the checker's converter reads it back."""
    kind = schema.get("type", "any")
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict) and language is Language.JAVASCRIPT:
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        puts = " ".join(f'put("{key}", {json.dumps(item, ensure_ascii=False)});' for key, item in value.items())
        return f"new HashMap<String, Object>() {{{{ {puts} }}}}"
    if isinstance(value, list):
        return _java_list(value, kind, schema.get("items", {}))
    return json.dumps(value) + _SUFFIXES.get((language, kind), "")


def would_stall_the_checker(value: Any, schema: dict[str, Any]) -> bool:
    """Its patterns for collections take exponential time on a long unclosed list of lists, for example."""
    if not isinstance(value, str) or schema.get("type") not in (*LIST_TYPES, "HashMap", "dict"):
        return False
    too_long = len(value) > MAX_COLLECTION_CHARACTERS or value.count("[") > MAX_BRACKETS
    return too_long or bool(_LONG_BLANK_RUN.search(value))


def _java_list(values: list[Any], kind: str, items: dict[str, Any]) -> str:
    written = [as_source(value, items, Language.JAVA) for value in values]
    if kind == "Array":  # The converter would keep the quotes of a string in an array.
        return f"new {'int' if items.get('type') == 'integer' else items.get('type')}[]{{{', '.join(written)}}}"
    if items.get("type") in ("String", "char"):
        written = [f'"{text}"' for text in written]
    return f"new ArrayList<>(Arrays.asList({', '.join(written)}))" if written else "new ArrayList<>()"
