"""A rollout as labelled fields of a reflection request, each of which can be shortened to fit."""

from collections.abc import Iterable

import orjson

from protocol.bfcl.rows import Row
from protocol.job import Evidence, Rollout
from protocol.team import Turn

# What a reflector is told of an outcome: the bare score, or also what the checker found.
FEEDBACK_KINDS = ("checker", "score")


def compact_json(value: object) -> str:
    return orjson.dumps(value).decode()


def request_field(row: Row, limit: int | None = None) -> Evidence:
    return Evidence("Request", row.task.request_text, limit)


def schemas_field(row: Row, limit: int | None = None) -> Evidence:
    return Evidence("Functions on offer", compact_json(row.task.functions), limit)


def gold_field(row: Row, limit: int | None = None) -> Evidence:
    return Evidence("A correct answer", compact_json(row.gold_calls()), limit)


def answer_field(rollout: Rollout, limit: int | None = None) -> Evidence:
    return Evidence("The team's answer", compact_json(rollout.answer.calls), limit)


def turns_field(label: str, turns: Iterable[Turn], limit: int | None = None) -> Evidence:
    """Each turn under its speaker's name, so replicas that share a prompt stay apart."""
    return Evidence(label, "\n".join(f"[{turn.agent}] {turn.output}" for turn in turns) or "(did not speak)", limit)


def outcome_field(rollout: Rollout, feedback: str, limit: int | None = None) -> Evidence:
    """With `checker` feedback this quotes gold answers, so use it on train rows only."""
    if rollout.score:
        return Evidence("Outcome", "correct (score 1)")
    if feedback == "score":
        return Evidence("Outcome", "wrong (score 0)")
    expected = compact_json(rollout.row.gold_calls())
    text = f"wrong (score 0), {rollout.verdict.cause}. {rollout.verdict.diagnosis}\nA correct answer: {expected}"
    return Evidence("Outcome", text, limit)
