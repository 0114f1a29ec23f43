import asyncio
import json
import random
from collections import Counter
from pkgutil import resolve_name

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.trace import SpanKind, StatusCode

from optimizers.gepa import Gepa
from optimizers.identity import Identity
from optimizers.mipro import Mipro
from optimizers.protocol.evaluate import main as evaluate_command
from protocol.bfcl.catalog import PANELS
from protocol.bfcl.panels import panel_rows
from protocol.bfcl.rows import Row
from protocol.bfcl.sources import basic_rows
from protocol.commands.runner import main as runner_command
from protocol.errors import Outage
from protocol.job import Job
from protocol.testing.harness import small_dataset
from protocol.testing.models import PlantedModel, answering, wrong_calls
from protocol.testing.server import Say
from protocol.testing.team_contract import directing
from protocol.tracing import TeamTuneInstrumentor
from protocol.tracing.content import MAX_CHARACTERS, as_attribute
from protocol.tracing.seams import SEAMS
from protocol.tracing.settings import CAPTURE

ENTRY, STEP, CHAT = "enter_ai_application_system", "react step", "chat scripted"
KEY = "sk-0123456789abcdef"


def rows(*ids):
    return [basic_rows()[row_id] for row_id in ids]


def common(kind, operation):
    return {"gen_ai.span.kind": kind, "gen_ai.operation.name": operation, "gen_ai.framework": "bfclv4"}


def test_every_seam_is_wrapped_and_put_back(record):
    def seams():
        return [vars(resolve_name(owner))[name] for owner, name, _ in SEAMS] + [trace.get_tracer]

    before = seams()
    record()
    record()
    assert [seam.__wrapped__ for seam in seams()] == before
    TeamTuneInstrumentor().uninstrument()
    assert seams() == before


async def test_a_single_turn_row(record, evaluate, serve, team_named, monkeypatch):
    monkeypatch.setenv("BFCL_SESSION_ID", "mine")
    seen, server = record(), serve(answering(Row.gold_calls))
    model = server.model(provider="vllm", concurrency=8)
    (result,) = await evaluate("single", model, rows("simple_1"))
    agent = "invoke_agent simple_1"
    assert [path for _, path in seen.with_paths()] == [
        (ENTRY,),
        (ENTRY, agent),
        (ENTRY, agent, STEP),
        (ENTRY, agent, STEP, CHAT),
        (ENTRY, agent, STEP, "execute_tool math.factorial"),
    ]
    entry, row, step, chat, tool = seen.spans
    served = {"gen_ai.provider.name": "vllm", "gen_ai.request.model": "scripted", "bfcl.oss.backend": "vllm"}
    shared = served | {"gen_ai.session.id": "mine", "bfcl.test_category": "simple"}
    assert dict(entry.attributes) == common("ENTRY", "enter") | shared | {
        "bfcl.num_threads": 8,
        "bfcl.test_case_count": 1,
        "bfcl.run_ids": False,
        "teamtune.team": "single",
        "teamtune.team.framework": "langgraph",
        "teamtune.seed": "0",
        "teamtune.trace.number": 0,
    }
    shared |= {"bfcl.test_entry_id": "simple_1", "gen_ai.conversation.id": "simple_1"}
    shared |= {"gen_ai.agent.name": "simple", "bfcl.query_mode": "FC"}
    tokens = {
        "gen_ai.usage.input_tokens": result["prompt_tokens"],
        "gen_ai.usage.output_tokens": result["completion_tokens"],
    }
    assert dict(row.attributes) == common("AGENT", "invoke_agent") | shared | tokens | {
        "gen_ai.agent.id": "simple_1",
        "gen_ai.usage.total_tokens": result["total_tokens"],
        "teamtune.bundle.hash": team_named("single").seed_bundle().digest,
        "teamtune.score": 1,
    }
    place = {"bfcl.turn_idx": 0, "gen_ai.react.round": 1}
    assert dict(step.attributes) == common("STEP", "react") | shared | place | {
        "gen_ai.react.finish_reason": "tool_calls"
    }
    assert dict(chat.attributes) == common("LLM", "chat") | shared | tokens | {
        "gen_ai.request.seed": server.received[0].body["seed"],
        "gen_ai.request.max_tokens": 4096,
        "gen_ai.request.temperature": 0.0,
        "gen_ai.request.top_p": 0.9,
        "gen_ai.response.finish_reasons": ("tool_calls",),
        "server.address": "127.0.0.1",
        "server.port": int(server.url.split(":")[2].removesuffix("/v1")),
        "teamtune.replayed": False,
        "teamtune.request.key": chat.attributes["teamtune.request.key"],
    }
    assert dict(tool.attributes) == common("TOOL", "execute_tool") | shared | place | {
        "gen_ai.tool.name": "math.factorial",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "simple_1-0-1-0",
        "bfcl.tool.index": 0,
        "bfcl.tool.synthetic_from_model_response": True,
    }
    verdict = {"name": "bfcl", "score.value": 1.0, "score.label": "pass"}
    assert [(event.name, dict(event.attributes)) for event in row.events] == [
        ("gen_ai.evaluation.result", {f"gen_ai.evaluation.{key}": value for key, value in verdict.items()})
    ]
    assert [span for span in seen.spans if span.kind is not SpanKind.INTERNAL] == [chat]
    assert {span.status.status_code for span in seen.spans} == {StatusCode.UNSET}

    seen.exporter.clear()
    await evaluate("single", model, rows("simple_1"))
    (again,) = seen.of_kind("LLM")
    assert again.attributes["teamtune.replayed"] is True
    assert not [key for key in again.attributes if key.startswith("gen_ai.usage")]


