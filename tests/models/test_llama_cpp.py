"""The client against a real llama.cpp with a small window."""

import pytest

from protocol.models.chat import Symptom
from protocol.models.client import ChatClient
from protocol.models.embedded import EmbeddedSettings, embedded_endpoint
from protocol.models.settings import Model
from protocol.models.store import ReplyStore

SETTINGS = EmbeddedSettings(size="135M", window=256, slots=1, threads=1)
ESSAY = "Write a long essay on the history of Rome."


@pytest.fixture(scope="module")
def url():
    with embedded_endpoint(SETTINGS) as url:
        yield url


def model(url, max_tokens):
    return Model(SETTINGS.model_id, (url,), max_tokens=max_tokens)


async def test_the_window_comes_from_the_server(url):
    async with ChatClient(model(url, 8), ReplyStore()) as client:
        assert await client.window() == 256


async def test_a_long_prompt_overflows_and_a_long_reply_meets_the_cap(url, ask):
    too_long, capped = await ask(model(url, 8), "word " * 400, ESSAY)
    assert (too_long.overflow, too_long.symptom) == (True, Symptom.WINDOW)
    assert (capped.truncated, capped.completion_tokens, capped.symptom) == (True, 8, Symptom.CAP)


async def test_a_reply_that_fills_the_window_is_truncated_by_it(url, ask):
    (reply,) = await ask(model(url, 4096), f"{'word ' * 200}\n{ESSAY}")
    assert (reply.truncated, reply.symptom) == (True, Symptom.WINDOW)
    assert reply.text and reply.prompt_tokens + reply.completion_tokens in (255, 256)
