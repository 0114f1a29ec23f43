import logging

import pytest
from aiohttp import web

from protocol.errors import Outage, UsageError
from protocol.models.secrets import redact
from protocol.testing.commands import run_module

KEY, PASSWORD = "sk-test/0123456789abcdef", "pass/word-0123456789"


def with_password(server):
    return server.url.replace("//", f"//me:{PASSWORD.replace('/', '%2F')}@")


async def test_a_key_is_sent_without_the_line_end_that_its_file_had(serve, ask, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\n")
    server = serve(lambda request: "ok")
    await ask(server.model())
    assert server.received[0].http.headers["Authorization"] == f"Bearer {KEY}"


async def test_a_key_that_cannot_be_sent_is_refused_unshown(serve, ask, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nmore")
    with pytest.raises(UsageError, match="OPENAI_API_KEY") as refusal:
        await ask(serve(str).model())
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize("status", [200, 401, 500])
@pytest.mark.parametrize("padding", [0, 580])
async def test_an_error_that_echoes_secrets_is_scrubbed(serve, ask, monkeypatch, caplog, status, padding):
    def echo(request):
        sent = request.http.headers["Authorization"]
        return web.Response(status=status, text=f"{'x' * padding} {KEY} {sent} {PASSWORD} {request.http.url}")

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    caplog.set_level(logging.DEBUG, "protocol")
    server = serve(echo)
    with pytest.raises(Outage) as outage:
        await ask(server.model(endpoints=(f"{with_password(server)}?token=t0ken",)))
    scheme, token = server.received[0].http.headers["Authorization"].split()
    assert scheme == "Basic"
    assert not any(secret[:7] in f"{outage.value}{caplog.text}" for secret in (KEY, PASSWORD, token, "t0ken"))


@pytest.mark.parametrize(("key", "text"), [(KEY, "my key is ***"), ("EMPTY", "my key is EMPTY")])
async def test_a_reply_loses_a_real_key_but_not_a_placeholder(serve, ask, monkeypatch, key, text):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    assert (await ask(serve(lambda request: f"my key is {key}").model()))[0].text == text


def test_redact_hides_each_urls_secrets(monkeypatch):
    monkeypatch.setenv("REFLECTION_API_KEY", KEY)
    text = f"'http://a:b@c@one/v1?key=d',https://e:f/g@two/v1,http://three/v1 {KEY}"
    assert redact(text) == "'http://***@one/v1?***',https://***@two/v1,http://three/v1 ***"


def test_no_secret_reaches_a_grids_files_or_output(serve, tmp_path):
    def echo(request):
        text = f"{request.http.headers['Authorization']} {KEY} {PASSWORD}"
        return text if len(server.received) < 3 else web.Response(status=401, text=text)

    server = serve(echo)
    arguments = ["--multirun", "method=identity", "seed=0,1", "--model", "scripted", "--log-level", "debug"]
    arguments += ["--task-endpoints", with_password(server), "--concurrency", "1"]
    done = run_module("optimizers.protocol.run", *arguments, cwd=tmp_path, env={"OPENAI_API_KEY": KEY})
    assert done.returncode != 0 and "401" in done.stderr
    written = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert any("***" in text for text in written)
    assert not any("0123456789" in text for text in (*written, done.stdout, done.stderr))
