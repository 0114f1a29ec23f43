"""A line in BFCL's layout: `question`, `function` or `involved_classes`, and `ground_truth`."""

from collections.abc import Mapping, Sequence
from typing import Any

from bfcl_eval.constants.enums import Language
from bfcl_eval.constants.type_mappings import JAVA_TYPE_CONVERSION, JS_TYPE_CONVERSION

from protocol.bfcl.call_strings import parse_call
from protocol.bfcl.hints import hinted
from protocol.bfcl.multi_turn.backends import BACKENDS, Backends, descriptions
from protocol.bfcl.multi_turn.row import MultiTurnRow, multi_turn_row
from protocol.bfcl.own.fields import BadField, needed, read_messages, typed
from protocol.bfcl.own.functions import PYTHON_TYPES, for_checker, offered, read_functions
from protocol.bfcl.panels import accepted_answer, language_of
from protocol.bfcl.rows import Row
from protocol.bfcl.single_turn import AnyCallRow, MatchedRow, NoCallRow, family_of
from protocol.bfcl.task import Task
from protocol.bfcl.tools import Function

_TYPES = {
    Language.PYTHON: {*PYTHON_TYPES},
    Language.JAVA: {*JAVA_TYPE_CONVERSION},
    Language.JAVASCRIPT: {*JS_TYPE_CONVERSION, ""},  # BFCL's own rows leave some nested types empty.
}


def bfcl_row(entry: Mapping[str, Any], row_id: str, category: str) -> tuple[Row, str]:
    """The row, and the field that holds its answer."""
    read = _multi_turn if "involved_classes" in entry else _single_turn
    return read(entry, row_id, category), "ground_truth"


def _single_turn(entry: Mapping[str, Any], row_id: str, category: str) -> Row:
    messages, language = _only_turn(needed(entry, "question", list)), language_of(row_id)
    given = read_functions(needed(entry, "function", list), "function", _TYPES[language])
    written = tuple({**function, "parameters": {**function["parameters"], "type": "dict"}} for function in given)
    if language is not Language.PYTHON:
        _require_types(written)
    shown = tuple(hinted(function, language) for function in written)
    if "ground_truth" not in entry and "relevance" not in row_id:
        raise BadField("ground_truth", "is missing here and in possible_answer/; give [] if no call is right")
    if "ground_truth" not in entry and "irrelevance" not in row_id:
        if not shown:
            raise BadField("function", "is empty, but a relevance row needs a call")
        return AnyCallRow(Task(row_id, category or "relevance", messages, shown, may_abstain=True), ())
    if not (answers := typed(entry.get("ground_truth", []), list, "ground_truth")):
        return NoCallRow(Task(row_id, category or "irrelevance", messages, shown, may_abstain=True), ())
    functions = tuple(map(for_checker, written)) if language is Language.PYTHON else written
    gold = tuple(_answer(answer, f"ground_truth[{number}]", functions) for number, answer in enumerate(answers))
    family = family_of(gold, functions)
    task = Task(row_id, category or family, messages, shown)
    return MatchedRow(task, gold, functions=functions, family=family, language=language)


def _only_turn(question: list[Any]) -> tuple[dict[str, Any], ...]:
    if not question or not isinstance(question[0], list):
        return read_messages(question, "question")
    if len(question) > 1:
        raise BadField("question", f"has {len(question)} turns; only a row with involved_classes can have several")
    return read_messages(question[0], "question[0]")


def _require_types(functions: Sequence[Function]) -> None:
    """Java and JavaScript arguments are converted by their one type."""
    for number, function in enumerate(functions):
        for name, schema in function["parameters"]["properties"].items():
            field = f"function[{number}].parameters.properties.{name}"
            needed(schema, "type", str, field)
            needed(schema.get("items", schema), "type", str, f"{field}.items")


def _answer(written: Any, field: str, functions: Sequence[Function]) -> dict[str, Any]:
    answer = accepted_answer(written, functions)
    if not isinstance(answer, dict) or len(answer) != 1:
        raise BadField(field, "must be {function: {parameter: [accepted values]}}, or a call as Python text")
    ((name, accepted),) = answer.items()
    offered(name, functions, field)
    for key, values in typed(accepted, dict, f"{field}.{name}").items():
        if not isinstance(values, list):
            raise BadField(f"{field}.{name}.{key}", f"must be a list of accepted values, such as [{values!r}]")
    return answer


def _multi_turn(entry: Mapping[str, Any], row_id: str, category: str) -> Row:
    classes, question = needed(entry, "involved_classes", list), needed(entry, "question", list)
    if not classes or any(name not in BACKENDS for name in classes):
        raise BadField("involved_classes", f"must name some of {', '.join(BACKENDS)}")
    classes = list(dict.fromkeys(classes))
    known = {name for backend in classes for name in descriptions(backend)}
    missed = typed(entry.get("missed_function", {}), dict, "missed_function")
    for key, names in missed.items():
        field = f"missed_function.{key}"
        if key not in map(str, range(len(question))) or question[int(key)]:
            raise BadField(field, "must be the index of a turn that has no messages")
        if any(typed(name, str, field) not in known for name in typed(names, list, field)):
            raise BadField(field, "names a function that the involved classes lack")
    read = {
        "id": row_id,
        "question": [() if str(n) in missed else read_messages(t, f"question[{n}]") for n, t in enumerate(question)],
        "involved_classes": classes,
        "initial_config": typed(entry.get("initial_config", {}), dict, "initial_config"),
        "missed_function": missed,
    }
    row = multi_turn_row(read, _turn_answers(entry, len(question), known), category or "multi_turn", "")
    _rehearse(row)
    return row


def _rehearse(row: MultiTurnRow) -> None:
    """A team could match a gold call that raises only by making the same mistake."""
    backends = Backends(row.setup)
    try:
        _ = backends.instances
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise BadField("initial_config", f"a backend cannot load it: {type(error).__name__}: {error}") from None
    for turn, calls in enumerate(row.gold_turns):
        for number, call in enumerate(calls):
            if call and (result := backends.run(call)).error:
                raise BadField(f"ground_truth[{turn}][{number}]", f"raises when it is run: {result.text}")


def _turn_answers(entry: Mapping[str, Any], turns: int, known: set[str]) -> list[Any]:
    gold = needed(entry, "ground_truth", list)
    if len(gold) != turns or not any(gold):
        raise BadField("ground_truth", f"must hold a list of calls for each of the {turns} turns, not all empty")
    for turn, texts in enumerate(gold):
        for number, text in enumerate(typed(texts, list, f"ground_truth[{turn}]")):
            field = f"ground_truth[{turn}][{number}]"
            if (call := parse_call(typed(text, str, field))) is None or call.name not in known:
                raise BadField(field, "must be a call, as Python text, to a function of the involved classes")
    return gold
