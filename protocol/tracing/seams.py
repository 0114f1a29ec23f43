"""The places where tracing wraps the engine. No other code knows of spans."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from pkgutil import resolve_name
from typing import Any

from opentelemetry import trace

from protocol.tracing.spans import Spans
from protocol.tracing.wrappers import Wrappers, current_row

# The owner, its attribute, and the method of Wrappers that stands in for it.
SEAMS = (
    ("protocol.job.job:Job", "run_async", "job"),
    ("protocol.job.phases:Phases", "optimize", "phase"),
    ("protocol.job.phases:Phases", "validate", "phase"),
    ("protocol.job.phases:Phases", "test", "phase"),
    ("protocol.job.objective:Objective", "reflect", "reflect"),
    ("protocol.commands.runner", "select_rows", "select_rows"),
    ("protocol.commands.panels", "evaluate_control", "controls"),
    ("protocol.evaluation", "play_control", "control"),
    ("protocol.evaluation", "_score", "evaluations"),
    ("protocol.rollout:Runner", "rollout", "rollout"),
    ("protocol.rollout:Runner", "step", "step"),
    ("protocol.team.session:Session", "ask", "ask"),
    ("protocol.models.client:ChatClient", "chat", "chat"),
    ("protocol.bfcl.multi_turn.conversation:Conversation", "execute", "execute"),
)

_FRAMEWORK_SCOPES = ("autogen", "crewai")
_AUTOGEN_SWITCH = "AUTOGEN_DISABLE_RUNTIME_TRACING"


@contextmanager
def wrapped_engine(spans: Spans) -> Iterator[None]:
    wrappers = Wrappers(spans)
    with ExitStack() as undo:
        for owner, name, wrapper in SEAMS:
            _wrap(undo, resolve_name(owner), name, getattr(wrappers, wrapper))
        # AutoGen writes whole messages on spans of the global provider, and repeats our members' spans there.
        _wrap(undo, trace, "get_tracer", _get_tracer)
        if _AUTOGEN_SWITCH not in os.environ:
            os.environ[_AUTOGEN_SWITCH] = "true"
            undo.callback(os.environ.pop, _AUTOGEN_SWITCH, None)
        yield


def _wrap(undo: ExitStack, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    def plain(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(original, *args, **kwargs)

    setattr(owner, name, wraps(original)(awaiting if inspect.iscoroutinefunction(original) else plain))
    undo.callback(setattr, owner, name, original)


def _get_tracer(
    original: Callable[..., trace.Tracer], instrumenting_module_name: str, *args: Any, **kwargs: Any
) -> trace.Tracer:
    if current_row.get() and str(instrumenting_module_name).startswith(_FRAMEWORK_SCOPES):
        return trace.NoOpTracer()
    return original(instrumenting_module_name, *args, **kwargs)
