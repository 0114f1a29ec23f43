"""A row: a task, its gold answer, and the rule that scores it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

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
    task: Task
    gold: tuple[Any, ...]  # In BFCL's form: for each call, the accepted values of each parameter.

    @property
    def id(self) -> str:
        return self.task.id

    @property
    def category(self) -> str:
        return self.task.category

    async def play(self, solve: Solver) -> tuple[Answer, Verdict]:
        """Put the row to a team. This is all that a rollout knows of a row's kind."""
        answer = await solve(self.task)
        return answer, self.check(answer)

    def check(self, answer: Answer) -> Verdict:
        """Score an answer. It costs nothing, so methods may check any agent's calls on their own rows."""
        if not answer.calls:
            cause = answer.fault or Cause.NO_CALL
            return Verdict(cause, _DIAGNOSES[cause])
        verdict = check_calls(self.task.functions, answer.calls, self.gold, self.category)
        if verdict.cause and answer.fault:
            return Verdict(answer.fault, f"{_DIAGNOSES[answer.fault]} {verdict.diagnosis}")
        return verdict

    def gold_calls(self) -> tuple[Call, ...]:
        """One answer that a perfect model could give."""
        calls = []
        for template in self.gold:
            ((name, accepted),) = template.items()
            required = self.task.functions_by_name[name]["parameters"].get("required", ())
            calls.append({name: _fill(accepted, required)})
        return tuple(calls)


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
