"""The spans inside one row: its steps, their calls, and the verdict."""

from collections.abc import Awaitable, Callable
from time import time_ns

from opentelemetry.trace import Span

from protocol.bfcl.checker import Verdict
from protocol.bfcl.multi_turn.backends import ToolResult
from protocol.bfcl.multi_turn.conversation import MAX_CALLS
from protocol.bfcl.multi_turn.row import MultiTurnRow
from protocol.bfcl.rows import Row
from protocol.bfcl.task import Answer, Call, Task
from protocol.tracing import attributes, content
from protocol.tracing.attributes import Attributes
from protocol.tracing.spans import Spans, known

_STEPS_PER_USER_TURN = 3
_CALLS_PER_STEP = 2


def expected_spans(row: Row, requests_per_step: int) -> int:
    step = 1 + 2 * requests_per_step  # A request has a member's span and a chat span.
    if isinstance(row, MultiTurnRow):
        return 1 + _STEPS_PER_USER_TURN * len(row.turns) * (step + _CALLS_PER_STEP)
    return 1 + step + max(len(row.gold), 1)


class RowTrace:
    """A step's calls run after the team has answered, so its span stays open until the next step or the row's end."""

    def __init__(self, spans: Spans, row: Row, span: Span, shared: Attributes) -> None:
        self.span, self.shared = span, shared
        self._spans, self._row, self._task = spans, row, row.task
        self._step: Span | None = None
        self._last_busy = self._calls = 0

    async def step(self, task: Task, solve: Callable[[], Awaitable[Answer]]) -> Answer:
        self.end_step()
        self._task, self._calls = task, 0
        self._step = self._spans.start("react", "react step", self.shared | attributes.of_step(task), self.span)
        try:
            with self._spans.inside(self._step):
                answer = await solve()
            reason = answer.fault or ("tool_calls" if answer.calls else "stop")
            self._step.set_attribute("gen_ai.react.finish_reason", str(reason))
            if not isinstance(self._row, MultiTurnRow):
                for call in answer.calls[:MAX_CALLS]:
                    self._start_call(call, executed=False).end()
            return answer
        finally:
            self._last_busy = time_ns()

    def execute(self, call: Call, run: Callable[[], ToolResult]) -> ToolResult:
        span = self._start_call(call, executed=True)
        try:
            with self._spans.inside(span):
                result = run()
            self._spans.capture(span, lambda: {"gen_ai.tool.call.result": result.text})
            if result.error:
                self._spans.fail(span, result.error, result.text)
            return result
        finally:
            span.end()
            self._last_busy = time_ns()

    def end_step(self) -> None:
        if self._step:
            self._step.end(self._last_busy)  # Scoring has run since, and is no part of the step.
            self._step = None

    def conclude(self, answer: Answer, verdict: Verdict) -> None:
        task = self._row.task
        self._spans.capture(
            self.span, lambda: content.inputs(task.messages, task.tools) | content.answer_output(answer)
        )
        # A diagnosis can quote both the reply and the gold answer.
        why = self._spans.content(self.span, lambda: {"gen_ai.evaluation.explanation": verdict.diagnosis or None})
        self.span.add_event("gen_ai.evaluation.result", known(attributes.of_verdict(verdict) | why))
        self.span.set_attribute("teamtune.score", verdict.score)

    def _start_call(self, call: Call, *, executed: bool) -> Span:
        ((given_name, arguments),) = call.items()
        function = self._row.task.functions_by_name.get(given_name)
        name = given_name if function else "unknown"  # An invented name is the model's text, and so is content.
        own = attributes.of_call(name, self._task, self._calls, executed=executed)
        self._calls += 1
        span = self._spans.start("execute_tool", f"execute_tool {name}", self.shared | own, self._step)
        self._spans.capture(
            span,
            lambda: {
                "gen_ai.tool.name": given_name,
                "gen_ai.tool.description": function.get("description") if function else None,
                "gen_ai.tool.call.arguments": arguments,
            },
        )
        return span
