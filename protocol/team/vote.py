"""The plurality vote over call lists."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import orjson

from protocol.bfcl.task import Answer, Call, Task

# What the official checker ignores in a string.
_IGNORED_IN_STRINGS = re.compile(r"[ ,./\-_*^]")


def vote(answers: Mapping[str, Answer], task: Task) -> Answer:
    """The most common call list among agents' answers; the earliest agent breaks ties and submits its own.

    An agent without calls abstains, unless the task allows making none and that was its choice.
    """
    groups: dict[tuple[bytes, ...], list[str]] = {}
    abstentions = []
    for agent, answer in answers.items():
        if answer.calls or (task.may_abstain and answer.fault is None):
            groups.setdefault(vote_key(answer.calls, task), []).append(agent)
        else:
            abstentions.append(agent)
    ranked = sorted(groups.values(), key=len, reverse=True)
    winner = ranked[0][0] if ranked else abstentions[0]
    tie = len(ranked) > 1 and len(ranked[0]) == len(ranked[1])
    details = {"winner": winner, "votes": ranked, "tie": tie, "abstentions": abstentions}
    return replace(answers[winner], details=details)


def vote_key(calls: tuple[Call, ...], task: Task) -> tuple[bytes, ...]:
    """Equal for call lists that mean the same under the task's schemas. It uses no gold answer."""
    keys = []
    for call in calls:
        ((name, arguments),) = call.items()
        parameters = task.functions_by_name.get(name, {}).get("parameters", {})
        meaning = {}
        for key, value in arguments.items():
            schema = parameters.get("properties", {}).get(key, {})
            # The checker takes an int for a float parameter, but never the reverse.
            widen = schema.get("type") in ("float", "number")
            written = _normal(value, widen)
            optional = "default" in schema and key not in parameters.get("required", ())
            if not (optional and _dump(written) == _dump(_normal(schema["default"], widen))):
                meaning[key] = written
        keys.append(_dump([name, meaning]))
    return tuple(sorted(keys))


def _normal(value: Any, widen: bool = False) -> Any:
    if isinstance(value, str):
        return _IGNORED_IN_STRINGS.sub("", value).lower().replace("'", '"')
    if isinstance(value, list):
        return [_normal(item) for item in value]
    if isinstance(value, dict):
        return {key: _normal(item) for key, item in value.items()}
    return float(value) if widen and type(value) is int else value


def _dump(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
