"""Worked examples: a train row's request, and what one role made of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from optimizers.shared.evidence import compact_json
from protocol.bfcl.calls import fenced_calls
from protocol.bfcl.rows import Row
from protocol.job import Rollout
from protocol.models.chat import Message, as_text
from protocol.models.fitting import clip
from protocol.team import Turn

HEADING = "WORKED EXAMPLES"
_NOTE = "These are other requests, solved correctly. Follow their manner; never copy their functions or values."
_REQUEST_CHARACTERS = 1400
_PROSE_CHARACTERS = 700


@dataclass(frozen=True)
class Demo:
    row_id: str
    request: str
    response: str


DemoSet = tuple[Demo, ...]


def with_demos(instruction: str, demos: Sequence[Demo]) -> str:
    """The prompt that is run, and deployed."""
    examples = [f"Example {n}\nRequest: {demo.request}\n{demo.response}" for n, demo in enumerate(demos, 1)]
    return "\n\n".join([instruction, f"{HEADING}\n{_NOTE}", *examples]) if demos else instruction


def bootstrapped_demo(rollout: Rollout, role: str, *, answers: bool, schemas: bool) -> Demo | None:
    """The role's part in a successful rollout. None if it was silent, or wrong and overruled.

    Of a multi-turn row it takes the first step, the only one that needs no function's result to be understood.
    """
    row, steps = rollout.row, sorted({turn.step for turn in rollout.transcript})
    turns = [turn for turn in rollout.turns_of(role) if turn.step == steps[0] and not turn.reply.truncated]
    replies = [turn for turn in turns if turn.answer.calls or (turn.text and not turn.reply.tool_calls)]
    if answers or any(turn.answer.calls for turn in replies):
        replies = [turn for turn in replies if _is_right(turn, rollout, first_of_several=len(steps) > 1)]
    if not replies:
        return None
    messages = row.task.messages
    if len(steps) > 1:
        messages = messages[: [message["role"] for message in messages].index("user") + 1]
    return Demo(row.id, _request(row, messages, schemas), _response(replies[-1], turns))


def labeled_demo(row: Row, *, schemas: bool) -> Demo:
    return Demo(row.id, _request(row, row.task.messages, schemas), f"Correct calls: {compact_json(row.gold_calls())}")


def _is_right(turn: Turn, rollout: Rollout, *, first_of_several: bool) -> bool:
    calls = turn.answer.calls
    if first_of_several:
        return bool(calls) and calls == rollout.answer.calls[: len(calls)]
    return bool(rollout.row.check(turn.answer).score)


def _response(final: Turn, turns: Sequence[Turn]) -> str:
    if final.reply.tool_calls:
        return f"Made as tool calls: {compact_json(final.answer.calls)}"
    # Without its hand-offs, a manager's example would teach it to answer alone.
    tools = [call.name for turn in turns if not turn.answer.calls for call in turn.reply.tool_calls]
    before = f"Tools used first: {', '.join(tools)}\n" if tools else ""
    reply = fenced_calls(final.answer.calls) if final.answer.calls else clip(final.text, _PROSE_CHARACTERS)
    return f"{before}Reply:\n{reply}"


def _request(row: Row, messages: Sequence[Message], schemas: bool) -> str:
    request = clip(as_text(messages).removeprefix("[user] "), _REQUEST_CHARACTERS)
    return f"{request}\nFunctions: {compact_json(row.task.functions)}" if schemas else request
