"""What the client makes of each server's errors."""

import json
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from protocol.errors import Outage
from protocol.models.chat import GREEDY, Request, user
from protocol.models.client import ChatClient
from protocol.models.endpoint import MAX_RESPONSE_BYTES
from protocol.models.failures import Kind, classify
from protocol.models.secrets import Scrubber
from protocol.models.store import ReplyStore
from protocol.testing.server import Say

WINDOW = "This model's maximum context length is 4096 tokens. However, "
ERRORS = [
    (400, "context_length_exceeded", "Your input exceeds the context window of this model.", Kind.PROMPT_TOO_LONG),
    (400, None, WINDOW + "your request has 5000 input tokens.", Kind.PROMPT_TOO_LONG),
    (400, None, WINDOW + "you requested 5010 (5000 in the messages, 10 in the completion)", Kind.PROMPT_TOO_LONG),
    (400, None, "max_tokens must be at least 1, got -20.", Kind.PROMPT_TOO_LONG),
    (400, None, "The input (5000 tokens) is longer than the model's context length (4096).", Kind.PROMPT_TOO_LONG),
    (400, "exceed_context_size_error", "request (5000 tokens) is too much", Kind.PROMPT_TOO_LONG),
    (400, None, "the input length exceeds the context length", Kind.PROMPT_TOO_LONG),
    (500, None, "the prompt is longer than the context length", Kind.PROMPT_TOO_LONG),
    (400, None, WINDOW + "you requested 4100 (100 in the messages, 4000 in the completion)", Kind.NO_ROOM_FOR_CAP),
    (400, None, WINDOW + "you requested 4000 output tokens and have at least 97 input tokens", Kind.NO_ROOM_FOR_CAP),
    (400, None, "maximum context length of 99: 9 tokens from the input, 99 for the completion", Kind.NO_ROOM_FOR_CAP),
    (400, None, "'max_tokens' or 'max_completion_tokens' is too large: 4000. " + WINDOW, Kind.NO_ROOM_FOR_CAP),
    (400, None, "max_tokens=32768 cannot be greater than max_model_len=4096", Kind.CAP_TOO_LARGE),
    (400, None, "max_completion_tokens is too large: 32768. This model supports at most 4096", Kind.CAP_TOO_LARGE),
    (400, None, "top_k cannot be greater than 100", Kind.REFUSED),
    (500, None, "Failed to parse tool call arguments as JSON", Kind.UNREADABLE_OUTPUT),
    (500, None, "Error: Jinja Exception: roles must alternate", Kind.REFUSED),
    (500, None, "Context size has been exceeded.", Kind.OVERLOADED),
    (429, "insufficient_quota", "You exceeded your current quota", Kind.REFUSED),
    (429, "rate_limit_exceeded", "Slow down", Kind.OVERLOADED),
    (503, 503, "Loading model", Kind.OVERLOADED),
    *((status, None, "?", Kind.PASSING) for status in (200, 408, 409, 500, 502, 504)),
    *((status, None, "?", Kind.REFUSED) for status in (307, 400, 401, 403, 404, 413, 422)),
]  # fmt: skip


def error(status, message, **headers):
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


def windowed(window):
    """A server like vLLM, at one token for each character, whose model writes 600 tokens if it may."""

    def script(request):
        cap = request.body["max_tokens"]
        if cap > window:
            return error(400, f"max_tokens={cap} cannot be greater than max_model_len={window}")
        if len(request.conversation.strip()) + cap > window:
            asked = (
                f"you requested {cap} output tokens and your prompt contains at least {window - cap + 1} input tokens"
            )
            return error(400, f"This model's maximum context length is {window} tokens. However, {asked}")
        return Say("whole") if cap >= 600 else Say(f"cut at {cap}", finish_reason="length")

    return script


@pytest.mark.parametrize("nested", [True, False])
def test_errors_are_told_apart_by_status_and_words(nested):
    for status, code, message, kind in ERRORS:
        details = {"message": message, "code": code}
        payload = json.dumps({"error": details} if nested else details).encode()
        assert classify(status, payload, {}, Scrubber([])).kind is kind, message


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after-ms": "1500", "Retry-After": "7"}, 1.5),
        ({"retry-after-ms": "-1", "Retry-After": "7"}, 7),
        *(({"Retry-After": odd}, 0) for odd in ("-3", "nan", "inf", "soon", "", formatdate(0, usegmt=True))),
    ],
)
def test_retry_after_is_read(headers, seconds):
    assert classify(429, b"", headers, Scrubber([])).retry_after == seconds


