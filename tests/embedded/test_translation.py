import pytest

from protocol.errors import UsageError
from protocol.models.embedded import EmbeddedSettings
from protocol.models.embedded.translation import chat_reply, completion_request

TOOL = {"type": "function", "function": {"name": "add", "parameters": {"properties": {"a": {"type": "integer"}}}}}


def reply_to(text, finish_reason="stop", constrained=True):
    completion = {"id": "c", "created": 0, "usage": {}, "choices": [{"text": text, "finish_reason": finish_reason}]}
    (choice,) = chat_reply(completion, constrained=constrained)["choices"]
    calls = [tuple(call["function"].values()) for call in choice["message"].get("tool_calls", ())]
    return calls, choice["message"]["content"], choice["finish_reason"]


def test_a_list_becomes_tool_calls():
    calls = [("f", '{"a": 1.0}'), ("g", '{"b": "é}]"}')]
    assert reply_to('[{"f": {"a": 1.0}},{"g":{"b":"é}]"}}]') == (calls, "", "tool_calls")


def test_an_empty_list_is_no_call():
    assert reply_to("[]") == ([], "", "stop")


def test_a_cut_list_keeps_its_whole_calls_and_the_rest_as_text():
    assert reply_to('[{"f": {}}, {"g": {"b', "length") == ([("f", "{}")], '{"g": {"b', "length")
    assert reply_to('[{"g": {"b', "length") == ([], '[{"g": {"b', "length")


def test_plain_chat_is_never_read_as_calls():
    assert reply_to('[{"f": {}}]', constrained=False) == ([], '[{"f": {}}]', "stop")


def test_the_system_prompt_leads_and_history_is_in_the_output_form():
    messages = [
        {"role": "system", "content": "Be exact."},
        {"role": "user", "content": "Add one."},
        {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "add", "arguments": '{"a": 1}'}}]},
        {"role": "tool", "content": "41"},
    ]
    prompt = completion_request({"messages": messages, "tools": [TOOL]})["prompt"]
    assert prompt.startswith("<|im_start|>system\nBe exact.")
    parts = ["- a (integer, optional)", "Add one.", 'assistant\n[{"add": {"a": 1}}]', "Function result: 41"]
    assert sorted(parts, key=prompt.index) == parts


def test_size_is_read_in_any_letter_case():
    assert EmbeddedSettings("1.7b") == EmbeddedSettings("1.7B")


@pytest.mark.parametrize(
    "setting", [{"size": "7B"}, {"window": 16384}, {"window": 300}, {"slots": 0}, {"slots": 999}, {"threads": "2"}]
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        EmbeddedSettings(**setting)
