"""Worked examples: a train row's request, and what one role made of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from optimizers.shared.evidence import compact_json
from protocol.bfcl.calls import fenced_calls
from protocol.bfcl.rows import Row
from protocol.job import Rollout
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


def bootstrapped_demo(rollout: Rollout, role: str, *, schemas: bool) -> Demo | None:
    """The role's part in a successful rollout. None if it was silent, or wrong and overruled.

    Of a multi-turn row it takes the first step, which is the one that answers the row's request.
    """
    steps = [turn.step for turn in rollout.transcript]
    turns = [turn for turn in rollout.turns_of(role) if turn.step == steps[0] and not turn.reply.truncated]
    if calling := [turn for turn in turns if turn.answer.calls]:
        right = [turn for turn in calling if steps[0] != steps[-1] or _is_right(turn, rollout)]
        response = _calls_response(right[-1], turns) if right else None
    else:
        texts = [turn.text for turn in turns if turn.text and not turn.reply.tool_calls]
        response = f"Reply: {clip(texts[-1], _PROSE_CHARACTERS)}" if texts else None
    return Demo(rollout.row.id, _request(rollout.row, schemas), response) if response else None


def labeled_demo(row: Row, *, schemas: bool) -> Demo:
    return Demo(row.id, _request(row, schemas), f"Correct calls: {compact_json(row.gold_calls())}")


def _is_right(turn: Turn, rollout: Rollout) -> bool:
    return turn.answer.calls == rollout.answer.calls or bool(rollout.row.check(turn.answer).score)


def _calls_response(final: Turn, turns: Sequence[Turn]) -> str:
    if final.reply.tool_calls:
        return f"Made as tool calls: {compact_json(final.answer.calls)}"
    # Without its hand-offs, a manager's example would teach it to answer alone.
    tools = [call.name for turn in turns if not turn.answer.calls for call in turn.reply.tool_calls]
    before = f"Tools used first: {', '.join(tools)}\n" if tools else ""
    return f"{before}Reply:\n{fenced_calls(final.answer.calls)}"


def _request(row: Row, schemas: bool) -> str:
    request = clip(row.task.request_text.removeprefix("[user] "), _REQUEST_CHARACTERS)
    return f"{request}\nFunctions: {compact_json(row.task.functions)}" if schemas else request
