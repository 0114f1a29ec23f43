import asyncio
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from protocol.commands.build import build_model
from protocol.commands.config import load_config
from protocol.errors import Outage
from protocol.models.client import ChatClient
from protocol.models.settings import Model
from protocol.models.store import ReplyStore
from protocol.testing.server import Say, completion


async def window_of(model, store=None):
    async with ChatClient(model, store or ReplyStore()) as client:
        await client.connect()
        return await client.window()


async def window_behind(routes, path=""):
    application = web.Application()
    application.add_routes(routes)
    async with TestServer(application) as server:
        return await window_of(Model("m", (str(server.make_url(path)),), backoff=0.001))


def answers(body):
    async def handler(request):
        return web.json_response(body)

    return handler


async def ready(request):
    return completion(Say("ready"))


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/chat/completions", "/v1?api-version=1"])
async def test_any_usual_spelling_of_a_base_url_works(serve, ask, ending):
    server = serve(lambda request: request.http.query_string or "plain")
    (reply,) = await ask(server.model(endpoints=(server.url.removesuffix("/v1") + ending,)))
    assert reply.text == (ending.partition("?")[2] or "plain")


@pytest.mark.parametrize(("given", "real"), [("/team", "/team"), ("/team", "/team/v1"), ("", "")])
async def test_a_server_under_another_path_is_found(given, real):
    listing = answers({"data": [{"id": "m", "max_model_len": 777}]})
    routes = [web.post(f"{real}/chat/completions", ready), web.get(f"{real}/models", listing)]
    assert await window_behind(routes, given) == 777


async def test_the_probe_and_the_listing_travel_together():
    both = asyncio.Barrier(2)

    async def handler(request):
        await asyncio.wait_for(both.wait(), 60)
        return await (ready if request.method == "POST" else answers({"data": [{"max_model_len": 5}]}))(request)

    assert await window_behind([web.post("/v1/chat/completions", handler), web.get("/v1/models", handler)]) == 5


async def test_llama_cpp_tells_its_slots_window_and_another_id_is_warned_of(caplog):
    card = {"id": "other.gguf", "owned_by": "llamacpp", "meta": {"n_ctx_train": 131072}}
    routes = [
        web.post("/v1/chat/completions", ready),
        web.get("/v1/models", answers({"data": [card]})),
        web.get("/props", answers({"default_generation_settings": {"n_ctx": 2048}})),
    ]
    assert await window_behind(routes) == 2048
    assert "serves 'other.gguf'" in caplog.text


async def test_a_server_need_not_list_its_models():
    assert await window_behind([web.post("/v1/chat/completions", ready)]) is None


async def test_a_resumed_run_keeps_its_first_window_and_says_that_it_changed(serve, tmp_path, caplog):
    for window in (2048, 8192):
        with ReplyStore(tmp_path / "replies.jsonl") as store:
            assert await window_of(serve(str, window=window).model(), store) == 2048
    assert "was 2048 tokens when this run began and is 8192 now" in caplog.text


async def test_an_unknown_id_is_answered_with_the_served_ids_and_the_model_keys(serve):
    server = serve(lambda request: web.json_response({"message": "no such model"}, status=404), script_probes=True)
    with pytest.raises(Outage, match=r"(?s)no such model.*'qwn'.*--model.*serves: scripted.*keys: .*local.*qwen"):
        await window_of(server.model(id="qwn"))


async def test_one_dead_endpoint_stops_the_start_and_names_the_setting(serve):
    server = serve(str)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(Outage, match=rf"(?s){dead} cannot be reached.*REFLECTION_MODEL_BASE_URL"):
            await window_of(server.model(endpoints=(server.url, dead), endpoint_setting="REFLECTION_MODEL_BASE_URL"))


async def test_a_server_that_is_still_loading_is_waited_for(serve):
    server = serve(
        lambda request: web.Response(status=503) if len(server.received) < 8 else "ready", script_probes=True
    )
    await window_of(server.model(retries=8))
    assert len(server.received) == 8


@pytest.mark.parametrize(
    ("reply", "warning"),
    [
        (Say("ready", reasoning="hm"), "still reasons"),
        (Say("<think>The user", finish_reason="length"), "still reasons"),
        (Say("The user wants me to", finish_reason="length"), "thinking aloud"),
        (Say(None), "empty reply"),
        (Say("<think>\n\n</think>Ready."), None),
    ],
)
async def test_an_odd_reply_only_warns(serve, caplog, reply, warning):
    server = serve(lambda request: reply, script_probes=True)
    await window_of(server.model(extra_body={"chat_template_kwargs": {"enable_thinking": False}}))
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(
    ("config", "fields"),
    [
        ("vllm", {"max_tokens", "chat_template_kwargs"}),
        ("sglang", {"max_tokens", "chat_template_kwargs"}),
        ("llamacpp", {"max_tokens", "chat_template_kwargs", "top_k", "min_p"}),
        ("ollama", {"max_tokens", "reasoning_effort"}),
        ("openai", {"max_completion_tokens"}),
    ],
)
async def test_each_shipped_config_sends_its_servers_fields(serve, ask, config, fields):
    server = serve(lambda request: "ok")
    model = build_model(load_config([f"model={config}", "model.id=some/id:8b", f"task_endpoints='{server.url}'"]))
    assert model.endpoints == (server.url,)
    await ask(model)
    assert server.received[0].body.keys() == {"model", "messages", "seed", "temperature", "top_p", *fields}
