"""A row: a task, its gold answer, and the rule that scores it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from protocol.bfcl.checker import Verdict, check_calls
from protocol.bfcl.task import Answer, Call, Cause, Task

Solver = Callable[[Task], Awaitable[Answer]]

_DIAGNOSES = {
    Cause.NO_CALL: "The team made no call.",
    Cause.UNPARSABLE: "The team's calls could not be read as a JSON list of calls.",
    Cause.CALL_MARKUP: "The calls were written as text instead of being made as tool calls.",
    Cause.TRUNCATED: "The reply was cut off at the output cap.",
    Cause.CONTEXT_OVERFLOW: "The prompt did not fit the model's window.",
    Cause.TURN_CAP: "The team ran out of turns before it answered.",
    Cause.CHECKER_ERROR: "The checker could not judge the answer.",
}


@dataclass(frozen=True)
class Row:
    """A row that the AST checker scores. Other kinds override `play`, `check` and `gold_calls`."""

    task: Task
    gold: tuple[Any, ...]  # In BFCL's form: for each call, the accepted values of each parameter.
    group: str = field(default="", kw_only=True)  # Shared by rows that are variants of each other.

    @property
    def id(self) -> str:
        return self.task.id

    @property
    def category(self) -> str:
        return self.task.category

    @property
    def content(self) -> tuple[Any, ...]:
        """All that decides the row's requests and score, for hashing."""
        return self.id, self.task.messages, self.task.functions, self.gold

    def with_task(self, **changes: Any) -> Self:
        return replace(self, task=replace(self.task, **changes))

    async def play(self, solve: Solver) -> tuple[Answer, Verdict]:
        """Put the row to a team. This is all that a rollout knows of a row's kind."""
        answer = await solve(self.task)
        return answer, self.check(answer)

    def check(self, answer: Answer) -> Verdict:
        """Score an answer. It costs nothing, so methods may check any agent's calls on their own rows."""
        if not answer.calls:
            return failed_by(answer.fault or Cause.NO_CALL)
        verdict = self._match(answer.calls)
        return failed_by(answer.fault, verdict.diagnosis) if verdict.cause and answer.fault else verdict

    def is_invalid(self, answer: Answer) -> bool:
        """Whether the team attempted a call that does not parse, or called a function that is not on offer."""
        return is_invalid(answer, self.task)

    def gold_calls(self) -> tuple[Call, ...]:
        """One answer that a perfect model could give."""
        calls = []
        for template in self.gold:
            ((name, accepted),) = template.items()
            required = self.task.functions_by_name[name]["parameters"].get("required", ())
            calls.append({name: _fill(accepted, required)})
        return tuple(calls)

    def gold_step(self, task: Task) -> tuple[Call, ...]:
        """What a perfect model would answer to one of the tasks that `play` puts."""
        return self.gold_calls()

    def _match(self, calls: tuple[Call, ...]) -> Verdict:
        return check_calls(self.task.functions, calls, self.gold, self.category)


def failed_by(fault: Cause, finding: str = "") -> Verdict:
    return Verdict(fault, f"{_DIAGNOSES[fault]} {finding}".strip())


def is_invalid(answer: Answer, task: Task) -> bool:
    undeclared = any(name not in task.functions_by_name for call in answer.calls for name in call)
    return undeclared or answer.fault in (Cause.UNPARSABLE, Cause.CALL_MARKUP)


def _fill(template: dict[str, Any], required: Any = ()) -> dict[str, Any]:
    """Leaves out what may be left out, and otherwise takes the first accepted value."""
    filled = {}
    for key, accepted in template.items():
        values = [value for value in accepted if value != ""] or list(accepted)
        if values and (key in required or "" not in accepted):
            filled[key] = _plain(values[0])
    return filled


def _plain(value: Any) -> Any:
    if isinstance(value, dict) and all(isinstance(accepted, list) for accepted in value.values()):
        return _fill(value)
    return [_plain(item) for item in value] if isinstance(value, list) else value
