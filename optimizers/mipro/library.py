"""What DSPy needs in order to treat a team as a program, quietly."""

import logging
from typing import Any, NoReturn

import dspy
import optuna  # noqa: F401 - imported for its log handler, and so that its absence shows before anything is spent

from optimizers.shared.bridge import THREAD_NAME


class TeamProgram(dspy.Module):
    """One predictor for each role. It only carries the library's choices, so copying it copies no run state.

    An instruction is its index in the role's pool, because DSPy would re-indent the text itself.
    """

    def __init__(self, roles: int) -> None:
        super().__init__()
        self.roles = [dspy.Predict(dspy.Signature("request -> response", "0")) for _ in range(roles)]


class _NoEngine:
    def complete(self, request: Any) -> NoReturn:
        raise RuntimeError("DSPy sent a model request past the Objective")


def placeholder_model() -> Any:
    """DSPy insists on a model, although our adapter and our evaluator answer in its place."""
    return dspy.BaseLM("teamtune", engine=_NoEngine(), cache=False, num_retries=0)


def _from_another_thread(record: logging.LogRecord) -> bool:
    return not (record.threadName or "").startswith(THREAD_NAME)


# By thread and not by level, so that a user's own DSPy and Optuna runs in this process still log.
for _library in ("dspy", "optuna"):
    for _handler in logging.getLogger(_library).handlers:
        _handler.addFilter(_from_another_thread)
