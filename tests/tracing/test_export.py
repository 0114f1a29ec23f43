import json
import random
import subprocess
import sys
from collections import Counter
from importlib.metadata import entry_points
from pathlib import Path
from threading import Event

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

from optimizers.gepa import Gepa
from protocol.bfcl.sources import basic_rows
from protocol.errors import UsageError
from protocol.job import Job
from protocol.testing.commands import clean_environment, run_module
from protocol.testing.harness import small_dataset
from protocol.testing.models import PlantedModel
from protocol.tracing import TeamTuneInstrumentor, export, traced_by_environment
from protocol.tracing.settings import Options

ENDPOINT, ENTRY = "OTEL_EXPORTER_OTLP_ENDPOINT", "enter_ai_application_system"
RUNNER = "topologies.single.bfcl.langgraph_bfcl"


@pytest.fixture
def setting(monkeypatch):
    def set_all(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_all


@pytest.fixture
def one_row(evaluate, serve):
    async def run():
        with traced_by_environment():
            await evaluate("single", serve(PlantedModel()).model(), [basic_rows()["simple_0"]])

    return run


def test_scores_are_the_same_off_on_and_with_a_dead_collector(
    collector, dead_collector, serve, team_named, tmp_path, monkeypatch, caplog
):
    server, exporting, export_spans = serve(PlantedModel()), [], OTLPSpanExporter.export

    def noting(self, spans):
        exporting.append(self)
        try:
            return export_spans(self, spans)
        finally:
            exporting.remove(self)

    def outcome(name):
        parts = {"team": team_named("single"), "model": server.model(), "dataset": small_dataset(8, 4)}
        server.received.clear()
        result = Job(method=Gepa(), budget=24, out=tmp_path / name, **parts).run()
        return result["selection"], result["test"], sorted(json.dumps(request.body) for request in server.received)

    off = outcome("off")
    monkeypatch.setenv(ENDPOINT, collector.url)
    with traced_by_environment():
        assert outcome("on") == off
    assert (collector.paths, collector.services) == ({"/v1/traces"}, {"teamtune"})
    ids = {span.span_id for span in collector.spans}
    assert [span.name for span in collector.spans if span.parent_span_id not in ids] == [ENTRY]
    assert "were not exported" not in caplog.text

    monkeypatch.setenv(ENDPOINT, dead_collector)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")  # So the first export is the flush's own.
    monkeypatch.setattr(export, "_FIRST_ANSWER_SECONDS", 0.3)
    monkeypatch.setattr(OTLPSpanExporter, "export", noting)
    with traced_by_environment():
        assert outcome("down") == off
        TeamTuneInstrumentor().flush()
        assert f"{len(ids)} of {len(ids)} spans were not exported" in caplog.text
        assert "spans are being lost" not in caplog.text or exporting, "the flush waited for the exporter to give up"


@pytest.mark.parametrize(("queue", "lost"), [("", False), ("512", True)])
def test_a_burst_is_delivered_whole_or_its_loss_is_counted(queue, lost, collector, setting, monkeypatch, caplog):
    setting({ENDPOINT: collector.url} | ({"OTEL_BSP_MAX_QUEUE_SIZE": queue} if queue else {}))
    burst_over, export_spans = Event(), OTLPSpanExporter.export
    monkeypatch.setattr(OTLPSpanExporter, "export", lambda self, spans: burst_over.wait() and export_spans(self, spans))
    pipeline, size = export.Pipeline(["otlp"], Options.read(None, None, None)), 1100 if lost else 4000
    tracer, state = pipeline.provider.get_tracer("test"), random.getstate()
    for _ in range(size):
        tracer.start_span("span").end()
    assert random.getstate() == state
    burst_over.set()
    pipeline.flush()
    pipeline.close()
    assert (len(collector.spans) < size) == lost
    assert (f"{size - len(collector.spans)} of {size} spans were not exported" in caplog.text) == lost


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_SDK_DISABLED": "TRUE"},
        {"OTEL_TRACES_EXPORTER": "none"},
        {"OTEL_TRACES_SAMPLER": "always_off"},
        {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "redis, teamtune"},
    ],
)
async def test_the_standard_ways_to_switch_it_off(variables, collector, setting, one_row, caplog):
    setting({ENDPOINT: collector.url, **variables})
    await one_row()
    assert not collector.paths
    assert "were not exported" not in caplog.text


