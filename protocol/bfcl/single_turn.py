"""The kinds of row that are one request: to make these calls, to make none, or to make any."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bfcl_eval.constants.enums import Language

from protocol.bfcl.checker import Verdict, check_calls
from protocol.bfcl.rows import Row, failed_by
from protocol.bfcl.source_text import as_source, would_stall_the_checker
from protocol.bfcl.task import Answer, Call, Cause
from protocol.bfcl.tools import Function

UNWANTED_CALL = "irrelevance_error:decoder_success"  # The official harness's name for it.


@dataclass(frozen=True, kw_only=True)
class MatchedRow(Row):
    """The AST checker's row, where the team is shown other descriptions than the checker."""

    functions: tuple[Function, ...]  # The checker's.
    family: str  # simple, multiple or parallel.
    language: Language = Language.PYTHON

    @property
    def content(self) -> tuple[Any, ...]:
        return *super().content, self.functions, self.family

    def gold_calls(self) -> tuple[Call, ...]:
        calls = super().gold_calls()
        if self.language is Language.PYTHON:
            return calls
        return tuple(
            {name: {key: as_source(value, self._schema(name, key), self.language) for key, value in given.items()}}
            for call in calls
            for name, given in call.items()
        )

    def _match(self, calls: tuple[Call, ...]) -> Verdict:
        if self.language is not Language.PYTHON:
            arguments = ((name, *item) for call in calls for name, given in call.items() for item in given.items())
            for name, key, value in arguments:
                if would_stall_the_checker(value, self._schema(name, key)):
                    return failed_by(Cause.CHECKER_ERROR, f"The value of {key!r} is too large to convert.")
        return check_calls(self.functions, calls, self.gold, self.family, self.language)

    def _schema(self, name: str, parameter: str) -> dict[str, Any]:
        offered = (function["parameters"]["properties"] for function in self.functions if function["name"] == name)
        properties: dict[str, dict[str, Any]] = next(offered, {})
        return properties.get(parameter, {})


@dataclass(frozen=True)
class NoCallRow(Row):
    """Right if the team chose to make no call. A reply that broke down is no such choice."""

    def check(self, answer: Answer) -> Verdict:
        if answer.calls:
            called = ", ".join(dict.fromkeys(name for call in answer.calls for name in call))
            return Verdict(UNWANTED_CALL, f"No function fits the request as it stands, but the team called {called}.")
        return failed_by(answer.fault, "That is not a decision to make no call.") if answer.fault else Verdict()


@dataclass(frozen=True)
class AnyCallRow(Row):
    """Right if the team made a call, whatever its name and arguments."""

    @property
    def content(self) -> tuple[Any, ...]:
        return *super().content, "any call"

    def gold_calls(self) -> tuple[Call, ...]:
        return ({self.task.functions[0]["name"]: {}},)

    def _match(self, calls: tuple[Call, ...]) -> Verdict:
        return Verdict()


def family_of(gold: Sequence[Any], functions: Sequence[Function]) -> str:
    """The checker's rule for a row that belongs to no panel."""
    return "parallel" if len(gold) > 1 else "multiple" if len(functions) > 1 else "simple"


def only_accepting(arguments: dict[str, Any], function: Function) -> dict[str, list[Any]]:
    """Plain arguments as a gold answer in BFCL's form, in which each is the one accepted value."""
    properties = function["parameters"]["properties"]
    return {key: [_template(value, properties.get(key, {}))] for key, value in arguments.items()}


def _template(value: Any, schema: dict[str, Any]) -> Any:
    """The checker reads a dictionary, alone or in a list, as a template that is one level deep."""
    if isinstance(value, dict) and schema.get("type") == "dict":
        return {key: [item] for key, item in value.items()}
    if isinstance(value, list) and schema.get("items", {}).get("type") == "dict":
        return [_template(item, schema["items"]) for item in value]
    return value
