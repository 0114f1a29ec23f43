import pytest

from protocol.concurrency import together
from protocol.models.chat import GREEDY, Request, user
from protocol.models.client import ChatClient
from protocol.models.store import ReplyStore


@pytest.fixture
def ask():
    """Sends each text as a request, all at once through one client, and returns the replies."""

    async def ask(model, *texts, store=None, tools=()):
        async with ChatClient(model, store or ReplyStore()) as client:
            requests = [Request([user(str(text))], GREEDY, 0, tools) for text in texts or ["hello"]]
            return [exchange.reply for exchange in await together([client.chat(request) for request in requests])]

    return ask
