"""What the environment asks of tracing."""

import logging
import os
from dataclasses import dataclass

from protocol.errors import require_at_least, require_one_of

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
CHAT_SPANS = "TEAMTUNE_CHAT_SPANS"
SPANS_PER_TRACE = "TEAMTUNE_SPANS_PER_TRACE"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    capture_content: bool
    chat_spans: bool
    spans_per_trace: int

    @classmethod
    def read(cls, capture_content: bool | None, chat_spans: bool | None, spans_per_trace: int | None) -> "Options":
        """What is None comes from its variable."""
        if chat_spans is None:
            word = _word(CHAT_SPANS) or "true"
            require_one_of(("true", "false"), **{CHAT_SPANS: word})
            chat_spans = word == "true"
        if spans_per_trace is None:
            word = _word(SPANS_PER_TRACE) or "2000"
            require_at_least(1, **{SPANS_PER_TRACE: int(word) if word.isdecimal() else word})
            spans_per_trace = int(word)
        require_at_least(1, spans_per_trace=spans_per_trace)
        return cls(_captures() if capture_content is None else capture_content, chat_spans, spans_per_trace)


def exporter_names() -> list[str]:
    """The exporters that the standard variables ask for. An endpoint alone asks for `otlp`."""
    names = _words("OTEL_TRACES_EXPORTER") or (["otlp"] if otlp_variable("ENDPOINT") else [])
    return [] if switched_off() else names


def switched_off() -> bool:
    return (
        _word("OTEL_SDK_DISABLED") == "true"
        or "none" in _words("OTEL_TRACES_EXPORTER")
        or bool({"teamtune", "*"} & set(_words("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS")))
    )


def otlp_variable(suffix: str) -> str | None:
    """The name of the variable that holds an OTLP setting: the one for traces, else the general one."""
    return next(filter(_word, (f"OTEL_EXPORTER_OTLP_TRACES_{suffix}", f"OTEL_EXPORTER_OTLP_{suffix}")), None)


def _captures() -> bool:
    mode = _word(CAPTURE)
    if mode in ("span_only", "span_and_event"):
        return True
    if mode not in ("", "no_content", "false"):
        log.warning("%s=%s exports no content here; SPAN_ONLY puts it on the spans", CAPTURE, os.environ[CAPTURE])
    return False


def _word(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def _words(variable: str) -> list[str]:
    return list(dict.fromkeys(_word(variable).replace(",", " ").split()))
