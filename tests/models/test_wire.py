import json

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.errors import UsageError
from protocol.models.chat import GREEDY, Reply, Request, ToolCall, assistant, tool_result, user
from protocol.models.settings import Model
from protocol.models.wire import NoCompletion, read_reply, request_body, split_reasoning, wire_names

URLS = ("http://127.0.0.1:1/v1",)


def tools(*names):
    return [{"type": "function", "function": {"name": name, "parameters": {}}} for name in names]


def read(message, offered=(), cap=100, **usage):
    body = {"choices": [{"message": message, "finish_reason": "tool_calls"}], "usage": usage}
    return read_reply(json.dumps(body).encode(), offered, cap)


def test_names_that_clash_on_the_wire_come_back_as_they_were():
    offered = tools("a_b_2", "a.b", "a_b")
    calls = [{"function": {"name": name, "arguments": "{}"}} for name in wire_names(offered).values()]
    assert [call.name for call in read({"tool_calls": calls}, offered).tool_calls] == ["a_b_2", "a.b", "a_b"]


@given(st.lists(st.text("a._2é", min_size=1, max_size=3).map(lambda s: s * 30) | st.text("a._2", min_size=1)))
def test_wire_names_are_legal_and_distinct(names):
    wire = list(wire_names(tools(*names)).values())
    assert len(set(wire)) == len(set(names))
    assert all(name.isascii() and "." not in name and len(name) <= 64 for name in wire)


def test_a_request_has_one_leading_system_message_and_no_malformed_call():
    history = [
        user("hi"),
        {"role": "system", "content": "one"},
        assistant(None, [ToolCall("a.b", '{"x": '), ToolCall("a.b", '{"x": 1}')]),
        tool_result(0, "?"),
        {"role": "system", "content": "two"},
    ]
    body = request_body(Request(history, GREEDY, 7, tools("a.b")), Model("m", URLS))
    assert [(m["role"], m["content"]) for m in body["messages"]] == [
        ("system", "one\n\ntwo"),
        ("user", "hi"),
        ("assistant", ""),
        ("tool", "?"),
    ]
    assert [call["function"] for call in body["messages"][2]["tool_calls"]] == [
        {"name": "a_b", "arguments": "{}"},
        {"name": "a_b", "arguments": '{"x": 1}'},
    ]
    assert (body["parallel_tool_calls"], body["temperature"], body["top_p"], body["seed"]) == (True, 0, 0.9, 7)


def test_a_reasoning_model_gets_its_own_cap_field_and_no_sampling():
    model = Model("m", URLS, max_tokens_field="max_completion_tokens", send_sampling=False)
    body = request_body(Request([user("hi")], GREEDY, 0), model)
    assert body == {"model": "m", "messages": [user("hi")], "seed": 0, "max_completion_tokens": 4096}


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ("<think>a</think> b", "b"),
        ("a</THINK>b", "b"),
        ("<think>say </think> later</think>b", "b"),
        ("<think>never done", ""),
    ],
)
def test_inline_thoughts_are_no_part_of_the_answer(content, answer):
    assert split_reasoning(content)[0] == answer


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_both_reasoning_fields_are_read(field):
    reply = read({"content": None, field: "hm"})
    assert (reply.text, reply.reasoning) == ("", "hm")


def test_content_in_parts_is_joined():
    parts = [{"type": "text", "text": "a"}, {"type": "thinking", "thinking": "?"}, {"type": "text", "text": "b"}]
    assert read({"content": parts}).text == "ab"


def test_a_reply_that_reached_the_cap_is_truncated_whatever_its_label():
    assert [read({}, completion_tokens=n).truncated for n in (99, 100)] == [False, True]


@pytest.mark.parametrize("count", [None, "12", -1, 1.5, 10**30, True])
def test_an_odd_token_count_is_unknown(count):
    assert read({}, completion_tokens=count).completion_tokens is None


def test_broken_unicode_is_storable():
    reply = read_reply(b'{"choices": [{"message": {"content": "a\\ud83d \xff"}}]}', (), 9)
    assert orjson.loads(orjson.dumps(reply))["text"] == "a? \ufffd"


@pytest.mark.parametrize("arguments", [b"[" * 100_000 + b"]" * 100_000, b"9" * 100_000], ids=["deep", "long"])
def test_arguments_past_reading_are_the_models_fault(arguments):
    payload = b'{"choices": [{"message": {"tool_calls": [{"function": {"arguments": %s}}]}}]}' % arguments
    assert read_reply(payload, (), 9) == Reply(unreadable=True)


@pytest.mark.parametrize("payload", [b"", b"<html>", b"[]", b'{"choices": []}', b'{"choices": [{"message": null}]}'])
def test_a_body_without_a_message_is_the_servers_fault(payload):
    with pytest.raises(NoCompletion):
        read_reply(payload, (), 9)


def test_identity_holds_exactly_what_can_change_a_reply():
    base = {"id": "m", "endpoints": URLS}
    changing = {
        "id": "n",
        "max_tokens": 9,
        "max_tokens_field": "max_completion_tokens",
        "window": 9,
        "send_sampling": False,
        "extra_body": {"top_k": 1},
        "deterministic": True,
    }
    neutral = {
        "endpoints": ("http://127.0.0.1:2",),
        "name": "x",
        "provider": "x",
        "api_key_variable": "X",
        "endpoint_setting": "X",
        "concurrency": 1,
        "timeout": 1,
        "retries": 0,
        "backoff": 1,
    }
    assert {*changing, *neutral, "embedded"} == set(Model.__dataclass_fields__)
    for name, value in (changing | neutral).items():
        assert (Model(**base | {name: value}).identity != Model(**base).identity) == (name in changing), name


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"timeout": 0}, "timeout"),
        ({"window": "8k"}, "window"),
        ({"max_tokens_field": "max_new_tokens"}, "max_completion_tokens"),
        ({"extra_body": {"stream": True}}, "stream"),
        ({"extra_body": {"temperature": 1}}, "temperature"),
        ({"endpoints": ("localhost:8000",)}, "not a URL"),
        ({"endpoints": ("http://[::1/v1",)}, "not a URL"),
        ({"endpoints": ("http://me:hunter/2@localhost/v1",)}, "percent-encode"),
        ({"endpoints": ("http://me:123/hunter@localhost/v1",)}, "percent-encode"),
    ],
)
def test_a_bad_setting_is_named_and_no_password_is(settings, named):
    with pytest.raises(UsageError, match=named) as refusal:
        Model(**{"id": "m", "endpoints": URLS} | settings)
    assert "hunter" not in str(refusal.value)
