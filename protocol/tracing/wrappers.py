"""What stands in for each seam of the engine. A wrapper takes the original, then the original's own arguments."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from opentelemetry.trace import Span

from protocol.bfcl.checker import Verdict
from protocol.bfcl.multi_turn.backends import ToolResult
from protocol.bfcl.rows import Row, Solver
from protocol.bfcl.task import Answer, Call, Task
from protocol.evaluation import Evaluation
from protocol.job import Job
from protocol.models.chat import Exchange, Request
from protocol.models.client import ChatClient
from protocol.rollout import Rollout, Runner, Trial
from protocol.team import Session
from protocol.tracing import attributes, content
from protocol.tracing.attributes import Attributes
from protocol.tracing.rows import RowTrace, expected_spans
from protocol.tracing.runs import Run
from protocol.tracing.spans import Spans, known

T = TypeVar("T")
Async = Callable[..., Awaitable[T]]

current_row: ContextVar[RowTrace | None] = ContextVar("teamtune_row", default=None)
_current_run: ContextVar[Run | None] = ContextVar("teamtune_run", default=None)
_current_member: ContextVar[str | None] = ContextVar("teamtune_member", default=None)


class Wrappers:
    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._listed_rows: Sequence[Row] | None = None

    async def job(self, original: Async[dict[str, Any]], job: Job, *args: Any, **kwargs: Any) -> dict[str, Any]:
        with self._run(attributes.of_job(job)) as span:
            result = await original(job, *args, **kwargs)
            span.set_attributes(known(attributes.of_result(result)))
            return result

    async def phase(self, original: Async[T], *args: Any, **kwargs: Any) -> T:
        run = _current_run.get()
        with run.phase(original.__name__) if run else nullcontext():
            return await original(*args, **kwargs)

    async def evaluations(self, original: Async[T], evaluations: Sequence[Evaluation], *args: Any, **kwargs: Any) -> T:
        first, rows = evaluations[0], [row for evaluation in evaluations for row in evaluation.rows]
        categories, listed = [row.category for row in rows], first.rows is self._listed_rows
        entry = attributes.of_entry(first.model.id, categories, len(rows), listed=listed)
        with self._run(entry | attributes.of_setup(first.team, first.model, first.seed)):
            return await original(evaluations, *args, **kwargs)

    def select_rows(self, original: Callable[..., list[Row]], *args: Any, **kwargs: Any) -> list[Row]:
        """Only here is it known whether a runner's rows were listed by id."""
        rows = original(*args, **kwargs)
        self._listed_rows = None if kwargs["only"] is None else rows
        return rows

    async def controls(
        self, original: Async[T], control: str, panels: dict[str, list[Row]], *args: Any, **kwargs: Any
    ) -> T:
        categories = [row.category for rows in panels.values() for row in rows]
        entry = attributes.of_entry(f"control:{control}", categories, len(categories), listed=False)
        with self._run(entry | {"teamtune.control": control}):
            return await original(control, panels, *args, **kwargs)

    async def control(self, original: Async[tuple[Answer, Verdict]], control: str, row: Row) -> tuple[Answer, Verdict]:
        with self._row(row, {"teamtune.control": control}, requests_per_step=0) as trace:
            outcome = await original(control, _SteppedRow(row, trace))
            trace.conclude(*outcome)
            return outcome

    async def rollout(self, original: Async[Rollout], runner: Runner, trial: Trial) -> Rollout:
        shared = attributes.of_model(runner.client.model)
        shared["bfcl.query_mode"] = "FC" if runner.team.native else "prompting"
        with self._row(trial.row, shared, runner.team.requests_per_row) as trace:
            trace.span.set_attributes(known(attributes.of_trial(trial)))
            rollout = await original(runner, trial)
            trace.span.set_attributes(known(attributes.of_rollout(rollout)))
            trace.conclude(rollout.answer, rollout.verdict)
            return rollout

    async def step(self, original: Async[Answer], runner: Runner, trial: Trial, transcript: Any, task: Task) -> Answer:
        solve, trace = partial(original, runner, trial, transcript, task), current_row.get()
        return await (trace.step(task, solve) if trace else solve())

    def execute(self, original: Callable[..., ToolResult], conversation: object, call: Call) -> ToolResult:
        run, trace = partial(original, conversation, call), current_row.get()
        return trace.execute(call, run) if trace else run()

    async def ask(self, original: Async[T], session: Session, agent: str, *args: Any, **kwargs: Any) -> T:
        graph, trace = session.team.graph, current_row.get()
        if trace is None or len(graph.agents) == 1:  # A lone agent is the row's own AGENT span.
            return await original(session, agent, *args, **kwargs)
        role = graph.agent(agent).role
        own = {"gen_ai.agent.name": role, "gen_ai.agent.id": agent, **attributes.of_step(session.task)}
        with self._spans.open("invoke_agent", f"invoke_agent {role}", trace.shared | own), _set(_current_member, role):
            return await original(session, agent, *args, **kwargs)

    async def reflect(self, original: Async[T], *args: Any, **kwargs: Any) -> T:
        own = {**_inherited(), "teamtune.purpose": kwargs.get("purpose", "reflection")}
        with _place(2) as parent, self._spans.open("reflect", "reflect", own, parent):
            return await original(*args, **kwargs)

    async def chat(self, original: Async[Exchange], client: ChatClient, request: Request) -> Exchange:
        if not self._spans.options.chat_spans:
            return await original(client, request)
        trace = current_row.get()
        own = (trace.shared if trace else _inherited()) | attributes.of_request(request, client.model)
        if role := _current_member.get():
            own["gen_ai.agent.name"] = role
        with self._spans.open("chat", f"chat {client.model.id}", own) as span:
            self._spans.capture(span, lambda: content.inputs(request.messages, request.tools))
            exchange = await original(client, request)
            span.set_attributes(known(attributes.of_exchange(exchange)))
            self._spans.capture(span, lambda: content.reply_output(exchange.reply))
            return exchange

    @contextmanager
    def _run(self, entry: Attributes) -> Iterator[Span]:
        run = Run(self._spans, entry)
        with run.entry() as span, _set(_current_run, run):
            yield span

    @contextmanager
    def _row(self, row: Row, shared: Attributes, requests_per_step: int) -> Iterator[RowTrace]:
        shared = known(_inherited() | attributes.of_row(row) | shared)
        own = shared | attributes.of_row_agent(row)
        with (
            _place(expected_spans(row, requests_per_step)) as parent,
            self._spans.open("invoke_agent", f"invoke_agent {row.id}", own, parent) as span,
        ):
            if run := _current_run.get():
                run.note_category(row.category)
            trace = RowTrace(self._spans, row, span, shared)
            try:
                with _set(current_row, trace):
                    yield trace
            finally:
                trace.end_step()


class _SteppedRow:
    """A row for a control, which takes its steps without a Runner."""

    def __init__(self, row: Row, trace: RowTrace) -> None:
        self._row, self._trace = row, trace

    def __getattr__(self, name: str) -> Any:
        return getattr(self._row, name)

    async def play(self, solve: Solver) -> tuple[Answer, Verdict]:
        return await self._row.play(lambda task: self._trace.step(task, partial(solve, task)))


def _inherited() -> Attributes:
    return run.inherited if (run := _current_run.get()) else {}


@contextmanager
def _place(size: int) -> Iterator[Span | None]:
    run = _current_run.get()
    with run.place(size) if run else nullcontext() as parent:
        yield parent


@contextmanager
def _set(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
