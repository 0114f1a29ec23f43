"""What an analyst's JSON replies say of a role, and the merges of them that need no model."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import orjson

from protocol.job import Evidence
from protocol.models.chat import Reply

# Statements by kind. A kind without any is left out.
Findings = dict[str, list[str]]

EDITS = {"add": 5, "remove": 3, "restructure": 3}  # With how many of each the team's aggregate keeps.
ADVICE = ("outcome", "effectiveness", "quality", "collaboration")
# How many of each kind one role's merge keeps.
ROLE_QUOTAS = {"add": 6, "remove": 4, "restructure": 4, "strengths": 5, "weaknesses": 5} | dict.fromkeys(ADVICE, 3)

_TITLES = {
    "add": "Rules to add",
    "remove": "Rules to remove",
    "restructure": "What to restructure",
    "strengths": "Strengths",
    "weaknesses": "Weaknesses",
} | {kind: f"Advice on {kind}" for kind in ADVICE}
_OBJECT_START = re.compile(r'\{\s*"')
_STARTS_TRIED = 20
_SHORTEST_RECURRING = 11


def read_object(reply: Reply, keys: Collection[str]) -> dict[str, Any]:
    """The first JSON object with one of these keys, so a quoted call is passed over. Empty if there is none."""
    for start in islice(_OBJECT_START.finditer("" if reply.truncated else reply.text), _STARTS_TRIED):
        try:
            found: dict[str, Any] = json.JSONDecoder().raw_decode(reply.text, start.start())[0]
            orjson.dumps(found)  # What cannot be written again, such as half a surrogate pair, is of no use.
        except (ValueError, RecursionError, orjson.JSONEncodeError):
            continue
        if any(key in found for key in keys):
            return found
    return {}


def statements(value: object) -> list[str]:
    """The texts in a string, a list of strings, or a list of objects with a `text`."""
    items = value if isinstance(value, list) else [value]
    texts = (item.get("text") if isinstance(item, dict) else item for item in items)
    return [" ".join(text.split()) for text in texts if isinstance(text, str) and text.strip()]


def read_findings(reply: Reply) -> Findings:
    found = read_object(reply, ROLE_QUOTAS)
    return {kind: texts for kind in ROLE_QUOTAS if (texts := statements(found.get(kind)))}


def gathered(findings: Iterable[Findings], kind: str) -> list[str]:
    return [text for found in findings for text in found.get(kind, ())]


def merged(findings: Sequence[Findings], quotas: Mapping[str, int]) -> Findings:
    """The first distinct statements of each kind."""
    distinct = {kind: list(dict.fromkeys(gathered(findings, kind)))[:quota] for kind, quota in quotas.items()}
    return {kind: texts for kind, texts in distinct.items() if texts}


def recurring(texts: Iterable[str], most: int) -> list[str]:
    counts = Counter(text for text in texts if len(text) >= _SHORTEST_RECURRING)
    return [text for text, count in counts.most_common(most) if count > 1]


def findings_fields(findings: Findings, whose: str, limit: int = 1500) -> list[Evidence]:
    """A field for each kind, so that a long list cannot crowd out the others."""
    return [
        Evidence(f"{_TITLES[kind]} ({whose})", "\n".join(f"- {text}" for text in texts), limit)
        for kind, texts in findings.items()
    ]
