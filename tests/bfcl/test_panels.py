"""The frozen index, and the single-turn panels against bfcl-eval's own code."""

import ast
import json
import random
import runpy
import sys
from copy import deepcopy
from types import SimpleNamespace

import pytest
from bfcl_eval.constants.enums import Language
from bfcl_eval.constants.type_mappings import GORILLA_TO_OPENAPI

from protocol.bfcl.call_strings import parse_call
from protocol.bfcl.catalog import MIXES, PANELS
from protocol.bfcl.fleet import FLEET, fleet_index
from protocol.bfcl.sources import PACKAGE_DATA, basic_rows, read_entries
from protocol.bfcl.task import Answer, Cause
from protocol.files import read_document
from protocol.hashing import digest
from protocol.resources import CONFIGS

SINGLE_TURN = [name for name, panel in PANELS.items() if panel.family != "multi_turn"]
MATCHED = [name for name in SINGLE_TURN if PANELS[name].answers]
DEFECTIVE = {
    "simple_java": ["36", "64", "65"],
    "live_simple": ["106-63-0", "112-68-0"],
    "live_multiple": ["862-181-3", "964-207-0"],
    "exec_simple": ["93"],
    "exec_multiple": ["45", "46"],
    "exec_parallel_multiple": ["18"],
    "sql": [15, 18, 19, 28, 29, 38, 39, 49, 68, 69],
    "multi_turn_composite": [8, 11, 14, 17, 18, 22, 26, 30, 43, 45, 153, 154, 173, 174, 184, 185],
}


async def test_the_index_equals_a_fresh_run_of_both_controls():
    index = await fleet_index()
    assert index == read_document(FLEET), "run python -m protocol.bfcl.fleet"
    assert (len(index["panels"]), index["rows"], index["controls"]) == (23, 4981, {"abstain": 1124, "gold": 4944})
    failing = {id_ for panel in index["panels"].values() for id_ in panel["defective_rows"]}
    assert failing == {f"{name}_{number}" for name, numbers in DEFECTIVE.items() for number in numbers}


def test_each_dataset_config_names_its_mix():
    for name in MIXES.keys() - {"all"}:
        assert f"name: {name}\n" in (CONFIGS / "dataset" / f"{name}.yaml").read_text()


@pytest.fixture
def stock_checker(monkeypatch):
    registry = SimpleNamespace(MODEL_CONFIG_MAPPING={"oracle": SimpleNamespace(underscore_to_dot=False)})
    monkeypatch.setitem(sys.modules, "bfcl_eval.constants.model_config", registry)
    return runpy.run_module("bfcl_eval.eval_checker.ast_eval.ast_checker")["ast_checker"]


def mutations(calls, rng):
    yield from (calls, calls[::-1], calls + calls[:1])
    ((name, given),), rest = calls[0].items(), calls[1:]
    yield {f"{name}x": given}, *rest
    yield {name: {**given, "surplus": 1}}, *rest
    if given:
        key = rng.choice(sorted(given))
        yield {name: {other: value for other, value in given.items() if other != key}}, *rest
        for value in (str(given[key]).upper(), rng.choice([7, 7.5, True, None, [], ["x"], {"k": 1}])):
            yield {name: {**given, key: value}}, *rest


@pytest.mark.parametrize("name", MATCHED)
def test_verdicts_equal_the_stock_checkers_on_gold_and_mutated_answers(name, panel, stock_checker):
    language = {"simple_java": Language.JAVA, "simple_javascript": Language.JAVASCRIPT}.get(name, Language.PYTHON)
    rng, causes = random.Random(0), set()
    for entry, answer in zip(read_entries(PANELS[name].questions), read_entries(PANELS[name].answers), strict=True):
        row = panel(name)[entry["id"]]
        gold = list(row.gold) if name.startswith("exec") else answer["ground_truth"]  # It cannot read call strings.
        for calls in mutations(row.gold_calls(), rng):
            try:
                result = stock_checker(entry["function"], list(calls), gold, language, name, "oracle")
            except (AttributeError, TypeError):
                result = {"valid": False, "error_type": Cause.CHECKER_ERROR}
            cause = None if result["valid"] else result["error_type"]
            assert row.check(Answer(calls)).cause == cause, (row.id, calls)
            causes.add(cause)
    assert None in causes and len(causes) >= 3


