import json
import shutil
from copy import deepcopy
from pathlib import Path
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol.bfcl.catalog import PANELS
from protocol.bfcl.dataset import Dataset
from protocol.bfcl.own import read_rows
from protocol.bfcl.sources import read_entries
from protocol.bfcl.task import Answer
from protocol.errors import UsageError

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_rows" / "library.jsonl"
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"type": "integer", "default": 1},
        "limits": {"type": "array", "items": {"type": "number"}},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "area": {"$ref": "#/$defs/Area"},
        "stops": {"type": ["array", "null"], "items": {"$ref": "#/$defs/Area"}},
    },
    "required": ["city"],
    "$defs": {"Area": {"type": "object", "properties": {"name": {"type": "string"}}}},
}
ASK = {"role": "user", "content": "Weather in Oslo?"}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Forecast.", "parameters": SCHEMA}}]
OPENAI = {"messages": [ASK], "tools": TOOLS, "expected_calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]}
PARAMETERS = {"type": "dict", "properties": {"city": {"type": "string"}}, "required": ["city"]}
BFCL = {
    "question": [[ASK]],
    "function": [{"name": "weather", "parameters": PARAMETERS}],
    "ground_truth": [{"weather": {"city": ["Oslo", "Christiania"]}}],
}
MULTI_TURN = {
    "question": [[ASK], []],
    "involved_classes": ["MathAPI", "TicketAPI"],
    "initial_config": {"TicketAPI": {"ticket_queue": []}},
    "missed_function": {"1": ["add"]},
    "ground_truth": [[], ["add(1, b=2)"]],
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "rows.jsonl"

    def read(*lines):
        path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
        return read_rows(path)

    return read


def expecting(**arguments):
    return {**OPENAI, "expected_calls": [{"name": "weather", "arguments": arguments}]}


def without(entry, key):
    return {name: value for name, value in entry.items() if name != key}


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", "\n \n\n"),
        lambda text: text.rstrip(),
        lambda text: normalize("NFD", text),
        lambda text: "\n".join(json.dumps(json.loads(line)) for line in text.splitlines()),
    ],
    ids=["crlf", "byte-order mark", "blank lines", "no last line end", "decomposed accents", "escaped non-ASCII"],
)
def test_the_example_is_the_same_however_it_is_saved(resave, tmp_path):
    (tmp_path / EXAMPLE.name).write_bytes(resave(EXAMPLE.read_text(encoding="utf-8")).encode())
    assert Dataset(str(tmp_path / EXAMPLE.name)).identity == Dataset(str(EXAMPLE)).identity
    assert "雪国" in read_rows(tmp_path / EXAMPLE.name)[2].task.request_text


def test_the_example_has_one_contract_and_a_split_of_its_size():
    dataset = Dataset(str(EXAMPLE))
    parts = [dataset.rows(part) for part in ("train", "validation", "test")]
    assert (dataset.label, [len(rows) for rows in parts]) == ("library", [6, 2, 4])
    assert {row.task.may_abstain for rows in parts for row in rows} == {True}


def test_a_json_schema_is_sent_as_it_was_written(read):
    assert list(read(OPENAI)[0].task.tools) == TOOLS


@pytest.mark.parametrize(
    ("expected", "answer", "score"),
    [
        ({}, {"city": "oslo"}, 1),
        ({}, {"city": "Bergen"}, 0),
        ({}, {"days": 1}, 1),
        ({}, {"days": 2}, 0),
        ({}, {"note": "x"}, 0),
        ({"days": 1}, {}, 1),
        ({"days": 2}, {}, 0),
        ({"limits": [2.5, 1]}, {"limits": [2.5, 1.0]}, 1),
        ({"limits": [2.0, 1.0]}, {"limits": [2, 1]}, 1),
        ({"limits": [2, 1]}, {"limits": [1, 2]}, 0),
        ({"note": None}, {"note": None}, 1),
        ({"area": {"name": "Old Town", "codes": [1]}}, {"area": {"name": "old town", "codes": [1]}}, 1),
        ({"area": {"name": "Old Town"}}, {"area": {"name": ["Old Town"]}}, 0),
        ({"stops": [{"name": "A"}]}, {"stops": [{"name": "a"}]}, 1),
        ({"stops": [{"name": "A"}]}, {"stops": [{"name": "B"}]}, 0),
    ],
)
def test_expected_calls_are_matched_by_the_official_rules(expected, answer, score, read):
    (row,) = read(expecting(city="Oslo", **expected))
    assert row.check(Answer(({"weather": {"city": "Oslo", **answer}},))).score == score


def test_every_spelling_of_an_expected_call_is_the_same_row(read):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    parts = {"role": "User", "content": [{"type": "text", "text": ASK["content"]}]}
    for entry in (
        {**OPENAI, "expected_calls": [call]},
        {**OPENAI, "expected_calls": [{"weather": {"city": "Oslo"}}], "messages": [parts]},
        {"tools": [TOOLS[0]["function"]], "messages": [ASK, {"role": "assistant", "tool_calls": [call]}]},
    ):
        assert read(entry) == read(OPENAI)


def test_a_category_is_a_label_and_does_not_choose_the_rule(read):
    calls = [{"weather": {"city": "Oslo"}}, {"weather": {"city": "Bergen"}}]
    (row,) = read({**OPENAI, "category": "travel", "expected_calls": calls})
    assert (row.category, row.check(Answer(tuple(calls[::-1]))).score) == ("travel", 1)


