"""Switches tracing on and off: from Python, by the standard variables, or under `opentelemetry-instrument`."""

import atexit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, ClassVar

from protocol.tracing.settings import Options, exporter_names, switched_off

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider


class TeamTuneInstrumentor:
    """The engine is instrumented once in a process, so all instances share one state."""

    _undo: ClassVar[ExitStack] = ExitStack()
    _flushes: ClassVar[list[Callable[[], None]]] = []

    @property
    def is_instrumented_by_opentelemetry(self) -> bool:
        return bool(self._flushes)

    def instrument(
        self,
        *,
        tracer_provider: "TracerProvider | None" = None,
        capture_content: bool | None = None,
        chat_spans: bool | None = None,
        spans_per_trace: int | None = None,
        skip_dep_check: bool = False,  # `opentelemetry-instrument` passes it.
    ) -> None:
        """Trace every run from now on. An option left out comes from its variable; a second call changes nothing.

        Spans go to `tracer_provider`, else to the global provider, else to the exporters that the variables name.
        """
        if self.is_instrumented_by_opentelemetry or (tracer_provider is None and switched_off()):
            return
        from opentelemetry import trace

        from protocol.tracing.export import Pipeline, flush_provider
        from protocol.tracing.seams import wrapped_engine
        from protocol.tracing.spans import Spans

        options = Options.read(capture_content, chat_spans, spans_per_trace)
        has_global = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
        with ExitStack() as undo:
            flush: Callable[[], None] = lambda: flush_provider(tracer_provider)  # noqa: E731
            if tracer_provider is None and (names := self._own_exporters(has_global)):
                pipeline = Pipeline(names, options)
                tracer_provider, flush = pipeline.provider, pipeline.flush
                undo.callback(pipeline.close)
                undo.callback(atexit.unregister, atexit.register(self.uninstrument))
            undo.enter_context(wrapped_engine(Spans(tracer_provider, options)))
            self._undo.push(undo.pop_all())
        self._flushes.append(flush)

    def uninstrument(self) -> None:
        """Send what is waiting, and put the engine back as it was."""
        try:
            self.flush()
        finally:
            self._flushes.clear()
            self._undo.close()

    def flush(self) -> None:
        """Wait until the finished spans are exported, unless the collector is down."""
        for flush in self._flushes:
            flush()

    def _own_exporters(self, has_global: bool) -> list[str]:
        return [] if has_global else exporter_names()


class AutoInstrumentor(TeamTuneInstrumentor):
    """What `opentelemetry-instrument` loads. That command is itself the request for traces, by default over OTLP."""

    def _own_exporters(self, has_global: bool) -> list[str]:
        names = exporter_names() or ["otlp"]
        # A distribution's console exporter writes to stdout, which carries a command's result.
        return [] if has_global and "console" not in names else names


@contextmanager
def traced_by_environment() -> Iterator[None]:
    """Trace the block if the standard variables ask for it, and send its spans before going on."""
    instrumentor = TeamTuneInstrumentor()
    ours = not instrumentor.is_instrumented_by_opentelemetry and bool(exporter_names())
    if ours:
        instrumentor.instrument()
    try:
        yield
    finally:
        if ours:
            instrumentor.uninstrument()
        else:
            instrumentor.flush()
