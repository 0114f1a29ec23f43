"""Plays a multi-turn row: the team decides each step's calls, and the backends answer them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from protocol.bfcl.multi_turn.backends import Backends, Setup, ToolResult
from protocol.bfcl.rows import Solver, is_invalid
from protocol.bfcl.task import Answer, Call, Cause, Task
from protocol.bfcl.tools import Function
from protocol.models.chat import Message, ToolCall, assistant, tool_result

MAX_STEPS = 21  # In one turn. The official limit is 20, tested after a step has run.
MAX_CALLS = 256  # In one step; later ones are dropped. The longest gold turn has 34.

# Some servers refuse an empty assistant message, and some templates two user messages in a row.
_SAID_NOTHING = "(no call)"


@dataclass(frozen=True)
class UserTurn:
    messages: tuple[Message, ...]
    revealed: tuple[Function, ...] = ()  # Functions that were withheld until now.


class Conversation:
    """One play of one row. Its trajectory is JSON: for each turn the messages, and each step's calls and results."""

    def __init__(self, task: Task, setup: Setup, solve: Solver) -> None:
        self._task, self._solve, self._backends = task, solve, Backends(setup)
        self._history: list[Message] = []
        self._steps = self._calls = 0

    async def play(self, turns: Sequence[UserTurn]) -> list[dict[str, Any]]:
        withheld = {function["name"] for turn in turns for function in turn.revealed}
        offered = tuple(function for function in self._task.functions if function["name"] not in withheld)
        trajectory = []
        for number, turn in enumerate(turns):
            if turn.revealed:
                offered += turn.revealed
            self._history += turn.messages
            steps = await self._take_turn(number, offered)
            revealed = [function["name"] for function in turn.revealed]
            trajectory.append({"messages": turn.messages, "revealed": revealed, "steps": steps})
            # A history only grows, so one that did not fit never will.
            if steps[-1]["calls"] or steps[-1]["fault"] == Cause.CONTEXT_OVERFLOW:
                break
        return trajectory

    def execute(self, call: Call) -> ToolResult:
        """Run one of the team's calls. Scoring replays them elsewhere, so each passes here exactly once."""
        return self._backends.run(call)

    async def _take_turn(self, turn: int, offered: tuple[Function, ...]) -> list[dict[str, Any]]:
        steps: list[dict[str, Any]] = []
        for round_ in range(MAX_STEPS):
            task = self._task = self._task.followed_by(
                messages=tuple(self._history), functions=offered, step=self._steps, turn=turn, round=round_
            )
            self._steps += 1
            steps.append(self._act(await self._solve(task), task))
            if not steps[-1]["calls"]:
                break
        return steps

    def _act(self, answer: Answer, task: Task) -> dict[str, Any]:
        calls = answer.calls[:MAX_CALLS]
        results = [self.execute(call).text for call in calls]
        said = "" if calls or answer.fault else answer.text
        made = [ToolCall(name, orjson.dumps(given).decode()) for call in calls for name, given in call.items()]
        self._history.append(assistant("" if calls else said or _SAID_NOTHING, made, self._calls))
        self._history += [tool_result(number, text) for number, text in enumerate(results, self._calls)]
        self._calls += len(calls)
        return {
            "calls": calls,
            "results": results,
            "text": said,
            "fault": answer.fault,
            "invalid": is_invalid(answer, task),
            "details": dict(answer.details),
        }
