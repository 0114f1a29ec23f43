"""Fits a reflection request to the model's window, field by field."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from protocol.models.chat import Reply

# Few enough for JSON, which tokenizes poorly; a server's refusal shrinks the request further.
CHARACTERS_PER_TOKEN = 2.5
_SHRINKING_PASSES = 5
_SHORTEST_FIELD = 120
_CUT_MARK = " [… cut …] "


@dataclass(frozen=True)
class Evidence:
    """A field that may be shortened to fit. Its label, like every plain string, is always kept whole."""

    label: str
    text: str
    limit: int | None = None  # Characters, even when there is room for more.


Brief = str | Sequence[str | Evidence]


def clip(text: str, limit: int | None) -> str:
    """At most `limit` characters, from both ends: an agent's calls stand at the end of its reply."""
    if limit is None or len(text) <= limit:
        return text
    kept = max(0, limit - len(_CUT_MARK))
    head = kept * 3 // 5
    return text[:head] + _CUT_MARK + text[len(text) - (kept - head) :]


def fit(brief: Brief, room: int | None = None) -> str:
    """The parts as paragraphs, in `room` characters if possible. The longest fields give way first."""
    parts = [brief] if isinstance(brief, str) else brief
    fields = [clip(part.text, part.limit) for part in parts if isinstance(part, Evidence)]
    if room is not None:
        fixed = sum(len(part if isinstance(part, str) else part.label) + 4 for part in parts)
        share = _fair_share([len(field) for field in fields], room - fixed)
        fields = [clip(field, share) for field in fields]
    texts = iter(fields)
    return "\n\n".join(part if isinstance(part, str) else f"{part.label}:\n{next(texts)}" for part in parts)


async def send_fitted(
    brief: Brief, send: Callable[[str], Awaitable[Reply]], *, window: int | None, cap: int, reserved: int = 0
) -> Reply:
    """Send the brief, cut to leave room for the reply, and cut again for as long as the server refuses it."""
    room = None if window is None else int((window - min(cap, window // 2)) * CHARACTERS_PER_TOKEN) - reserved
    text = fit(brief, room)
    reply = await send(text)
    for _ in range(_SHRINKING_PASSES):
        if not reply.overflow or len(shorter := fit(brief, len(text) * 3 // 5)) >= len(text):
            break
        text = shorter
        reply = await send(text)
    return reply


def _fair_share(lengths: list[int], room: int) -> int | None:
    for done, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - done)
        if length > share:
            return max(share, _SHORTEST_FIELD)
        room -= length
    return None
