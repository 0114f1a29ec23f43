"""Reads the plans and verdicts that agents write as JSON."""

from typing import Any

from protocol.bfcl.calls import MAX_REPLY_CHARACTERS, json_values
from protocol.team import Turn


def field_holder(turn: Turn, key: str) -> dict[str, Any]:
    """The reply's first JSON object that has this key, or an empty one."""
    values = (found.value for found in json_values(turn.text[:MAX_REPLY_CHARACTERS]))
    return next((value for value in values if isinstance(value, dict) and key in value), {})