async def test_a_multi_turn_row(record, evaluate, serve):
    row = panel_rows(PANELS["multi_turn_base"])[0]
    replies = iter(
        [Say(calls=[{"pwd": {}}, {"ls": {}}]), Say(calls=[{"cd": {"whither": 1}}]), "Done.", Say(calls=[{"pwd": {}}])]
    )
    seen = record()
    (result,) = await evaluate("single", serve(lambda _: next(replies, "Done.")).model(), [row])
    steps, tools, (agent,) = seen.of_kind("STEP"), seen.of_kind("TOOL"), seen.of_kind("AGENT")

    def place(span):
        return span.attributes["bfcl.turn_idx"], span.attributes["gen_ai.react.round"]

    assert list(map(place, steps)) == [(0, 1), (0, 2), (0, 3), (1, 1), (1, 2), (2, 1), (3, 1)]
    assert {seen.parent(step).name for step in steps} == {"invoke_agent multi_turn_base_0"}
    assert [seen.parent(chat) for chat in seen.of_kind("LLM")] == steps
    assert [(tool.name, steps.index(seen.parent(tool)), tool.attributes["gen_ai.tool.call.id"]) for tool in tools] == [
        ("execute_tool pwd", 0, "multi_turn_base_0-0-1-0"),
        ("execute_tool ls", 0, "multi_turn_base_0-0-1-1"),
        ("execute_tool cd", 1, "multi_turn_base_0-0-2-0"),
        ("execute_tool pwd", 3, "multi_turn_base_0-1-1-0"),
    ], "scoring replays calls, and must make no span"
    for tool in tools:
        assert tool.attributes["bfcl.tool.duration_is_estimated"] is False
        assert "bfcl.tool.synthetic_from_model_response" not in tool.attributes
        assert seen.parent(tool).start_time <= tool.start_time <= tool.end_time <= seen.parent(tool).end_time
    assert [span for span in seen.spans if span.status.status_code is StatusCode.ERROR] == [tools[2]]
    assert tools[2].attributes["error.type"] == "TypeError"
    assert "whither" not in seen.everything()
    assert agent.attributes["gen_ai.agent.description"] == "TwitterAPI, GorillaFileSystem"
    assert agent.events[0].attributes["teamtune.cause"] == result["error_type"]


