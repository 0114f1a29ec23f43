"""The exporters that the standard variables name, behind a queue that takes a burst and counts what is lost."""

import logging
import os
import random
import sys
import time
from collections.abc import Callable, Sequence
from importlib.metadata import entry_points
from threading import Thread, get_ident
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from protocol.errors import UsageError, require_one_of, unknown
from protocol.models.secrets import redact
from protocol.tracing.settings import Options, otlp_variable

# The SDK's queue of 2,048 spans overflows in a second of replayed rollouts. Spans with content are far larger.
_QUEUE, _QUEUE_WITH_CONTENT, _BATCH_WITH_CONTENT = 65_536, 16_384, 32
_FIRST_ANSWER_SECONDS, _LATER_ANSWER_SECONDS, _POLL_SECONDS = 3.0, 10.0, 0.02
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_OTLP_LOGGERS = (
    "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "opentelemetry.exporter.otlp.proto.grpc.exporter",
)

log = logging.getLogger(__name__)


class Pipeline:
    """A provider of our own. It never becomes the global one, so no library's spans reach its exporters."""

    def __init__(self, names: Sequence[str], options: Options) -> None:
        try:
            self.provider = TracerProvider(resource=_resource(), id_generator=_OwnIds(), shutdown_on_exit=False)
            self._outlets = [_Outlet(name, _exporter(name), options.capture_content) for name in names]
        except ValueError as error:
            raise UsageError(f"an OTEL_ variable is wrong: {redact(str(error))}") from None
        for outlet in self._outlets:
            self.provider.add_span_processor(outlet)

    def flush(self) -> None:
        for outlet in self._outlets:
            outlet.force_flush()

    def close(self) -> None:
        self.provider.shutdown()


def flush_provider(provider: trace.TracerProvider | None) -> None:
    """Flush somebody else's provider. The SDK ignores the timeout of a flush, hence the thread."""
    if flush := getattr(provider or trace.get_tracer_provider(), "force_flush", None):
        _in_background(flush).join(_LATER_ANSWER_SECONDS)


class _Outlet(SpanProcessor):
    """Batches spans for one exporter. No method waits for a collector that is down."""

    def __init__(self, name: str, exporter: SpanExporter, content: bool) -> None:
        self._name, self._delivery = name, _Delivery(exporter, _OTLP_LOGGERS if name.startswith("otlp") else ())
        self._ended = self._reported = 0
        queue, batch = (_QUEUE_WITH_CONTENT, _BATCH_WITH_CONTENT) if content else (_QUEUE, None)
        self._batches = BatchSpanProcessor(
            self._delivery,
            max_queue_size=None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else queue,
            max_export_batch_size=None if os.environ.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") else batch,
        )

    def on_end(self, span: ReadableSpan) -> None:
        self._ended += 1
        self._batches.on_end(span)

    def force_flush(self, timeout_millis: int = 0) -> bool:
        """Wait for as long as spans are being taken, and say how many were not."""
        delivery, ended = self._delivery, self._ended
        if ended == self._reported:
            return delivery.taken >= ended
        flushing, began = _in_background(self._batches.force_flush), time.monotonic()
        while flushing.is_alive() and delivery.is_worth_waiting_for(began):
            flushing.join(_POLL_SECONDS)
        self._reported = ended
        if (missing := ended - delivery.taken) > 0:
            full = "the queue was full; raise OTEL_BSP_MAX_QUEUE_SIZE"
            cause = delivery.complaint or ("the collector does not answer" if flushing.is_alive() else full)
            log.warning("%d of %d spans were not exported to %s: %s", missing, ended, self._name, cause)
        return missing <= 0

    def shutdown(self) -> None:
        self._delivery.shutdown()
        _in_background(self._batches.shutdown)


