"""The rows of the 23 panels, as the official harness shows them to a model, and mixes of them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bfcl_eval.constants.enums import Language

from protocol.bfcl.call_strings import parse_call
from protocol.bfcl.catalog import Panel, label_of
from protocol.bfcl.hints import hinted
from protocol.bfcl.rows import Row
from protocol.bfcl.single_turn import AnyCallRow, MatchedRow, NoCallRow, only_accepting
from protocol.bfcl.sources import read_entries
from protocol.bfcl.task import Task
from protocol.bfcl.tools import Function
from protocol.errors import UsageError

_LIVE_ID = re.compile(r"(?P<panel>live_\w+)_\d+-(?P<group>\d+)-\d+")
_MULTI_TURN_ID = re.compile(r"multi_turn_\w+_(?P<number>\d+)")


def panel_rows(panel: Panel) -> list[Row]:
    """In the order of the panel's file."""
    gold = {entry["id"]: entry["ground_truth"] for entry in read_entries(panel.answers)} if panel.answers else {}
    return [_panel_row(panel, entry, gold.get(entry["id"], ())) for entry in read_entries(panel.questions)]


def source_rows(source: Panel | Path) -> list[Row]:
    if isinstance(source, Panel):
        return panel_rows(source)
    from protocol.bfcl.own import read_rows

    return with_one_contract(read_rows(source))


def mixed_rows(sources: Sequence[Panel | Path]) -> list[Row]:
    require_distinct_labels(sources)
    rows = []
    for source in sources:
        # Two files may well number their rows alike.
        prefix = f"{source.stem}:" if isinstance(source, Path) and len(sources) > 1 else ""
        rows += [row.with_task(id=prefix + row.id) if prefix else row for row in source_rows(source)]
    return with_one_contract(rows)


def with_one_contract(rows: Sequence[Row], *, may_abstain: bool = False) -> list[Row]:
    """If any row allows making no call, all do. Otherwise the contract would tell the team the answer."""
    allowed = may_abstain or any(row.task.may_abstain for row in rows)
    return [row if row.task.may_abstain == allowed else row.with_task(may_abstain=allowed) for row in rows]


def require_distinct_labels(sources: Sequence[Panel | Path]) -> None:
    labels = [label_of(source).lower() for source in sources]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise UsageError(f"two of the chosen panels and files are called {repeated[0]}; rename a file")


def group_of(row_id: str) -> str:
    """Live rows of one function group are variants of each other, as are multi-turn rows of one number."""
    if live := _LIVE_ID.fullmatch(row_id):
        return f"{live['panel']}-{live['group']}"
    return f"multi_turn-{match['number']}" if (match := _MULTI_TURN_ID.fullmatch(row_id)) else ""


def language_of(name: str) -> Language:
    """Of a panel, or of a row by its id."""
    if name.startswith("simple_javascript"):
        return Language.JAVASCRIPT
    return Language.JAVA if name.startswith("simple_java") else Language.PYTHON


def accepted_answer(answer: Any, functions: Sequence[Function]) -> Any:
    """An exec panel's answer is a call as Python text, of which the keyword arguments count."""
    if not isinstance(answer, str) or (call := parse_call(answer)) is None:
        return answer
    function = next((function for function in functions if function["name"] == call.name), None)
    return {call.name: only_accepting(call.keywords, function) if function else {}}


def _panel_row(panel: Panel, entry: Mapping[str, Any], gold: Sequence[Any]) -> Row:
    group = group_of(entry["id"])
    if panel.family == "multi_turn":
        from protocol.bfcl.multi_turn.row import multi_turn_row

        return multi_turn_row(entry, gold, panel.name, group)
    language, functions = language_of(panel.name), tuple(entry["function"])
    messages = entry["question"] if panel.name == "sql" else entry["question"][0]
    shown = tuple(hinted(function, language) for function in functions)
    task = Task(entry["id"], panel.name, tuple(messages), shown, panel.may_abstain)
    if panel.family in ("irrelevance", "relevance"):
        return (NoCallRow if panel.family == "irrelevance" else AnyCallRow)(task, (), group=group)
    accepted = tuple(accepted_answer(answer, functions) for answer in gold)
    return MatchedRow(task, accepted, functions=functions, family=panel.family, language=language, group=group)