@pytest.mark.parametrize("name", ["simple_javascript", "live_parallel", "live_relevance", "multi_turn_miss_func"])
def test_a_copy_of_a_panel_reads_as_that_panel(name, panel, tmp_path):
    (tmp_path / "possible_answer").mkdir()
    if PANELS[name].answers:
        shutil.copy(PANELS[name].answers, tmp_path / "possible_answer" / "mine.json")
    rows = read_rows(Path(shutil.copy(PANELS[name].questions, tmp_path / "mine.json")))
    for row, original in zip(rows, panel(name).values(), strict=True):
        assert (type(row), row.gold, row.group) == (type(original), original.gold, original.group)
        assert (row.task.messages, row.task.tools) == (original.task.messages, original.task.tools)


def test_files_mix_with_panels_and_with_each_other(tmp_path):
    for name in ("a", "b+c"):
        lines = (json.dumps({**OPENAI, "messages": [{**ASK, "content": f"{name} {n}"}]}) for n in range(4))
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    assert Dataset(str(tmp_path / "b+c.jsonl")).size("train") == 2
    shutil.move(tmp_path / "b+c.jsonl", tmp_path / "b.jsonl")
    dataset = Dataset(f"{tmp_path / 'b.jsonl'}+live_relevance+{tmp_path / 'a.jsonl'}")
    ids = {row.id for part in ("train", "validation", "test") for row in dataset.rows(part)}
    assert (dataset.label, len(ids)) == (
        "a+b+live_relevance",
        4 + 4 + len(read_entries(PANELS["live_relevance"].questions)),
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": ', "is not valid JSON"),
        ("[", "the file must be JSON Lines"),
        ("7", "must be an object, not a number"),
        ('{"a":' * 40 + "1" + "}" * 40, "is nested deeper than the limit of 32"),
        ('"' + "x" * 1_000_000 + '"', "longer than the limit"),
        ({}, "field messages: a row needs either"),
        ({**OPENAI, "id": "row_1"}, "field id: 'row_1' is also the id of line 1"),
        (without(OPENAI, "tools"), "field tools: is missing"),
        (without(OPENAI, "expected_calls"), "field expected_calls: is missing"),
        ({**OPENAI, "tools": TOOLS * 2}, "field tools[1].function.name: 'weather' is offered twice"),
        ({**OPENAI, "messages": [{"role": "human", "content": "Hi"}]}, "field messages[0].role: is 'human'"),
        ({**OPENAI, "messages": [{"role": "user", "content": " "}]}, "field messages: holds no user message"),
        ({**OPENAI, "expected_calls": [{"name": "wether"}]}, "field expected_calls[0].name: expects a call to"),
        ({**OPENAI, "expected_calls": [{"name": "weather", "args": {}}]}, "field expected_calls[0].args: is not read"),
        (expecting(), "field expected_calls[0].arguments.city: is missing"),
        (expecting(city="Oslo", town="x"), "field expected_calls[0].arguments.town: is not a parameter"),
        (expecting(city="Oslo", days="2"), "field expected_calls[0].arguments.days: is '2', which is not of the type"),
        (without(BFCL, "ground_truth"), "field ground_truth: is missing"),
        ({**BFCL, "question": [[ASK], [ASK]]}, "field question: has 2 turns"),
        ({**BFCL, "ground_truth": [{"weather": {"city": "Oslo"}}]}, "field ground_truth[0].weather.city: must be"),
        ({**BFCL, "ground_truth": [{"weather": {}}]}, "field ground_truth: fails its own row"),
        ({**MULTI_TURN, "involved_classes": ["MemoryAPI_vector"]}, "field involved_classes: must name some of"),
        ({**MULTI_TURN, "ground_truth": [[], ["add(1"]]}, "field ground_truth[1][0]: must be a call"),
        ({**MULTI_TURN, "ground_truth": [[], ["add(c=1)"]]}, "field ground_truth[1][0]: raises when it is run"),
        ({**MULTI_TURN, "initial_config": {"TicketAPI": 3}}, "field initial_config: a backend cannot load it"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_an_error_names_the_line_and_the_field(line, message, read):
    with pytest.raises(UsageError) as error:
        read(OPENAI, "", line)
    assert f"rows.jsonl, line 3: {message}" in str(error.value)


def test_faults_are_reported_together(read):
    with pytest.raises(UsageError, match=r"(?s)line 1: .*line 3: .*line 11: .*stopped after 10"):
        read("x", BFCL, *["x"] * 50)


@pytest.mark.parametrize(("content", "message"), [(b"\n", "holds no rows"), ("{}".encode("utf-16"), "not UTF-8")])
def test_a_file_that_cannot_be_read_says_why(content, message, tmp_path):
    (tmp_path / "rows.jsonl").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_rows(tmp_path / "rows.jsonl")


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=600)
@given(st.sampled_from([OPENAI, BFCL, {**BFCL, "id": "simple_java_0"}, MULTI_TURN]), st.data())
def test_any_one_wrong_value_gives_a_usable_row_or_a_clear_error(read, entry, data):
    entry = deepcopy(entry)
    holder, key = data.draw(st.sampled_from(list(places(entry))))
    holder[key] = data.draw(st.sampled_from([None, True, 0, 1.5, "", "x", [], [[]], [1], [{}], {}, {"a": 1}]))
    try:
        (row,) = read(entry)
    except UsageError as error:
        assert "line 1: " in str(error)
    else:
        assert row.task.request_text and len(row.task.tools) == len(row.task.functions)
        assert row.check(Answer(row.gold_calls())).score == 1
