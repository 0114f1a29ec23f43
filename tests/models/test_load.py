"""Queues, concurrency and several endpoints."""

import asyncio
import gc

import pytest
from aiohttp import web

from protocol.errors import Outage
from protocol.models.chat import GREEDY, Request, user
from protocol.models.client import ChatClient
from protocol.models.store import ReplyStore
from protocol.testing.server import ScriptedServer


def echo(request):
    return request.conversation


def request(text):
    return Request([user(str(text))], GREEDY, 0)


async def test_waiting_requests_are_sent_in_order(serve, ask):
    server = serve(echo)
    await ask(server.model(concurrency=1), *range(100))
    assert [int(received.conversation) for received in server.received] == list(range(100))


async def test_a_retry_keeps_its_place_in_the_queue(serve, ask):
    server = serve(lambda received: web.Response(status=500) if len(server.received) == 1 else "ok")
    await ask(server.model(concurrency=1, backoff=0), *range(50))
    assert [received.conversation for received in server.received[:10]].count("0") == 2


async def test_a_request_in_flight_or_stored_is_not_sent_again(serve, ask):
    server, store = serve(echo), ReplyStore()
    await ask(server.model(), *"aab", store=store)
    assert [reply.text for reply in await ask(server.model(), *"abc", store=store)] == list("abc")
    assert sorted(received.conversation for received in server.received) == list("abc")


async def test_concurrency_backs_off_under_429_and_recovers(serve):
    capacity, busy, refused, full = 4, 0, 0, asyncio.Event()

    async def limited(received):
        nonlocal busy, refused
        if busy >= capacity:
            refused += 1
            return web.Response(status=429)
        busy += 1
        if busy == 32:
            full.set()
        await (full.wait() if received.conversation.startswith("last") else asyncio.sleep(0.005))
        busy -= 1
        return "ok"

    async with ChatClient(serve(limited).model(concurrency=32, retries=8, backoff=0.01), ReplyStore()) as client:
        await asyncio.gather(*(client.chat(request(n)) for n in range(300)))
        assert 0 < refused < 150  # Without a back-off there are thousands.
        capacity = 1000
        await asyncio.gather(*(client.chat(request(f"calm {n}")) for n in range(100)))
        # These are answered only once all 32 are in flight together.
        await asyncio.wait_for(asyncio.gather(*(client.chat(request(f"last {n}")) for n in range(32))), 60)


async def test_a_request_does_not_time_out_in_a_queue_that_moves(serve, ask):
    one_slot = asyncio.Lock()

    async def slow(received):
        async with one_slot:
            await asyncio.sleep(0.1)
        return "ok"

    server = serve(slow)
    await ask(server.model(timeout=1.5, retries=0), *range(25))
    assert len(server.received) == 25


async def test_a_hung_request_times_out_and_is_tried_again(serve, ask):
    async def hangs_once(received):
        await asyncio.sleep(3600 if len(server.received) == 1 else 0)
        return "ok"

    server = serve(hangs_once)
    assert (await ask(server.model(timeout=0.3, retries=8)))[0].text == "ok"


async def test_requests_go_to_the_least_busy_endpoint(serve, ask):
    servers = [serve(echo), serve(echo)]
    await ask(servers[0].model(endpoints=tuple(server.url for server in servers)), *range(40))
    assert [len(server.received) for server in servers] == [20, 20]


async def test_the_others_take_the_work_of_an_endpoint_that_dies(serve):
    survivor = serve(echo)
    with ScriptedServer(echo) as doomed:
        client = ChatClient(survivor.model(endpoints=(doomed.url, survivor.url), concurrency=4), ReplyStore())
        await client.connect()
    async with client:
        exchanges = await asyncio.gather(*(client.chat(request(n)) for n in range(200)))
    assert [exchange.reply.text for exchange in exchanges] == [str(n) for n in range(200)]


async def test_an_endpoint_is_spared_while_it_is_down_and_used_once_it_is_back(serve):
    steady, flaky = serve(echo), serve(echo, script_probes=True)
    async with ChatClient(steady.model(endpoints=(flaky.url, steady.url), concurrency=4), ReplyStore()) as client:
        await client.connect()
        flaky.script = lambda received: web.Response(status=502)
        await asyncio.gather(*(client.chat(request(n)) for n in range(200)))
        assert sum(not received.is_probe for received in flaky.received) <= 6
        flaky.script = lambda received: "back"
        for number in range(200, 3000):
            if (await client.chat(request(number))).reply.text == "back":
                return
            await asyncio.sleep(0.02)
    pytest.fail("the endpoint was never used again")


async def test_a_stopping_run_stores_replies_on_their_way_and_is_quiet(serve, caplog):
    async def slow(received):
        await asyncio.sleep(0.3)
        return "paid"

    server, store = serve(slow), ReplyStore()
    async with ChatClient(server.model(concurrency=2), store) as client:
        waiting = asyncio.gather(*(client.chat(request(n)) for n in range(500)), return_exceptions=True)
        while len(server.received) < 2:
            await asyncio.sleep(0.001)
        waiting.cancel()
        await asyncio.wait([waiting])
        waiting.exception()
    del client, waiting
    gc.collect()
    sent = len(server.received)
    async with ChatClient(server.model(), store) as client:
        assert all([(await client.chat(request(n))).replayed for n in range(sent)])
    assert "never retrieved" not in caplog.text


async def test_an_outage_fails_every_later_request(serve):
    server = serve(lambda received: web.Response(status=500))
    async with ChatClient(server.model(), ReplyStore()) as client:
        with pytest.raises(Outage):
            await client.chat(request("a"))
        server.script = echo
        with pytest.raises(Outage, match="answered 500"):
            await client.chat(request("b"))