def official_functions(file, names, **scope):
    """Functions cut out of modules whose import would write to disk or need tree-sitter."""
    tree = ast.parse((PACKAGE_DATA.parent / file).read_text(encoding="utf-8"))
    tree.body = [node for node in tree.body if getattr(node, "name", None) in names]
    exec(compile(tree, file, "exec"), scope)
    return scope[names[0]]


def test_tools_are_those_that_the_official_harness_sends(panel):
    names = ("_func_doc_language_specific_pre_processing", "_get_language_specific_hint", "is_java", "is_js")
    add_hints = official_functions("utils.py", names, json=json)
    cast = official_functions("model_handler/utils.py", ["_cast_to_openai_type"], GORILLA_TO_OPENAPI=GORILLA_TO_OPENAPI)
    cases = [(name, e["id"], e["function"]) for name in SINGLE_TURN for e in read_entries(PANELS[name].questions)]
    docs = PACKAGE_DATA / "multi_turn_func_doc"
    described = read_entries(docs / "gorilla_file_system.json") + read_entries(docs / "math_api.json")
    classes = ("GorillaFileSystem", "MathAPI")
    both = next(row for row in panel("multi_turn_base").values() if row.setup.classes == classes)
    for name, row_id, functions in [*cases, ("multi_turn_base", both.id, described)]:
        for function in add_hints(functions, name):
            cast(function["parameters"]["properties"], GORILLA_TO_OPENAPI)
            function["parameters"]["type"] = "object"
        assert [tool["function"] for tool in panel(name)[row_id].task.tools] == functions, row_id


def test_the_basic_rows_are_sent_without_hints():
    sent = [(row.task.request_text, row.task.tools, row.task.schema_text) for row in basic_rows().values()]
    assert digest(sent) == "8531acc4d6936279b387d4d44ae133c9aa8ec86c7f0366e441bee6c7fc1c6469"


@pytest.mark.parametrize("fault", [Cause.UNPARSABLE, Cause.CALL_MARKUP, Cause.TRUNCATED, Cause.CONTEXT_OVERFLOW])
def test_a_reply_that_broke_down_is_neither_an_abstention_nor_a_call(fault, panel):
    assert panel("irrelevance")["irrelevance_0"].check(Answer(fault=fault)).cause == fault
    assert panel("live_relevance")["live_relevance_0-0-0"].check(Answer(fault=fault)).cause == fault


def test_any_call_fails_irrelevance_and_passes_relevance(panel):
    answer = Answer(({"undeclared": {}},))
    irrelevant, relevant = panel("irrelevance")["irrelevance_0"], panel("live_relevance")["live_relevance_0-0-0"]
    assert irrelevant.check(answer).cause == "irrelevance_error:decoder_success"
    assert relevant.check(answer).score == 1
    assert relevant.is_invalid(answer) and not relevant.is_invalid(Answer())


@pytest.mark.parametrize("name", PANELS)
def test_every_kind_of_row_serves_a_method(name, panel):
    row = next(iter(panel(name).values()))
    before = deepcopy(row.content)
    assert row.task.request_text and row.task.functions
    assert row.check(Answer(row.gold_calls())).score == 1
    assert row.check(Answer(({"nothing": {"a": 1}},), Cause.TRUNCATED)).score == (name == "live_relevance")
    assert row.content == before


def test_source_text_that_would_stall_the_converter_is_refused(panel):
    row = panel("simple_javascript")["simple_javascript_24"]
    ((name, given),) = row.gold_calls()[0].items()
    unclosed = {key: "[" + "[1], " * 60 if value.startswith("[") else value for key, value in given.items()}
    assert row.check(Answer(({name: unclosed},))).cause == Cause.CHECKER_ERROR


def test_call_strings_are_parsed_and_not_run(tmp_path):
    marker = tmp_path / "ran"
    call = parse_call(f"a.f((1, 2), p=1 / 6, q=open({str(marker)!r}, 'w'), r={{'k': (-1,)}})")
    assert (call.name, call.positional, call.keywords["p"], call.keywords["r"]) == (
        "a.f",
        ([1, 2],),
        "1 / 6",
        {"k": [-1]},
    )
    assert not marker.exists()
    assert [parse_call(text) for text in ("", "f(", "1 + 1", "f(\0)", "f(" * 9999)] == [None] * 5
