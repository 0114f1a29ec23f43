"""Shares a run's rows out among linked traces, each small enough for a viewer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from opentelemetry.trace import INVALID_SPAN, Link, Span

from protocol.tracing.attributes import Attributes
from protocol.tracing.spans import Spans

ENTRY = "enter_ai_application_system"

_FRAME_SPANS = 4  # An ENTRY and at most three phases.
_INHERITED = ("gen_ai.session.id", "teamtune.method")


@dataclass
class _Sequel:
    """A further trace, with an ENTRY and a phase of its own, so that all traces have one shape."""

    spans: list[Span]  # From the root down.
    users: int = 1  # Its rows in flight, and the run for as long as it may send more.

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            for span in reversed(self.spans):
                span.end()


class Run:
    """A job or an evaluation. Its first trace lasts as long as it does; a sequel ends with its last row."""

    def __init__(self, spans: Spans, attributes: Attributes) -> None:
        self._spans, self._attributes = spans, attributes
        self.inherited = {key: attributes.get(key) for key in _INHERITED}  # What its rows and requests repeat.
        self._first: list[Span] = []
        self._sequel: _Sequel | None = None
        self._number = self._size = 0
        self._categories: set[str] = set()

    @contextmanager
    def entry(self) -> Iterator[Span]:
        with self._level("enter", ENTRY, self._entry_attributes()) as span:
            yield span

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self.inherited["teamtune.phase"] = name
        with self._level("phase", name, self.inherited):
            yield

    @contextmanager
    def place(self, size: int) -> Iterator[Span]:
        """The parent for work of about `size` spans. Hundreds of rows start at once, so it cannot be counted."""
        full = self._size and _FRAME_SPANS + self._size + size > self._spans.options.spans_per_trace
        if full or (self._number and not self._sequel):
            self._begin_sequel()
        self._size += size
        if (sequel := self._sequel) is None:
            yield self._first[-1] if self._first else INVALID_SPAN
            return
        sequel.users += 1
        try:
            yield sequel.spans[-1]
        finally:
            sequel.release()

    def note_category(self, category: str) -> None:
        """A job's categories are learnt from its rows, as its test rows must not be loaded ahead of time."""
        if "teamtune.method" in self._attributes and category not in self._categories:
            self._categories.add(category)
            self._attributes["bfcl.test_category"] = joined = ",".join(sorted(self._categories))
            for root in (*self._first[:1], *(self._sequel.spans[:1] if self._sequel else ())):
                root.set_attribute("bfcl.test_category", joined)

    @contextmanager
    def _level(self, operation: str, name: str, attributes: Attributes) -> Iterator[Span]:
        with self._spans.open(operation, name, attributes) as span:
            self._first.append(span)
            try:
                yield span
            finally:
                self._first.pop()
                self._end_sequel()

    def _begin_sequel(self) -> None:
        self._end_sequel()
        self._number, self._size = self._number + 1, 0
        back = [Link(span.get_span_context()) for span in self._first[-1:]]
        spans = [self._spans.start("enter", ENTRY, self._entry_attributes(), INVALID_SPAN, back)]
        for span in self._first[-1:]:
            span.add_link(spans[0].get_span_context())
        if phase := self.inherited.get("teamtune.phase"):
            spans.append(self._spans.start("phase", phase, self.inherited, spans[0]))
        self._sequel = _Sequel(spans)

    def _end_sequel(self) -> None:
        if self._sequel:
            self._sequel.release()
            self._sequel = None

    def _entry_attributes(self) -> Attributes:
        return {**self._attributes, "teamtune.trace.number": self._number}