@pytest.mark.parametrize(
    "key", ["decentralized", "centralized", "sequential_crewai", "centralized_autogen", "decentralized_openai_agents"]
)
async def test_a_team_under_concurrency(key, record, evaluate, serve, team_named, monkeypatch):
    script = PlantedModel(other=directing)

    async def late(request):
        await asyncio.sleep(random.random() * 0.003)
        return script(request)

    seen, server, chosen = record(), serve(late), rows("simple_0", "multiple_1", "parallel_2")
    # With a global provider, a framework's own spans would be recorded too.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", seen.provider)
    results = await evaluate(key, server.model(), chosen)
    assert {span.instrumentation_scope.name for span in seen.spans} == {"teamtune"}
    assert len(seen.traces()) == 1
    chats = [(span, path) for span, path in seen.with_paths() if span.name == CHAT]
    for chat, path in chats:
        row_id, role = chat.attributes["gen_ai.conversation.id"], chat.attributes["gen_ai.agent.name"]
        assert path == (ENTRY, f"invoke_agent {row_id}", STEP, f"invoke_agent {role}", CHAT)
    asked = Counter(chat.attributes["bfcl.test_entry_id"] for chat, _ in chats)
    assert asked == {result["id"]: result["n_llm_calls"] for result in results}
    row_of_seed = {request.body["seed"]: script.finder.find(request) for request in server.received}
    for chat, _ in chats:
        if row := row_of_seed[chat.attributes["gen_ai.request.seed"]]:
            assert chat.attributes["bfcl.test_entry_id"] == row.id
    graph = team_named(key).graph
    members = [seen.parent(chat).attributes for chat, _ in chats]
    assert {(m["gen_ai.agent.id"], m["gen_ai.agent.name"]) for m in members} == {(a.name, a.role) for a in graph.agents}
    assert not [row.id for row in chosen if row.task.messages[0]["content"][:30] in seen.everything()]


@pytest.mark.parametrize("method", [Gepa(), Mipro()], ids=lambda method: method.name)
def test_a_job_whose_method_runs_in_a_thread(method, record, serve, team_named, tmp_path):
    seen, server = record(), serve(PlantedModel())
    models = {"model": server.model(), "reflection": server.model(id="reflector")}
    job = Job(method=method, team=team_named("single"), dataset=small_dataset(8, 4), budget=40, out=tmp_path, **models)
    result = job.run()
    (entry,), paths = seen.of_kind("ENTRY"), seen.with_paths()
    assert [path[1] for _, path in paths if len(path) == 2] == ["optimize", "validate", "test"]
    assert {path for span, path in paths if span.name == "chat reflector"} == {
        (ENTRY, "optimize", "reflect", "chat reflector")
    }
    agents = [(span.attributes, path) for span, path in paths if span.name.startswith("invoke_agent")]
    assert all(
        path[:-1] == (ENTRY, own["teamtune.phase"]) and own["teamtune.method"] == method.name for own, path in agents
    )
    assert sum(path[1] == "optimize" for _, path in agents) == result["optimization"]["budget"]["charged"]
    tested = [own for own, path in agents if path[1] == "test"]
    baseline = [own["teamtune.score"] for own in tested if own["teamtune.bundle.hash"] == job.seed_bundle.digest]
    assert baseline == result["test"]["baseline_scores"]
    assert sum(not chat.attributes["teamtune.replayed"] for chat in seen.of_kind("LLM")) == len(server.received)
    assert entry.attributes["teamtune.test.delta_pp"] == result["test"]["delta_pp"]
    assert entry.attributes["bfcl.test_category"].split(",") == sorted({own["bfcl.test_category"] for own, _ in agents})


