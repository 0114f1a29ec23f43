"""The manager's delegation tools, and the conversation as the manager and as a worker sees it."""

from collections.abc import Sequence
from functools import cache

import orjson

from protocol.bfcl.calls import read_arguments
from protocol.models.chat import Message, Tool, ToolCall, assistant, tool_result, user
from protocol.team import Task, Turn
from protocol.team.formats import FORMATS
from topologies.centralized.roles import MANAGER, WORKER_DUTIES, Star
from topologies.layouts import paragraphs, quoted_reply, team_task

PREFIX = "delegate_to_"
DELEGATION_NOTE = (
    f"To give a worker a job, call its {PREFIX} tool; asking in prose reaches nobody. The functions under SCHEMAS "
    "are not your tools: they belong in the final list only."
)
_REMINDER = "Either delegate with one of your tools, or give the final call list in a ```json code fence now."


@cache
def delegation_tool(worker: str) -> Tool:
    instructions = {"type": "string", "description": "What the worker should do."}
    return {
        "type": "function",
        "function": {
            "name": PREFIX + worker,
            "description": f"Ask the worker who {WORKER_DUTIES[worker]}.",
            "parameters": {
                "type": "object",
                "properties": {"instructions": instructions},
                "required": ["instructions"],
            },
        },
    }


def delegated_workers(turn: Turn, available: Sequence[str]) -> list[str]:
    """Each worker that the manager's reply calls on, once, in the team's order."""
    called = {call.name for call in turn.reply.tool_calls}
    return [name for name in available if name != MANAGER and PREFIX + name in called]


def manager_history(team: Star, opening: str, turns: Sequence[Turn]) -> list[Message]:
    history, calls_made = [user(opening)], 0
    for turn, reports in _rounds(team, turns):
        # Arguments are written afresh, because servers refuse a history that holds malformed ones.
        calls = [
            ToolCall(call.name, orjson.dumps({"instructions": _instructions(call)}).decode())
            for call in turn.reply.tool_calls
        ]
        history.append(assistant(turn.text, calls, calls_made))
        for number, call in enumerate(calls, calls_made):
            history.append(tool_result(number, reports.get(call.name, f"Error: you have no tool {call.name}.")))
        if not calls:
            history.append(user(_REMINDER))
        calls_made += len(calls)
    return history


def worker_message(team: Star, task: Task, turns: Sequence[Turn], worker: str) -> str:
    quotes = []
    for turn in turns:
        if turn.text or turn.agent != MANAGER:
            quotes.append(quoted_reply(turn.agent, team.hand_off(turn)))
        for call in turn.reply.tool_calls if turn.agent == MANAGER else ():
            order = FORMATS[team.communication].hand_off(_instructions(call))
            quotes.append(quoted_reply(f"{MANAGER} to {call.name.removeprefix(PREFIX)}", order))
    return paragraphs(team_task(task), *quotes, f"You are {worker}. Do what the manager last asked of you.")


def _rounds(team: Star, turns: Sequence[Turn]) -> list[tuple[Turn, dict[str, str]]]:
    """Each reply of the manager, with the workers' reports by the tool that asked for them."""
    rounds: list[tuple[Turn, dict[str, str]]] = []
    for turn in turns:
        if turn.agent == MANAGER:
            rounds.append((turn, {}))
        else:
            rounds[-1][1][PREFIX + turn.agent] = team.hand_off(turn) or "(no reply)"
    return rounds


def _instructions(call: ToolCall) -> str:
    arguments = read_arguments(call.arguments)
    instructions = arguments.get("instructions") if isinstance(arguments, dict) else None
    return instructions if isinstance(instructions, str) else call.arguments
