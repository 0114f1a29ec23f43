"""The one reader of prompt text that a model proposes."""

from enum import Enum

from protocol.models.chat import Reply
from protocol.models.wire import split_reasoning

OPEN, CLOSE = "<prompt>", "</prompt>"
HOW_TO_REPLY = f"Put the finished text between {OPEN} and {CLOSE}. Only what stands between them is used."
MAX_PROPOSAL_CHARACTERS = 50_000

_NOT_IN_A_PROMPT_FILE = dict.fromkeys(map(ord, "\0\ufeff"))  # A deployed prompt must load again as it was.


class Rejection(Enum):
    OVERFLOW = "context_overflow"
    TRUNCATED = "truncated"
    UNDELIMITED = "undelimited"
    EMPTY = "empty"
    TOO_LONG = "too_long"


def read_proposal(reply: Reply) -> str | Rejection:
    """The last delimited text of a whole reply."""
    if reply.overflow:
        return Rejection.OVERFLOW
    if reply.truncated:
        return Rejection.TRUNCATED
    answer, _ = split_reasoning(reply.text)
    before, closed, _ = answer.rpartition(CLOSE)
    _, opened, text = before.rpartition(OPEN)
    if not (opened and closed) or CLOSE in text:
        return Rejection.UNDELIMITED
    if len(text) > MAX_PROPOSAL_CHARACTERS:
        return Rejection.TOO_LONG
    text = text.translate(_NOT_IN_A_PROMPT_FILE).strip()
    # A model that only repeats HOW_TO_REPLY has proposed nothing.
    return Rejection.EMPTY if text in ("", "and", "...") else text