def test_a_long_job_is_linked_traces_of_bounded_size(record, serve, team_named, tmp_path):
    seen, model = record(spans_per_trace=60), serve(PlantedModel()).model()
    Job(
        method=Identity(), team=team_named("sequential"), model=model, dataset=small_dataset(4, 10, 10), out=tmp_path
    ).run()
    first, *sequels = seen.traces()
    assert len(sequels) >= 3
    assert max(map(len, seen.traces())) <= 60
    phases = {span.context.span_id: span for span in first if span.name in ("validate", "test")}
    for number, (entry, phase, *_) in enumerate(sequels, 1):
        origin = phases[entry.links[0].context.span_id]
        assert (entry.name, entry.parent, entry.attributes["teamtune.trace.number"]) == (ENTRY, None, number)
        assert phase.name == origin.name
        assert entry.context in [link.context for link in origin.links]
    assert sum(path[-1] == STEP and len(path) == 4 for _, path in seen.with_paths()) == 20
    assert len({span.attributes["gen_ai.session.id"] for span in seen.spans}) == 1


def test_the_runners_and_the_panels(record, serve, tmp_path):
    seen, served = record(chat_spans=False), ["--task-endpoints", serve(PlantedModel()).url, "--quiet"]
    runner_command("single", "x", ["--only", "simple_3", "--out-dir", str(tmp_path / "a"), *served])
    evaluate_command(["--panel", "parallel", "irrelevance", "--limit", "2", "--out", str(tmp_path / "b"), *served])
    evaluate_command(["--panel", "multi_turn_base", "--limit", "1", "--control", "gold", "--out", str(tmp_path / "c")])
    keys = ("bfcl.test_category", "bfcl.test_case_count", "bfcl.run_ids")
    assert [tuple(entry.attributes[key] for key in keys) for entry in seen.of_kind("ENTRY")] == [
        ("simple", 1, True),
        ("parallel,irrelevance", 4, False),
        ("multi_turn_base", 1, False),
    ]
    assert [seen.parent(row).name for row in seen.of_kind("AGENT")] == [ENTRY] * 6
    assert (ENTRY, "invoke_agent multi_turn_base_0", STEP, "execute_tool mkdir") in [p for _, p in seen.with_paths()]
    assert not seen.of_kind("LLM")


@pytest.mark.parametrize("mode", ["", "NO_CONTENT", "true", "EVENT_ONLY", "span_only", "SPAN_AND_EVENT"])
async def test_content_is_exported_only_when_asked_for_and_a_secret_never(mode, record, evaluate, serve, monkeypatch):
    monkeypatch.setenv(CAPTURE, mode)
    monkeypatch.setenv("OTHER_API_KEY", KEY)
    wrong, invented, refused = rows("simple_0", "simple_1", "simple_2")
    replies = iter(
        [Say(f"my-reply {KEY}", wrong_calls(wrong), reasoning="my-thought"), Say(calls=[{"my_invention": {}}])]
    )
    server = serve(lambda _: next(replies, None) or web.Response(status=401, text=f"my-refusal {KEY}"))
    seen, model = record(), server.model(endpoints=(server.url.replace("//", "//me:hunter2@"),), concurrency=1)
    with pytest.raises(Outage):
        await evaluate("single", model, [wrong, invented, refused])
    failed = [span for span in seen.spans if span.status.status_code is StatusCode.ERROR]
    assert [(span.name, span.attributes["error.type"]) for span in failed] == [
        (name, "Outage") for name in (ENTRY, "invoke_agent simple_2", STEP, CHAT)
    ]
    assert not [event for event in failed[1].events if event.name == "gen_ai.evaluation.result"]
    said = [
        "my-reply",
        "my-thought",
        "my_invention",
        "my-refusal",
        "surplus",
        "Unexpected parameter",
        "OUTPUT CONTRACT",
    ]
    said += [wrong.task.messages[0]["content"], wrong.task.functions[0]["description"]]
    exported = seen.everything()
    assert [text for text in said if text in exported] == (said if mode.lower().startswith("span") else [])
    assert KEY not in exported
    assert "hunter2" not in exported


@settings(max_examples=40)
@given(
    st.recursive(
        st.text() | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4
    )
)
def test_captured_content_stays_json_when_redacted_and_cut(value):
    _, url, address, long = json.loads(as_attribute([value, "http://me:pw@host", "a@b", "x" * (MAX_CHARACTERS + 7)]))
    assert (url, address, long) == ("http://***@host", "a@b", "x" * MAX_CHARACTERS + "...<truncated 7 chars>")
