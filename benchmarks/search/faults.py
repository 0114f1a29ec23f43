"""The mistakes that the simulated model makes, and the sentences that address them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from protocol.bfcl.rows import Row
from protocol.bfcl.task import Answer, Call

Calls = list[Call]


@dataclass(frozen=True)
class Fault:
    advice: str
    spoil: Callable[[Calls], Calls]  # The calls as they were, if the mistake cannot be made on them.


@dataclass(frozen=True)
class Mistake:
    calls: Calls
    diagnosis: str


def _first_value(kind: type, change: Callable[[Any], Any]) -> Callable[[Calls], Calls]:
    def spoil(calls: Calls) -> Calls:
        ((name, arguments),) = calls[0].items()
        key = next((key for key, value in arguments.items() if type(value) is kind), None)
        return calls if key is None else [{name: arguments | {key: change(arguments[key])}}, *calls[1:]]

    return spoil


def _first_call(change: Callable[[str, dict[str, Any]], Call]) -> Callable[[Calls], Calls]:
    return lambda calls: [change(*next(iter(calls[0].items()))), *calls[1:]]


# Several of them look alike to the checker, and one can get different causes on different rows.
FAULTS = (
    Fault("count the things asked for and make a call for each", lambda calls: calls[:-1] or calls),
    Fault("make no call twice", lambda calls: [*calls, calls[0]]),
    Fault("spell each function as it is declared", _first_call(lambda name, given: {f"{name}_v2": given})),
    Fault("fill in all that is required", _first_call(lambda name, given: {name: dict(list(given.items())[1:])})),
    Fault("pass nothing that is undeclared", _first_call(lambda name, given: {name: given | {"verbose_mode": True}})),
    Fault("write whole numbers without quotes", _first_value(int, str)),
    Fault("keep quantities in the units they came in", _first_value(int, lambda value: value * 100 + 7)),
    Fault("copy names without adding words to them", _first_value(str, lambda value: f"the usual {value}")),
    Fault("leave text unabridged", _first_value(str, lambda value: f"{value[:1]}~")),
    Fault("keep collections flat", _first_value(list, lambda value: [value])),
)
_OPENINGS = ("Always", "Take care to", "Before you answer, be sure to", "Whatever the request,")
_PLATITUDES = (
    "think step by step",
    "be concise",
    "prefer the simplest reading",
    "state every default",
    "trust your first impression",
    "look for hidden intent",
)
# Each sentence that the simulated model heeds, with the fault that it addresses, if any.
RULES: dict[str, int | None] = {
    f"{opening} {advice}.": fault
    for fault, advice in [*enumerate(fault.advice for fault in FAULTS), *((None, text) for text in _PLATITUDES)]
    for opening in _OPENINGS
}


def wordings(fault: int) -> list[str]:
    return [rule for rule, addressed in RULES.items() if addressed == fault]


def narrow_rule(fault: int, function: str) -> str:
    """A rule that was fitted to one case, and helps with that function alone."""
    return f"When you call {function}, {FAULTS[fault].advice}."


def first_function(row: Row) -> str:
    return next(iter(row.gold[0]))  # type: ignore[no-any-return]


class Rows:
    """The rows of the benchmark, with what each fault does to each of them."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.by_id = {row.id: row for row in rows}
        self._openings = {row.task.messages[0]["content"].partition("\n")[0][:120]: row for row in rows}
        self.mistakes = cache(self._mistakes)
        self.gold = cache(lambda row_id: list(self.by_id[row_id].gold_calls()))

    def quoted_in(self, text: str) -> list[tuple[Row, str]]:
        """Each row whose request the text quotes, with the text from there to the next such request."""
        starts = sorted((at, row.id) for opening, row in self._openings.items() if (at := text.find(opening)) >= 0)
        ends = [*(at for at, _ in starts[1:]), len(text)]
        return [(self.by_id[row_id], text[at:end]) for (at, row_id), end in zip(starts, ends, strict=False)]

    def _mistakes(self, row_id: str) -> dict[int, Mistake]:
        """Only those that the official checker fails."""
        row, spoilt = self.by_id[row_id], [fault.spoil(self.gold(row_id)) for fault in FAULTS]
        verdicts = [row.check(Answer(tuple(calls))) for calls in spoilt]
        return {fault: Mistake(spoilt[fault], found.diagnosis) for fault, found in enumerate(verdicts) if found.cause}