async def test_the_traces_endpoint_the_service_name_and_two_exporters(collector, setting, one_row, capsys):
    setting({ENDPOINT: f"{collector.url}/general", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/own"})
    setting({"OTEL_SERVICE_NAME": "study", "OTEL_TRACES_EXPORTER": "otlp, Console", "TEAMTUNE_CHAT_SPANS": "false"})
    await one_row()
    out, err = capsys.readouterr()
    assert (collector.paths, collector.services, out) == ({"/own"}, {"study"}, "")
    names = ["execute_tool calculate_triangle_area", "react step", "invoke_agent simple_0", ENTRY]
    assert [json.loads(line)["name"] for line in err.splitlines()] == [span.name for span in collector.spans] == names


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "opentelemetry-exporter-otlp-proto-grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json", "known: http/protobuf, grpc"),
        ("OTEL_TRACES_EXPORTER", "jeager", "unknown OTEL_TRACES_EXPORTER 'jeager'"),
        (ENDPOINT, "no scheme", f"{ENDPOINT} is not a URL"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", "max_queue_size"),
        ("TEAMTUNE_SPANS_PER_TRACE", "many", "TEAMTUNE_SPANS_PER_TRACE must be a whole number"),
        ("TEAMTUNE_CHAT_SPANS", "maybe", "known: true, false"),
    ],
)
def test_a_wrong_variable_is_named(name, value, message, collector, setting):
    if value == "grpc" and "otlp_proto_grpc" in entry_points(group="opentelemetry_traces_exporter").names:
        pytest.skip("the grpc exporter is installed")
    setting({ENDPOINT: collector.url, name: value})
    with pytest.raises(UsageError, match=message):
        TeamTuneInstrumentor().instrument()
    assert not TeamTuneInstrumentor().is_instrumented_by_opentelemetry


def test_a_command_imports_nothing_of_opentelemetry_when_off(tmp_path):
    arguments = ("--panel", "parallel", "--limit", 1, "--control", "gold", "--out", "out")
    done = run_module("optimizers.protocol.evaluate", *arguments, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr
    assert "protocol.tracing.instrumentor" in done.stderr
    assert "opentelemetry" not in done.stderr
    assert "protocol.tracing.seams" not in done.stderr


@pytest.mark.parametrize("prefix", [[], [Path(sys.executable).with_name("opentelemetry-instrument")]], ids=len)
def test_a_command_prints_each_span_once_and_on_stderr(prefix, serve, tmp_path):
    url = serve(PlantedModel(accuracy=1)).url
    command = [*prefix, sys.executable, "-m", RUNNER, "--limit", "1", "--quiet", "--task-endpoints", url]
    environment = clean_environment({"OTEL_TRACES_EXPORTER": "console"})
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout == "valid 1/1\n"
    kinds = [json.loads(line)["attributes"]["gen_ai.span.kind"] for line in done.stderr.splitlines()]
    assert kinds == ["LLM", "TOOL", "STEP", "AGENT", "ENTRY"]


@pytest.mark.parametrize("launcher", [("joblib", "hydra.launcher.n_jobs=2", "seed=0,1"), ("submitit_local", "seed=0")])
def test_a_grids_workers_send_their_spans(launcher, collector, serve, tmp_path):
    tiny = ("method=identity", "train_size=2", "validation_size=2", "test_size=3", "model=qwen")
    arguments = ("-m", *tiny, "--task-endpoints", serve(PlantedModel()).url, "--launcher", *launcher)
    done = run_module("optimizers.protocol.run", *arguments, cwd=tmp_path, env={ENDPOINT: collector.url})
    assert done.returncode == 0, done.stderr
    jobs, names = len(launcher[-1].split(",")), Counter(span.name for span in collector.spans)
    assert (names[ENTRY], names["test"], names["react step"]) == (jobs, jobs, 5 * jobs)
