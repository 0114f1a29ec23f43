"""Opens and closes spans. Content reaches a span only through `Spans.content`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import version

from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from protocol.tracing.attributes import Attributes
from protocol.tracing.content import as_attribute
from protocol.tracing.settings import Options

# Each operation's `gen_ai.span.kind`.
_KINDS = {
    "enter": "ENTRY",
    "phase": "CHAIN",
    "reflect": "CHAIN",
    "invoke_agent": "AGENT",
    "react": "STEP",
    "chat": "LLM",
    "execute_tool": "TOOL",
}

# Our innermost span. OpenTelemetry's current one may be a framework's, which would then split our tree.
_innermost: ContextVar[Span | None] = ContextVar("teamtune_span", default=None)


class Spans:
    def __init__(self, provider: trace.TracerProvider | None, options: Options) -> None:
        self.options = options
        self._tracer = trace.get_tracer("teamtune", version("teamtune"), provider)

    def start(
        self, operation: str, name: str, attributes: Attributes, parent: Span | None = None, links: Sequence[Link] = ()
    ) -> Span:
        """A child of `parent`, else of our innermost span, else of the caller's own."""
        parent = parent or _innermost.get()
        common = {"gen_ai.span.kind": _KINDS[operation], "gen_ai.operation.name": operation}
        return self._tracer.start_span(
            name,
            context=trace.set_span_in_context(parent) if parent else None,
            kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            attributes=known({**common, "gen_ai.framework": "bfclv4", **attributes}),
            links=links,
        )

    @contextmanager
    def open(self, operation: str, name: str, attributes: Attributes, parent: Span | None = None) -> Iterator[Span]:
        span = self.start(operation, name, attributes, parent)
        try:
            with self.inside(span):
                yield span
        finally:
            span.end()

    @contextmanager
    def inside(self, span: Span) -> Iterator[None]:
        """Make it the parent of new spans, other instrumentations' too, and mark it if the block fails."""
        ours, theirs = _innermost.set(span), context.attach(trace.set_span_in_context(span))
        try:
            yield
        except BaseException as error:
            self.fail(span, type(error).__name__, str(error))
            raise
        finally:
            context.detach(theirs)
            _innermost.reset(ours)

    def fail(self, span: Span, error_type: str, message: str) -> None:
        """The message counts as content: servers and tools quote what they were sent."""
        said = self.content(span, lambda: {"exception.message": message})
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR, said.get("exception.message", error_type))
        span.add_event("exception", {"exception.type": error_type, **said})

    def content(self, span: Span, read: Callable[[], Attributes]) -> dict[str, str]:
        """What `read` gives, fit for export, if the user has asked for content. Otherwise it is not even read."""
        if not (self.options.capture_content and span.is_recording()):
            return {}
        return {key: as_attribute(value) for key, value in known(read()).items()}

    def capture(self, span: Span, read: Callable[[], Attributes]) -> None:
        if content := self.content(span, read):
            span.set_attributes(content)


def known(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None}
