"""Coverage-guided fuzzing of the call parser and the proposal parser, from the server's bytes onwards.

    uv run --with atheris python -m benchmarks.fuzz -max_total_time=600

Arguments are libFuzzer's. It stops at the first input that raises, breaks an invariant or takes five seconds.
"""

import json
import sys
import tempfile
from pathlib import Path

import atheris
import orjson

with atheris.instrument_imports(include=["protocol"]):
    from protocol.bfcl.calls import fenced_calls, read_native, read_text
    from protocol.bfcl.task import Task
    from protocol.models.chat import Reply
    from protocol.models.proposals import CLOSE, MAX_PROPOSAL_CHARACTERS, OPEN, read_proposal
    from protocol.models.wire import NoCompletion, read_reply

_FUNCTIONS = ({"name": "a.b", "parameters": {"type": "dict", "properties": {"x": {"type": "float"}}}},)
_TASKS = [Task("fuzz", "simple", (), _FUNCTIONS, may_abstain) for may_abstain in (False, True)]
_SEEDS = (
    '```json\n[{"a.b": {"x": 1.5e3, "y": [true, null, "\\ud83d\\ude00",]}}]\n```\nTERMINATE',
    '<think>```[]```</think> {"name": "a.b", "arguments": {"x": NaN}} <tool_call>',
    "```python\n[a.b(x=1), a_b(x=2)]\n```",
    f"<think>{OPEN}draft{CLOSE}</think>{OPEN} Be exact. {CLOSE}",
    '{"choices": [{"finish_reason": "length", "message": {"content": [{"type": "text", "text": "[]"}], '
    '"tool_calls": [{"function": {"name": "a_b", "arguments": {"x": 1}}}]}}], "usage": {"completion_tokens": 9}}',
    '[{"a.b": {"x": ' + "[" * 60 + "]" * 60 + "}}]",
)


def try_input(data: bytes) -> None:
    """The bytes as a whole response, as a reply's text, and as a native call's arguments."""
    text = data.decode(errors="surrogateescape")
    messages = ({"content": text}, {"tool_calls": [{"function": {"name": "a_b", "arguments": text}}]})
    for payload in (data, *(json.dumps({"choices": [{"message": message}]}).encode() for message in messages)):
        try:
            reply = read_reply(payload, _TASKS[0].tools, 4096)
        except NoCompletion:
            assert payload is data, "what a model wrote was taken for an outage"
        else:
            orjson.dumps(reply)  # It can be stored.
            _check_calls(reply)
            _check_proposal(reply)


def _check_calls(reply: Reply) -> None:
    for task in _TASKS:
        calls = (read_native if reply.tool_calls or task.may_abstain else read_text)(reply, task).calls
        assert all(len(call) == 1 and isinstance(value, dict) for call in calls for value in call.values())
        assert all(calls)
        assert read_text(Reply(fenced_calls(calls)), task).calls in (calls, ())  # Empty if now too deep.


def _check_proposal(reply: Reply) -> None:
    if isinstance(proposal := read_proposal(reply), str):
        assert 0 < len(proposal) <= MAX_PROPOSAL_CHARACTERS
        assert not reply.truncated and "\0" not in proposal and proposal == proposal.strip()


def main() -> None:
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(_SEEDS):
            (Path(corpus) / str(number)).write_text(seed, encoding="utf-8")
        atheris.Setup([sys.argv[0], "-timeout=5", "-print_final_stats=1", *sys.argv[1:], corpus], try_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