def test_retry_after_may_be_a_date():
    headers = {"Retry-After": formatdate(time.time() + 500, usegmt=True)}
    assert 400 < classify(429, b"", headers, Scrubber([])).retry_after <= 500


async def test_a_retry_waits_as_told_and_is_the_same_request(serve, ask):
    times = []

    def script(request):
        times.append(time.monotonic())
        return error(429, "later", **{"Retry-After": "0.2"}) if len(times) == 1 else "done"

    server = serve(script)
    assert (await ask(server.model()))[0].text == "done"
    assert times[1] - times[0] >= 0.19
    assert server.received[0].body == server.received[1].body


@pytest.mark.parametrize(
    ("status", "message", "headers", "advice"),
    [
        (429, "insufficient_quota", {}, "same command resumes"),
        (429, "tomorrow", {"Retry-After": "86400"}, "wait of 86400 s"),
        (401, "who are you", {}, "Set OPENAI_API_KEY"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice', {}, "--tool-call-parser"),
        (400, "'max_tokens' is not supported. Use 'max_completion_tokens'", {}, "field=max_completion_tokens"),
        (400, "'temperature' does not support 0", {}, "send_sampling=false"),
        (400, "Unrecognized request argument: top_k", {}, "model.extra_body.top_k"),
        (500, "Jinja Exception: no", {}, "chat template"),
    ],
)
async def test_what_waiting_cannot_mend_stops_at_once_with_advice(serve, ask, status, message, headers, advice):
    server = serve(lambda request: error(status, message, **headers))
    with pytest.raises(Outage) as outage:
        await ask(server.model(concurrency=1, extra_body={"top_k": 1}), *range(20))
    assert message in str(outage.value) and advice in str(outage.value)
    assert len(server.received) == 1


async def test_a_lasting_failure_ends_after_the_set_retries(serve, ask):
    server = serve(lambda request: web.Response(status=502, text="<html>\n Bad \x1b gateway</html>"))
    with pytest.raises(Outage, match=r"answered 502: <html> Bad gateway</html> \(after 4 tries\)"):
        await ask(server.model(retries=3))
    assert len(server.received) == 4


async def test_a_redirect_is_reported_and_not_followed(serve, ask):
    elsewhere = serve(lambda request: "moved")
    server = serve(lambda request: web.Response(status=307, headers={"Location": f"{elsewhere.url}/chat/completions"}))
    with pytest.raises(Outage, match=f"redirect to {elsewhere.url}"):
        await ask(server.model())
    assert not elsewhere.received


async def test_an_endless_body_is_dropped_at_the_limit(serve, ask):
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request.http)
        await response.write(b'{"choices": [{"message": {"content": "')
        while True:
            await response.write(b"a" * (MAX_RESPONSE_BYTES // 8))

    assert (await ask(serve(endless).model()))[0].unreadable


async def test_a_refused_cap_is_lowered_remembered_and_replayed(serve, ask, tmp_path, caplog):
    server = serve(windowed(4096))
    model = server.model(max_tokens=32768, concurrency=1)
    with ReplyStore(tmp_path / "replies.jsonl") as store:
        async with ChatClient(model, store) as client:
            replies = [(await client.chat(Request([user(text)], GREEDY, 0))).reply for text in "ab"]
    assert [request.body["max_tokens"] for request in server.received] == [32768, 16384, 8192, 4096, 2048, 2048]
    assert [(reply.text, reply.lowered_cap) for reply in replies] == [("whole", 2048)] * 2
    assert caplog.text.count("max_tokens=32768 and took 2048") == 1
    with ReplyStore(tmp_path / "replies.jsonl") as store:
        assert await ask(model, *"ab", store=store) == replies
    assert len(server.received) == 6


async def test_a_cap_lowered_for_one_prompt_never_truncates_another(serve):
    server = serve(windowed(2048))
    # The second is longer in bytes and shorter in tokens, so what is remembered misleads.
    texts = ["a" * 1900, "b" + " " * 3000, "c" * 5000, "d"]
    async with ChatClient(server.model(max_tokens=1024), ReplyStore()) as client:
        replies = [(await client.chat(Request([user(text)], GREEDY, 0))).reply for text in texts]
    assert [(reply.text, reply.overflow) for reply in replies] == [
        ("cut at 128", False),
        ("whole", False),
        ("", True),
        ("whole", False),
    ]


async def test_a_prompt_that_is_too_long_is_not_retried(serve, ask):
    server = serve(lambda request: error(400, WINDOW + "your request has 5000 input tokens."))
    assert (await ask(server.model()))[0].overflow
    assert len(server.received) == 1
