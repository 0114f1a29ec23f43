"""What a failed request means. It is told by HTTP status and the servers' own words, never by an exception's name."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from protocol.models.secrets import Scrubber

LONGEST_RETRY_AFTER = 600.0  # Seconds. A server that asks for more stops the run.


class Kind(Enum):
    UNREACHABLE = auto()  # These three are retried.
    OVERLOADED = auto()
    PASSING = auto()
    REFUSED = auto()  # Waiting will not help.
    CAP_TOO_LARGE = auto()  # For any prompt.
    NO_ROOM_FOR_CAP = auto()  # Beside this prompt.
    PROMPT_TOO_LONG = auto()  # These three are scored.
    CAP_REACHED = auto()
    UNREADABLE_OUTPUT = auto()


@dataclass(eq=False)
class Failure(Exception):
    kind: Kind
    description: str  # Follows the endpoint's name in a message, and holds no secret.
    status: int | None = None
    retry_after: float = 0.0

    @property
    def passes(self) -> bool:
        return self.kind in (Kind.UNREACHABLE, Kind.OVERLOADED, Kind.PASSING)


_SHOWN_CHARACTERS = 600
_READ_BYTES = 100_000
_ABOUT_THE_REQUEST = (200, 400, 413, 422, 500)  # Gateways send errors as 200, and llama.cpp some as 500.
_MARKS = {
    Kind.PROMPT_TOO_LONG: re.compile(
        r"exceed_context_size_error|exceeds the available context size|exceeds the context length"
        r"|longer than the (?:model's context|context|maximum model) length|max_tokens must be at least 1"
    ),
    Kind.CAP_TOO_LARGE: re.compile(r"max_(?:completion_)?tokens(?: is too large|\S* cannot be greater than)"),
    Kind.CAP_REACHED: re.compile(r"model output limit was reached"),
    Kind.UNREADABLE_OUTPUT: re.compile(r"failed to parse (?:tool call arguments|input at pos)"),
    Kind.REFUSED: re.compile(r"jinja exception|requires --jinja"),
}
_OVERFLOW = re.compile(r"context_length_exceeded|maximum context length|context length is only")
_MENTIONS_THE_CAP = re.compile(r"max_(?:completion_)?tokens|(?:in|for) the completion|[1-9]\d{0,8} output tokens")
_WINDOW = re.compile(r"context length (?:is only|is|of) (\d{1,9})")
_PROMPT = re.compile(r"(\d{1,9}) (?:input tokens|in the messages|tokens from the input)")


def classify(status: int, payload: bytes, headers: Mapping[str, str], scrubber: Scrubber) -> Failure:
    """The failure that a response which is no chat completion stands for."""
    message, labels = _error_details(payload[:_READ_BYTES].decode(errors="replace"))
    kind, wait = _kind(status, f"{message} {labels}".lower()), _retry_after(headers)
    if status == 200:
        message = f"no chat completion but {message or 'an empty body'}"
    elif 300 <= status < 400:
        message = f"a redirect to {headers.get('Location', '?').partition('?')[0]}, which is not followed"
    if wait > LONGEST_RETRY_AFTER and kind in (Kind.OVERLOADED, Kind.PASSING):
        kind, message = Kind.REFUSED, f"(it asks for a wait of {wait:.0f} s) {message}"
    # Scrubbed before it is cut, or half a key would stay.
    words = "".join(c if c.isprintable() else " " for c in scrubber.message(message)).split()
    return Failure(kind, f"answered {status}: {' '.join(words)[:_SHOWN_CHARACTERS]}", status, wait)


def _kind(status: int, words: str) -> Kind:
    if status in _ABOUT_THE_REQUEST:
        if _OVERFLOW.search(words):
            return _overflow_kind(words)
        for kind, mark in _MARKS.items():
            if mark.search(words):
                return kind
    if "insufficient_quota" in words or status == 501:
        return Kind.REFUSED
    # The slots of a llama.cpp server can fill their shared cache although each prompt fits.
    if status in (429, 503) or "context size has been exceeded" in words:
        return Kind.OVERLOADED
    return Kind.PASSING if status in (200, 408, 409) or status >= 500 else Kind.REFUSED


def _overflow_kind(words: str) -> Kind:
    window, prompt = _WINDOW.search(words), _PROMPT.search(words)
    fills_the_window = window and prompt and int(prompt[1]) >= int(window[1])
    return Kind.NO_ROOM_FOR_CAP if _MENTIONS_THE_CAP.search(words) and not fills_the_window else Kind.PROMPT_TOO_LONG


def _error_details(text: str) -> tuple[str, str]:
    """An error's message, and its code and type. They stand under `error` or, in older vLLM, at the top."""
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        return text, ""
    error = body.get("error", body) if isinstance(body, dict) else None
    if isinstance(error, dict) and isinstance(error.get("message"), str):
        return error["message"], f"{error.get('code')} {error.get('type')}"
    return error if isinstance(error, str) else text, ""


def _retry_after(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("Retry-After", 1.0)):
        if name in headers:
            try:
                seconds = float(headers[name]) * unit
            except ValueError:
                seconds = _seconds_until(headers[name])
            if 0 <= seconds < math.inf:
                return seconds
    return 0.0


def _seconds_until(date: str) -> float:
    try:
        return parsedate_to_datetime(date).timestamp() - time.time()
    except (ValueError, OverflowError):
        return math.nan
