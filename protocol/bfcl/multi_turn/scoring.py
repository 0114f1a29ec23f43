"""The official multi-turn rule, with the official state and response checkers, on backends of our own."""

from collections.abc import Iterator, Sequence
from typing import Any

from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import response_checker, state_checker

from protocol.bfcl.checker import Verdict, checker_crash
from protocol.bfcl.multi_turn.backends import Backends, Setup
from protocol.bfcl.task import Call
from protocol.models.fitting import clip

# The official harness's names.
SILENT_TURN = "multi_turn:empty_turn_model_response"
STEP_LIMIT = "multi_turn:force_terminated"

_SHOWN_CHARACTERS = 200
_SHOWN_FINDINGS = 3


def first_failure(
    setup: Setup, made: Sequence[Sequence[Call]], gold: Sequence[Sequence[Call | None]]
) -> tuple[int, Verdict] | None:
    """Replays both sides turn by turn. None in the gold is a call that does not parse, which nothing matches."""
    ours, theirs = Backends(setup), Backends(setup)
    results: list[str] = []
    for turn, (calls, wanted) in enumerate(zip(made, gold, strict=True)):
        if wanted and not calls:
            return turn, Verdict(SILENT_TURN, "The request needed calls, and the team made none.")
        results += [ours.run(call).text for call in calls]
        expected = [theirs.run(call).text if call else None for call in wanted]
        if wanted and (verdict := _compare(ours, theirs, results, expected, wanted)).cause:
            return turn, verdict
    return None


def _compare(
    ours: Backends, theirs: Backends, results: list[str], expected: list[str | None], wanted: Sequence[Call | None]
) -> Verdict:
    instances = ours.instances, theirs.instances
    try:
        state = state_checker(*instances)
    except Exception as error:  # noqa: BLE001 - odd state makes it raise anything; the cause stays visible
        return checker_crash(error)
    if not state["valid"]:
        findings = (
            finding
            for attribute, sides in state["details"]["differences"].items()
            for finding in _differences(attribute, sides["model"], sides["ground_truth"])
        )
        shown = [finding for _, finding in zip(range(_SHOWN_FINDINGS), findings, strict=False)]
        return Verdict(state["error_type"], " ".join([state["error_message"], *shown]))
    response = response_checker(results, expected, 0)
    if response["valid"]:
        return Verdict()
    missing = response["details"]["missing_items"][:_SHOWN_FINDINGS]
    return Verdict(response["error_type"], " ".join(_missed(wanted[expected.index(text)], text) for text in missing))


def _missed(call: Call | None, result: str | None) -> str:
    if call is None:
        return "One of the row's gold calls is not valid Python, so no answer can match it."
    return f"No call gave the result of {_brief(call)}, which is {clip(str(result), _SHOWN_CHARACTERS)}."


def _differences(path: str, ours: Any, gold: Any) -> Iterator[str]:
    """Where two states part, down to the key or the file."""
    if ours == gold:
        return
    ours, gold = _unwrapped(ours), _unwrapped(gold)
    if not (isinstance(ours, dict) and isinstance(gold, dict)):
        yield f"{path} is {_brief(ours)} and should be {_brief(gold)}."
        return
    for key in {**gold, **ours}:
        if key not in ours:
            yield f"{path}/{key} is missing."
        elif key not in gold:
            yield f"{path}/{key} should not exist."
        else:
            yield from _differences(f"{path}/{key}", ours[key], gold[key])


def _unwrapped(value: Any) -> Any:
    """A folder as its entries, and a file as its text."""
    return getattr(value, "contents", getattr(value, "content", value))


def _brief(value: Any) -> str:
    is_folder = isinstance(value, dict) and any(hasattr(entry, "contents") for entry in value.values())
    return "a folder" if is_folder else clip(repr(value), _SHOWN_CHARACTERS)
