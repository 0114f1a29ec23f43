"""Against the real 135M model."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from protocol.models.embedded import EmbeddedSettings, embedded_endpoint
from protocol.testing.commands import run_module

SETTINGS = EmbeddedSettings("135M", slots=1)
HOLD_A_SERVER = f"""
import sys
from protocol.models.embedded import EmbeddedSettings, embedded_endpoint
with embedded_endpoint({SETTINGS!r}) as url:
    print(url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def url():
    with embedded_endpoint(SETTINGS) as url:
        yield url


def send(url, path, body=None, timeout=120):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=timeout)
    try:
        connection.request("GET" if body is None else "POST", f"/v1/{path}", body and json.dumps(body))
        response = connection.getresponse()
        return response.status, json.load(response)
    finally:
        connection.close()


def chat(url, text, **fields):
    body = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 40}
    return send(url, "chat/completions", body | fields)


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": name, "parameters": parameters}}


def first_call(completion):
    function = completion["choices"][0]["message"]["tool_calls"][0]["function"]
    return function["name"], json.loads(function["arguments"])


def listens(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def test_the_model_card_reports_the_window(url):
    (card,) = send(url, "models")[1]["data"]
    assert (card["id"], card["max_model_len"]) == ("HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", 8192)


def test_the_converted_model_talks_sense(url):
    _, completion = chat(url, "What is the capital of France?", max_tokens=12)
    assert "Paris" in completion["choices"][0]["message"]["content"]


def test_it_picks_a_function_and_fills_its_arguments(url):
    tools = [tool("play_song", title={"type": "string"}), tool("get_weather", city={"type": "string"})]
    _, completion = chat(url, "What is the weather in Berlin?", tools=tools)
    assert first_call(completion) == ("get_weather", {"city": "Berlin"})


def test_odd_schemas_constrain_the_reply(url):
    odd = tool(
        "f",
        año={"type": "string", "enum": ['a"\\é']},
        n={"type": "integer", "enum": ["one"]},
        d={"type": "object", "properties": {"k": {"enum": [7]}}, "required": ["k", "absent"]},
    )
    _, completion = chat(url, "Call f with n = 3.", tools=[odd], tool_choice="required", max_tokens=60)
    _, arguments = first_call(completion)
    assert (arguments["año"], type(arguments["n"]), arguments["d"]) == ('a"\\é', int, {"k": 7})


def test_a_cut_reply_says_so(url):
    _, completion = chat(url, "Weather in Rome?", tools=[tool("weather")], tool_choice="required", max_tokens=3)
    (choice,) = completion["choices"]
    assert (choice["finish_reason"], completion["usage"]["completion_tokens"]) == ("length", 3)
    assert choice["message"]["content"].startswith("[")


def test_a_long_prompt_gets_the_overflow_error(url):
    status, body = chat(url, "word " * 9000)
    assert (status, body["error"]["type"], body["error"]["n_ctx"]) == (400, "exceed_context_size_error", 8192)


@pytest.mark.parametrize("fields", [{"messages": []}, {"tools": [1]}, {"stream": True}, {"temperature": "hot"}])
def test_a_bad_request_is_a_400(url, fields):
    assert chat(url, "Hello", **fields)[0] == 400


def test_nested_blocks_and_child_processes_share_the_server(url):
    with embedded_endpoint(SETTINGS) as nested:
        assert nested == url
    child = subprocess.run([sys.executable, "-c", HOLD_A_SERVER], input="", capture_output=True, text=True, check=True)
    assert child.stdout.strip() == url
    assert listens(url)


def test_a_stale_server_is_not_reused_and_the_new_one_dies_with_its_killed_parent(url):
    stale = {name: f"{value}-gone" for name, value in os.environ.items() if name.startswith("TEAMTUNE_EMBEDDED_")}
    command = [sys.executable, "-c", HOLD_A_SERVER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | stale, text=True, **pipes) as parent:
        own = parent.stdout.readline().strip()
        assert own != url and listens(own)
        parent.kill()
    while listens(own):  # The suite's timeout ends this if the server lives on.
        time.sleep(0.05)


def test_serve_needs_no_hub_once_cached_and_stops_cleanly(url):
    command = [sys.executable, "-m", "optimizers.protocol.serve", "--size", "135m", "--window", "512"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, text=True, **pipes) as server:
        own = server.stdout.readline().strip()
        usage = server.stderr.readline() + server.stderr.readline()
        server.send_signal(signal.SIGTERM)
        assert (server.wait(), server.stderr.read()) == (0, "")
    assert f"--model local --task-endpoints {own} model.embedded.size=135M" in usage
    assert not listens(own)


def test_serve_refuses_a_port_in_use(url, tmp_path):
    done = run_module("optimizers.protocol.serve", "--size", "135M", "--port", urlsplit(url).port, cwd=tmp_path)
    assert done.returncode == 2
    assert "cannot listen on port" in done.stderr and "Traceback" not in done.stderr


def test_a_first_use_without_the_hub_says_what_to_check(tmp_path):
    empty = {"XDG_CACHE_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = run_module("optimizers.protocol.serve", cwd=tmp_path, env=empty)
    assert done.returncode == 2
    assert "HF_HUB_OFFLINE" in done.stderr and "Traceback" not in done.stderr
