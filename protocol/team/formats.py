"""Message formats: how agents are asked to report, how a report is handed on, and how many comply."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import orjson

from protocol.bfcl.calls import MAX_REPLY_CHARACTERS, fenced_calls, json_values
from protocol.bfcl.task import Call
from protocol.models.fitting import clip

if TYPE_CHECKING:
    from protocol.team.session import Turn

LEVELS = {
    "status": ("not_started", "in_progress", "completed", "blocked"),
    "confidence": ("low", "medium", "high"),
}
_STATUSES, _CONFIDENCES = (", ".join(levels) for levels in LEVELS.values())
_THEN = "Anything else that you owe, such as your calls, comes after the report, and any output contract still binds."
_NO_REPLY, _NEXT = "(no reply)", "Check this against the request before you build on it."
_SUMMARY_CHARACTERS, _EXCERPT_CHARACTERS = 500, 1000


class Freeform:
    instructions = ""

    def hand_off(self, text: str, calls: Sequence[Call] = ()) -> str:
        """What a teammate is shown of a reply that holds these calls."""
        return text


class Report(Freeform, ABC):
    """A format with fields. A malformed report is counted, but never rejected or asked for again."""

    @abstractmethod
    def fields(self, text: str) -> dict[str, Any]: ...

    @abstractmethod
    def problems(self, text: str) -> list[str]:
        """Why this text is not in the format; empty if it is."""

    @abstractmethod
    def wrap(self, stated: dict[str, Any], summary: str, excerpt: str) -> str: ...

    def hand_off(self, text: str, calls: Sequence[Call] = ()) -> str:
        """A report passes as it is. Any other reply is wrapped in one, which keeps its calls and invents no level."""
        if not self.problems(text):
            return text
        summary = clip(" ".join(text.split()), _SUMMARY_CHARACTERS) or _NO_REPLY
        report = self.wrap(self.fields(text), summary, clip(text, _EXCERPT_CHARACTERS) or _NO_REPLY)
        return f"{report}\n\n{fenced_calls(calls)}" if calls else report


class SemiStructured(Report):
    instructions = (
        "COMMUNICATION FORMAT:\nOpen your reply with a report of five sections, each tag alone on its line.\n"
        f"[STATUS]\none of: {_STATUSES}\n"
        "[SUMMARY]\nwhat you now believe\n"
        "[EVIDENCE_OR_TESTS]\nwhat supports it, or what you checked\n"
        f"[CONFIDENCE]\none of: {_CONFIDENCES}; then a brief reason\n"
        "[NEXT]\nwhat your reader should use\n"
        f"You may add [FUNCTION_CHOICE], [ARG_PLAN] and [CALL_CANDIDATE]. {_THEN}"
    )
    _REQUIRED = ("status", "summary", "evidence_or_tests", "confidence", "next")
    _TAG = re.compile(r"^[ \t]*+\[([A-Z_]++)\][ \t\r]*+$", re.MULTILINE)

    def fields(self, text: str) -> dict[str, Any]:
        _, *parts = self._TAG.split(text)
        return {tag.lower(): body.strip() for tag, body in zip(parts[::2], parts[1::2], strict=True)}

    def problems(self, text: str) -> list[str]:
        fields = self.fields(text)
        words = {key: fields[key].split(maxsplit=1)[0].strip(".,;:").lower() for key in LEVELS if fields.get(key)}
        return [f"no {key}" for key in self._REQUIRED if not fields.get(key)] + [
            f"unknown {key}" for key, word in words.items() if word not in LEVELS[key]
        ]

    def wrap(self, stated: dict[str, Any], summary: str, excerpt: str) -> str:
        stock = dict(zip(self._REQUIRED, ("not stated", summary, "", "not stated", _NEXT), strict=True))
        fields = {key: clip(stated.get(key) or text, _SUMMARY_CHARACTERS) for key, text in stock.items()}
        fields["evidence_or_tests"] = excerpt
        quoted = {key: self._TAG.sub(r"> [\1]", text) for key, text in fields.items()}
        return "\n".join(f"[{key.upper()}]\n{text}" for key, text in quoted.items())


class StructuredSoft(Report):
    _OPEN, _CLOSE = "JSON_REPORT:", "END_JSON_REPORT"
    _REQUIRED = ("status", "summary", "confidence", "next", "payload")
    instructions = (
        "COMMUNICATION FORMAT:\nOpen your reply with one JSON object, in no code fence, between these two lines.\n"
        f'{_OPEN}\n{{"status": "...", "summary": "...", "confidence": "...", "next": "...", "payload": {{}}}}\n'
        f"{_CLOSE}\nstatus is one of: {_STATUSES}. summary is what you now believe. confidence is one of: "
        f"{_CONFIDENCES}. next is what your reader should use. payload may hold function_choice, arg_plan and "
        f"call_candidate. {_THEN}"
    )

    def fields(self, text: str) -> dict[str, Any]:
        """The first object after the marker, else the first fenced one, else one that opens the text."""
        _, marked, rest = text[:MAX_REPLY_CHARACTERS].partition(self._OPEN)
        values = list(json_values(rest if marked else text[:MAX_REPLY_CHARACTERS]))
        fenced = [found for found in values if found.fenced and isinstance(found.value, dict)]
        opening = values[:1] if text.lstrip().startswith("{") else []
        candidates = values[:1] if marked else fenced or opening
        return candidates[0].value if candidates and isinstance(candidates[0].value, dict) else {}

    def problems(self, text: str) -> list[str]:
        if not (fields := self.fields(text)):
            return ["no report object"]
        problems = [f"no {key}" for key in self._REQUIRED if key not in fields]
        problems += [f"unknown {key}" for key in LEVELS if str(fields.get(key) or "").lower() not in ("", *LEVELS[key])]
        return problems if isinstance(fields.get("payload", {}), dict) else [*problems, "payload is no object"]

    def wrap(self, stated: dict[str, Any], summary: str, excerpt: str) -> str:
        stock = {"status": "", "summary": summary, "confidence": "", "next": _NEXT}
        report = {key: stated.get(key) or text for key, text in stock.items()} | {"payload": {"raw_excerpt": excerpt}}
        return f"{self._OPEN}\n{orjson.dumps(report).decode()}\n{self._CLOSE}"


FORMATS = {"freeform": Freeform(), "semi_structured": SemiStructured(), "structured_soft": StructuredSoft()}


def compliance(communication: str, turns: Sequence["Turn"]) -> dict[str, Any]:
    """A row's figures for its details, from the agents' own text. Freeform has none."""
    form = FORMATS[communication]
    if not isinstance(form, Report):
        return {}
    # A prompt that did not fit got no reply, and a bare delegation has no text that could be a report.
    owed = [t for t in turns if not t.reply.overflow and (t.text or t.answer.calls or not t.reply.tool_calls)]
    errors = [{"agent": turn.agent, "problems": found} for turn in owed if (found := form.problems(turn.text))]
    parsed = len(owed) - len(errors)
    figures = {
        "format": communication,
        "reports": len(owed),
        "parsed": parsed,
        "parse_rate": parsed / len(owed) if owed else None,
        "all_parsed": bool(owed) and not errors,
        "errors": errors,
    }
    return {"communication": figures}
