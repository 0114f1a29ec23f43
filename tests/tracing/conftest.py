import socket
from collections import defaultdict
from functools import cache

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from protocol.commands.build import load_team
from protocol.evaluation import Evaluation
from protocol.tracing import TeamTuneInstrumentor
from protocol.tracing.testing import Collector


class Recorded:
    """Finished spans, as a tree."""

    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))

    @property
    def spans(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def of_kind(self, kind):
        return [span for span in self.spans if span.attributes.get("gen_ai.span.kind") == kind]

    def with_paths(self):
        """Each span, with the names from its root down to it. A parent that was not exported is a KeyError."""
        by_id = {span.context.span_id: span for span in self.spans}

        def path(span):
            return (*(path(by_id[span.parent.span_id]) if span.parent else ()), span.name)

        return [(span, path(span)) for span in by_id.values()]

    def parent(self, child):
        return next(span for span in self.spans if span.context.span_id == child.parent.span_id)

    def traces(self):
        traces = defaultdict(list)
        for span in self.spans:
            traces[span.context.trace_id].append(span)
        return list(traces.values())

    def everything(self):
        return "\n".join(span.to_json(indent=None) for span in self.spans)


@pytest.fixture(autouse=True)
def _uninstrumented_afterwards():
    yield
    TeamTuneInstrumentor().uninstrument()


@pytest.fixture
def record():
    def start(**options):
        recorded = Recorded()
        TeamTuneInstrumentor().instrument(tracer_provider=recorded.provider, **options)
        return recorded

    return start


@pytest.fixture(scope="session")
def team_named():
    return cache(lambda key: load_team(f"topology={key}"))


@pytest.fixture
def evaluate(team_named, tmp_path):
    async def run(team, model, rows, out="out"):
        team = team_named(team)
        settings = {"team": team, "bundle": team.seed_bundle(), "model": model, "out": tmp_path / out}
        return await Evaluation(name="rows", rows=rows, **settings).run()

    return run


@pytest.fixture
def collector():
    with Collector() as server:
        yield server


@pytest.fixture(params=["refuses", "never answers"])
def dead_collector(request):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if request.param == "never answers":
            held.listen()
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
