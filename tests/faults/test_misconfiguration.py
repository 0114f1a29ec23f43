"""A server that answers, but not as it should."""

import pytest
from aiohttp import web

from protocol.bfcl.rows import Row
from protocol.identity import WARNINGS_FILE
from protocol.models.chat import Reply, Symptom
from protocol.models.settings import Model
from protocol.models.watch import Watch
from protocol.team import Bundle
from protocol.testing.models import answering, wrong_calls
from protocol.testing.server import Say, completion

RIGHT = answering(Row.gold_calls)


def markup(request):
    return '<tool_call>{"name": "f", "arguments": {}}</tool_call>'


def overflow(request):
    return web.json_response({"error": {"type": "exceed_context_size_error", "message": "no"}}, status=400)


@pytest.mark.parametrize(
    ("script", "setting"),
    [
        (markup, "--tool-call-parser"),
        (lambda request: f'{{"name": "{request.tool_names[0]}", "parameters": {{}}}}', "--tool-call-parser"),
        (overflow, "--max-model-len"),
        (lambda request: completion(Say("What?"), prompt_tokens=4096), "OLLAMA_CONTEXT_LENGTH"),
        (lambda request: Say("so " * 6000), "Raise model.max_tokens"),
        (lambda request: Say(None, reasoning="hm"), "enable_thinking"),
    ],
)
def test_the_setting_is_named_once_and_early(serve, job, caplog, script, setting):
    job(serve(script).model(concurrency=1)).run()
    (warning,) = caplog.messages
    assert setting in warning and "4 of the first 4 rows" in warning


def test_a_model_that_is_merely_wrong_raises_no_alarm(serve, job, caplog):
    job(serve(answering(wrong_calls)).model()).run()
    assert not caplog.messages


def test_a_few_quick_refusals_among_slow_answers_raise_no_alarm(caplog):
    watch = Watch(Model("m", ("http://127.0.0.1:1",)), None)
    for number in [watch.begin_row() for _ in range(100)][::5]:
        watch.end_row(number, [Reply(symptom=Symptom.WINDOW)])
    assert not caplog.messages


def test_a_cut_prompt_is_reported_even_when_the_answers_are_right(serve, job, caplog):
    server = serve(lambda request: completion(RIGHT(request), prompt_tokens=500))
    job(server.model(), prompts=Bundle({"solver": "Be careful. " * 1000})).run()
    (warning,) = caplog.messages
    assert "cut the prompt" in warning


def test_a_rerun_says_that_it_replays_the_bad_replies_and_what_to_do(serve, job, caplog):
    server = serve(markup)
    job(server.model()).run()
    server.script = RIGHT
    caplog.clear()
    rerun = job(server.model())
    assert rerun.run()["test"]["baseline_mean"] == 0
    assert "delete the folder" in caplog.text and "--tool-call-parser" in caplog.text
    assert len((rerun.out / WARNINGS_FILE).read_text().splitlines()) == 1


@pytest.mark.parametrize("script", [markup, overflow])
def test_a_broken_servers_baseline_is_not_shared_with_a_mended_one(serve, job, tmp_path, script):
    server, shared = serve(script), tmp_path / "baselines"
    assert job(server.model(), "before", evaluation_cache=shared).run()["test"]["baseline_mean"] == 0
    server.script = RIGHT
    assert job(server.model(), "after", evaluation_cache=shared).run()["test"]["baseline_mean"] == 1
