"""The 1,000 basic rows and the official checker."""

import sys

import pytest

from protocol.bfcl.checker import check_calls
from protocol.bfcl.sources import basic_rows
from protocol.bfcl.task import Answer, Cause

ROWS = basic_rows()
TRIANGLE = "calculate_triangle_area"


def test_gold_passes_every_row():
    assert sum(row.check(Answer(row.gold_calls())).score for row in ROWS.values()) == len(ROWS) == 1000


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ([{TRIANGLE: {"base": 11, "height": 5}}], "value_error:others"),
        ([{TRIANGLE: {"base": 10, "height": 5, "unit": "miles"}}], "value_error:string"),
        ([{TRIANGLE: {"base": 10.0, "height": 5}}], "type_error:simple"),
        ([{TRIANGLE: {"base": 10}}], "simple_function_checker:missing_required"),
        ([{TRIANGLE: {"base": 10, "height": 5, "depth": 1}}], "simple_function_checker:unexpected_param"),
        ([{"area": {"base": 10, "height": 5}}], "simple_function_checker:wrong_func_name"),
        ([{TRIANGLE: {"base": 10, "height": 5}}] * 2, "simple_function_checker:wrong_count"),
        ([{TRIANGLE: [10, 5]}], Cause.UNPARSABLE),
        ([], Cause.NO_CALL),
    ],
)
def test_a_wrong_answer_has_the_checkers_own_cause(calls, cause):
    verdict = ROWS["simple_0"].check(Answer(tuple(calls)))
    assert (verdict.score, verdict.cause) == (0, cause)
    assert verdict.diagnosis


def test_parallel_calls_pass_in_any_order_but_not_in_another_number():
    row = ROWS["parallel_0"]
    first, second = row.gold_calls()
    assert row.check(Answer((second, first))).score == 1
    assert row.check(Answer((first,))).cause == "parallel_function_checker_no_order:wrong_count"
    assert row.check(Answer((first, first))).cause == "parallel_function_checker_no_order:cannot_find_match"


def test_dotted_names_are_checked_as_written():
    row = ROWS["simple_1"]
    assert row.check(Answer(({"math.factorial": {"number": 5}},))).score == 1
    assert row.check(Answer(({"math_factorial": {"number": 5}},))).cause == "simple_function_checker:wrong_func_name"


def test_a_crash_of_the_checker_has_its_own_cause():
    items = {"type": "array", "items": {"type": "dict"}}
    function = {"name": "f", "parameters": {"properties": {"x": items}, "required": []}}
    verdict = check_calls([function], [{"f": {"x": [3]}}], [{"f": {"x": [[{"a": [1]}], ""]}}], "simple")
    assert (verdict.score, verdict.cause) == (0, Cause.CHECKER_ERROR)
    assert "AttributeError" in verdict.diagnosis


def test_a_fault_explains_a_wrong_answer_and_spares_a_right_one():
    row = ROWS["parallel_0"]
    assert row.check(Answer(row.gold_calls()[:1], Cause.TRUNCATED)).cause == Cause.TRUNCATED
    assert row.check(Answer(row.gold_calls(), Cause.TRUNCATED)).score == 1


def test_scoring_imports_neither_the_model_registry_nor_what_writes_to_disk():
    ROWS["simple_1"].check(Answer(ROWS["simple_1"].gold_calls()))
    assert not {"bfcl_eval.constants.model_config", "bfcl_eval.constants.eval_config"} & sys.modules.keys()