class _Delivery(SpanExporter):
    """Counts what an exporter delivers, and turns its message for each retry into one warning."""

    def __init__(self, exporter: SpanExporter, loggers: Sequence[str]) -> None:
        self.taken, self.complaint = 0, ""
        self._exporter, self._loggers = exporter, [logging.getLogger(name) for name in loggers]
        self._last_taken = 0.0
        self._exporting_thread: int | None = None
        self._down = self._closed = self._warned = False
        for logger in self._loggers:
            logger.addFilter(self._note_complaint)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if self._closed:
            return SpanExportResult.FAILURE
        self._exporting_thread = get_ident()
        result = self._exporter.export(spans)
        self._exporting_thread = None
        self._down = result is not SpanExportResult.SUCCESS
        if not self._down:
            self.taken += len(spans)
            self._last_taken = time.monotonic()
        elif not (self._warned or self._closed):
            self._warned, self.complaint = True, self.complaint or "the exporter failed"
            log.warning("spans are being lost, and the run goes on: %s", self.complaint)
        return result

    def is_worth_waiting_for(self, since: float) -> bool:
        if self._down or (self.complaint and not self.taken):
            return False
        patience = _LATER_ANSWER_SECONDS if self.taken else _FIRST_ANSWER_SECONDS
        # A user who has set the exporter's timeout has said how long to wait.
        return bool(otlp_variable("TIMEOUT")) or time.monotonic() - max(since, self._last_taken) < patience

    def shutdown(self) -> None:
        if not self._closed:
            self._closed = True
            self._exporter.shutdown()
            return
        # The second call is the batch processor's, once its thread has ended and can complain no more.
        for logger in self._loggers:
            logger.removeFilter(self._note_complaint)

    def _note_complaint(self, record: logging.LogRecord) -> bool:
        """Every exporter of a kind shares one logger, so a complaint is ours if it comes from our export."""
        if record.levelno < logging.WARNING or record.thread != self._exporting_thread:
            return True
        self.complaint = self.complaint or redact(record.getMessage())
        return False


class _OwnIds(RandomIdGenerator):
    """The SDK draws from the `random` module: a search that seeds it would be disturbed, and would repeat ids."""

    def __init__(self) -> None:
        self._random = random.Random()

    def generate_span_id(self) -> int:
        return self._random.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return self._random.getrandbits(128) or 1


def _exporter(name: str) -> SpanExporter:
    if name == "console":
        return ConsoleSpanExporter(out=sys.stderr, formatter=lambda span: f"{span.to_json(indent=None)}\n")
    if name == "otlp":
        name = _otlp_exporter_name()
    installed = entry_points(group="opentelemetry_traces_exporter")
    if name == _OTLP_EXPORTERS["grpc"] and name not in installed.names:
        raise UsageError(
            "traces over grpc need the package opentelemetry-exporter-otlp-proto-grpc. Install it, or set "
            "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf and use the collector's HTTP port, usually 4318"
        )
    if name not in installed.names:
        raise unknown("OTEL_TRACES_EXPORTER", name, sorted({"none", "otlp", *installed.names}))
    if name == _OTLP_EXPORTERS["http/protobuf"] and (variable := otlp_variable("ENDPOINT")):
        parts = urlsplit(os.environ[variable])
        if parts.scheme not in ("http", "https") or not parts.hostname:  # It is not shown: it may hold a password.
            raise UsageError(f"{variable} is not a URL like http://localhost:4318")
    exporter: SpanExporter = installed[name].load()()
    return exporter


def _otlp_exporter_name() -> str:
    if not (variable := otlp_variable("PROTOCOL")):
        return _OTLP_EXPORTERS["http/protobuf"]
    protocol = os.environ[variable].strip().lower()
    require_one_of(_OTLP_EXPORTERS, **{variable: protocol})
    return _OTLP_EXPORTERS[protocol]


def _resource() -> Resource:
    resource = Resource.create()
    named = not str(resource.attributes["service.name"]).startswith("unknown_service")
    return resource if named else resource.merge(Resource({"service.name": "teamtune"}))


def _in_background(work: Callable[[], object]) -> Thread:
    thread = Thread(target=work, name="teamtune-tracing", daemon=True)
    thread.start()
    return thread
