import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.bfcl.calls import MAX_NESTING, MAX_REPLY_CHARACTERS, fenced_calls, read_native, read_text
from protocol.bfcl.task import Cause, Task
from protocol.models.chat import Reply, ToolCall

TASK = Task("t", "simple", (), ({"name": "geo.area", "parameters": {"type": "dict", "properties": {}}},))
MAY_ABSTAIN = replace(TASK, may_abstain=True)
CALL, WRITTEN = {"geo.area": {"r": 2}}, '{"geo.area": {"r": 2}}'

TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=8) | st.sampled_from(
    ["```", "TERMINATE", '"]}', ",]"]
)
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(SCALARS | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=6)
CALLS = st.lists(st.dictionaries(TEXT, VALUES, max_size=3).map(lambda a: {"geo.area": a}), min_size=1, max_size=3)
PIECES = [*"[]{},:\"'\\ \n1", "```", "```json\n", '"geo.area"', '"name"', '"arguments"', "NaN", "geo.area(", WRITTEN]


def native(arguments):
    return read_native(Reply(tool_calls=(ToolCall("geo.area", arguments),)), TASK)


@pytest.mark.parametrize(
    "text",
    [
        f"```json\n[{WRITTEN}]\n```\nTERMINATE",
        f"```\r\n[{WRITTEN}]",
        f"It is [{WRITTEN}].",
        f"```json\n{WRITTEN}\n```",
        WRITTEN,
        '[{"geo.area": {"r": 2,},},]',
        '```json\n[{"name": "geo.area", "arguments": {"r": 2}}]\n```',
        '[{"fn_name": "geo.area", "args": {"r": 2}}]',
        f'```json\n[{{"geo.area": {{"r": 1}}}}]\n```\nNo, rather:\n```json\n[{WRITTEN}]\n```',
        f'```json\n[{WRITTEN}]\n```\n[{{"note": "checked"}}]',
        f"A stray ``` fence, then\n```json\n[{WRITTEN}]\n```",
    ],
)
def test_a_call_is_read_however_it_is_set_down(text):
    answer = read_text(Reply(text), TASK)
    assert (answer.calls, answer.fault, answer.text) == ((CALL,), None, text)


@pytest.mark.parametrize(
    "arguments",
    [
        '"r=2"',
        '"{\\"r\\": 2}"',
        "null",
        "[2]",
        '{"r": NaN}',
        '{"r": 1e999}',
        '{"r": "\\ud800"}',
        '{"r": [,]}',
        "{'r': 2}",
    ],
)
def test_arguments_that_are_no_json_object_are_unparsable(arguments):
    written = read_text(Reply(f'```json\n[{{"geo.area": {arguments}}}]\n```'), TASK)
    assert {(answer.calls, answer.fault) for answer in (written, native(arguments))} == {((), Cause.UNPARSABLE)}


def test_the_limits_on_nesting_and_size_are_exact():
    def nested(depth):
        return '{"r":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert [native(nested(MAX_NESTING + extra)).fault for extra in (0, 1)] == [None, Cause.UNPARSABLE]
    padded = [Reply(WRITTEN.rjust(MAX_REPLY_CHARACTERS + extra)) for extra in (0, 1)]
    assert [read_text(reply, TASK).fault for reply in padded] == [None, Cause.UNPARSABLE]


@pytest.mark.timeout(120)
@pytest.mark.parametrize("piece", ['{"a":', '{"', "[ ", "`", '{"a\\"', "{'"])
def test_a_long_degenerate_reply_does_not_stall(piece):
    assert not read_text(Reply(piece * (200_000 // len(piece))), TASK).calls


@pytest.mark.parametrize(
    ("text", "as_text", "as_native"),
    [
        ("I cannot help with that.", None, None),
        ("Use requests.get(url, params={'q': 1}).", None, None),
        ("geo.area(r) would not help here.", None, None),
        ("```json\n[]\n```", None, None),
        ('Such as\n```json\n[{"city": "Oslo"}]\n```', Cause.UNPARSABLE, None),
        ("[{'geo.area': {'r': 2}}]", Cause.UNPARSABLE, Cause.UNPARSABLE),
        ("[geo_area(r=2)]", Cause.UNPARSABLE, Cause.UNPARSABLE),
        ("```python\ngeo.area(r=2)\n```", Cause.UNPARSABLE, Cause.UNPARSABLE),
        ("<tool_call>oops", Cause.UNPARSABLE, Cause.CALL_MARKUP),
        (WRITTEN, None, Cause.CALL_MARKUP),
    ],
)
def test_an_attempted_call_is_no_abstention_and_mere_data_is(text, as_text, as_native):
    assert read_text(Reply(text), MAY_ABSTAIN).fault == as_text
    assert read_native(Reply(text), MAY_ABSTAIN).fault == as_native


def test_a_reply_that_could_not_be_read_is_no_abstention():
    assert read_native(Reply(unreadable=True), MAY_ABSTAIN).fault == Cause.UNPARSABLE


@given(CALLS, st.text("ab `\n.", max_size=20), st.sampled_from([None, 2]), st.booleans())
def test_any_calls_come_back_exactly(calls, prose, indent, ascii_only):
    written = json.dumps(calls, indent=indent, ensure_ascii=ascii_only)
    for text in (f"{prose}\n```json\n{written}\n```\n{prose}", f"{prose} {written} {prose}", fenced_calls(calls)):
        assert repr(list(read_text(Reply(text), TASK).calls)) == repr(calls)  # repr tells 1 from 1.0 and True.
    assert repr(native(json.dumps(calls[0]["geo.area"])).calls[0]) == repr(calls[0])


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_gives_well_formed_calls_or_none(text):
    for answer in (read_text(Reply(text), TASK), read_native(Reply(text), MAY_ABSTAIN), native(text)):
        assert all(len(call) == 1 and isinstance(next(iter(call.values())), dict) for call in answer.calls)
        assert not (answer.calls and answer.fault)
