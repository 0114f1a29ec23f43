"""A multi-turn row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from protocol.bfcl.call_strings import parse_call
from protocol.bfcl.checker import Verdict
from protocol.bfcl.hints import hinted, with_float_notes
from protocol.bfcl.multi_turn.backends import Setup, descriptions, owner_of, parameters_of
from protocol.bfcl.multi_turn.conversation import MAX_STEPS, Conversation, UserTurn
from protocol.bfcl.multi_turn.scoring import STEP_LIMIT, first_failure
from protocol.bfcl.rows import Row, Solver, failed_by
from protocol.bfcl.task import Answer, Call, Cause, Task
from protocol.bfcl.tools import Function
from protocol.models.chat import user

# The benchmark's own words for the turn that reveals a withheld function.
REVEAL = "I have updated some more functions you can choose from. What about now?"


@dataclass(frozen=True, kw_only=True)
class MultiTurnRow(Row):
    """`task` is an overview for methods, with every user turn and function; a team sees only what `play` puts.

    `gold` holds each turn's calls as Python text.
    """

    turns: tuple[UserTurn, ...]
    setup: Setup

    @property
    def content(self) -> tuple[Any, ...]:
        return *super().content, self.turns, self.setup

    async def play(self, solve: Solver) -> tuple[Answer, Verdict]:
        trajectory = await Conversation(self.task, self.setup, solve).play(self.turns)
        calls = tuple(call for turn in trajectory for call in _calls_in(turn))
        answer = Answer(calls, details={"trajectory": trajectory, "backends": dict(vars(self.setup))})
        return answer, self.check(answer)

    def check(self, answer: Answer) -> Verdict:
        """The official verdict on what `play` returned. Bare calls, such as one agent's, count as one long turn."""
        if "trajectory" in answer.details:
            return self._check_trajectory(answer.details["trajectory"])
        return super().check(answer)

    def is_invalid(self, answer: Answer) -> bool:
        steps = (step for turn in answer.details.get("trajectory", ()) for step in turn["steps"])
        return any(step["invalid"] for step in steps) or super().is_invalid(answer)

    def gold_calls(self) -> tuple[Call, ...]:
        return tuple(call for turn in self.gold_turns for call in turn if call)

    def gold_step(self, task: Task) -> tuple[Call, ...]:
        return () if task.round else tuple(call for call in self.gold_turns[task.turn] if call)

    @cached_property
    def gold_turns(self) -> list[list[Call | None]]:
        """Each turn's gold calls with every argument named, and None for text that does not parse."""
        return [[self._named(text) for text in turn] for turn in self.gold]

    def _match(self, calls: tuple[Call, ...]) -> Verdict:
        failure = first_failure(self.setup, [calls], [[call for turn in self.gold_turns for call in turn]])
        return failure[1] if failure else Verdict()

    def _check_trajectory(self, trajectory: Sequence[Mapping[str, Any]]) -> Verdict:
        last, place = trajectory[-1]["steps"][-1], f"Turn {len(trajectory)} of {len(self.turns)}"
        if last["fault"] == Cause.CONTEXT_OVERFLOW:
            return failed_by(Cause.CONTEXT_OVERFLOW, f"{place} was the last.")
        if len(trajectory) < len(self.turns):
            return Verdict(STEP_LIMIT, f"{place}: the team was still making calls after {MAX_STEPS} steps.")
        failure = first_failure(self.setup, [_calls_in(turn) for turn in trajectory], self.gold_turns)
        if failure is None:
            return Verdict()
        turn, verdict = failure
        finding = f"Turn {turn + 1} of {len(self.turns)}: {verdict.diagnosis}"
        fault = next((step["fault"] for step in trajectory[turn]["steps"] if step["fault"]), None)
        return failed_by(Cause(fault), finding) if fault else Verdict(verdict.cause, finding)

    def _named(self, text: str) -> Call | None:
        call = parse_call(text)
        if call is None:
            return None
        owner = owner_of(call.name, self.setup)
        names = list(parameters_of(owner, call.name)) if owner else []
        names += [f"argument_{number + 1}" for number in range(len(names), len(call.positional))]
        return {call.name: dict(zip(names, call.positional, strict=False)) | call.keywords}


def multi_turn_row(entry: Mapping[str, Any], gold: Sequence[Any], category: str, group: str) -> MultiTurnRow:
    """From an entry in BFCL's layout."""
    long_context = "long_context" in entry["id"] or "composite" in entry["id"]
    setup = Setup(tuple(entry["involved_classes"]), entry["initial_config"], long_context)
    known = {name: function for backend in setup.classes for name, function in descriptions(backend).items()}
    turns = []
    for number, messages in enumerate(entry["question"]):
        names = entry.get("missed_function", {}).get(str(number))
        if names is None:
            turns.append(UserTurn(tuple(messages)))
        else:  # Revealed functions carry no language hint, and two rows withhold one that no longer exists.
            turns.append(UserTurn((user(REVEAL),), tuple(with_float_notes(known[n]) for n in names if n in known)))
    functions = tuple(function for backend in setup.classes for function in _hinted_functions(backend))
    messages = tuple(message for turn in turns for message in turn.messages)
    task = Task(entry["id"], category, messages, functions, may_abstain=True)
    return MultiTurnRow(task, tuple(gold), turns=tuple(turns), setup=setup, group=group)


@cache
def _hinted_functions(backend: str) -> tuple[Function, ...]:
    return tuple(map(hinted, descriptions(backend).values()))


def _calls_in(turn: Mapping[str, Any]) -> list[Call]:
    return [call for step in turn["steps"] for call in step["calls"]]
