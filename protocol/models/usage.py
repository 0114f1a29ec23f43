"""Requests and tokens, by what they were for."""

from dataclasses import asdict, dataclass
from typing import Literal, get_args

from protocol.models.chat import Exchange

Purpose = Literal["task", "judge", "reflection"]


@dataclass
class Counts:
    requests_sent: int = 0
    requests_replayed: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    requests_without_token_counts: int = 0


class Usage:
    """Counts a request as sent when it is first needed, and as replayed from then on.

    A request paid for before a crash thus still counts as sent, and a resumed run reports the cost of an
    unbroken one.
    """

    def __init__(self) -> None:
        self._counts: dict[str, Counts] = {purpose: Counts() for purpose in get_args(Purpose)}
        self._seen: set[str] = set()

    def record(self, purpose: Purpose, exchange: Exchange) -> None:
        counts, reply = self._counts[purpose], exchange.reply
        if exchange.key in self._seen:
            counts.requests_replayed += 1
            return
        self._seen.add(exchange.key)
        counts.requests_sent += 1
        counts.prompt_tokens += reply.prompt_tokens or 0
        counts.completion_tokens += reply.completion_tokens or 0
        counts.requests_without_token_counts += reply.completion_tokens is None

    @property
    def tokens(self) -> int:
        return sum(counts.prompt_tokens + counts.completion_tokens for counts in self._counts.values())

    def as_dict(self) -> dict[str, dict[str, int]]:
        return {purpose: asdict(counts) for purpose, counts in self._counts.items()}
