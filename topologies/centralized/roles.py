"""The manager and workers of the centralized team, and whose calls count."""

from collections.abc import Sequence
from dataclasses import replace

from protocol.errors import unknown
from protocol.team import Agent, Answer, Cause, Task, TeamGraph, Turn

MANAGER = "manager"
STOP_WORD = "TERMINATE"
STOP_NOTE = f"When your answer is final, write {STOP_WORD} on a line of its own after its code fence."

WORKER_DUTIES = {
    "inspector_worker": "plans the calls: the functions, their required arguments and where each value comes from",
    "caller_worker": "writes the calls as a JSON list",
    "validator_worker": "checks a call list's names, required parameters and types, and repairs it",
}
WORKERS = {4: ("inspector_worker", "caller_worker", "validator_worker")}
# Their lists can become the answer, so they get the output contract too.
LIST_WRITERS = ("caller_worker", "validator_worker")


def star_graph(size: int) -> TeamGraph:
    if size not in WORKERS:
        raise unknown("size of the centralized team", size, WORKERS)
    manager = Agent(MANAGER, "delegates to the workers, checks their work and gives the final call list", answers=True)
    workers = WORKERS[size]
    return TeamGraph(
        (manager, *(Agent(name, WORKER_DUTIES[name], maskable=True) for name in workers)),
        tuple(edge for name in workers for edge in ((MANAGER, name), (name, MANAGER))),
        "A manager delegates to workers, who read the whole conversation. The manager's call list is the answer.",
    )


def says_stop(turn: Turn) -> bool:
    """Only on a line of its own: a mention, or an argument that holds the word, stops nothing."""
    return any(line.strip(" \t*.`") == STOP_WORD for line in turn.text.splitlines())


def has_answer(turn: Turn, task: Task) -> bool:
    return bool(turn.answer.calls) or (task.may_abstain and turn.answer.fault is None and bool(turn.text))


def final_answer(turns: Sequence[Turn], task: Task, termination: str) -> Answer:
    """The manager's last reply, else the caller's last calls, else the newest calls of anyone."""
    chosen = next(turn for turn in reversed(turns) if turn.agent == MANAGER)
    capped = termination == Cause.TURN_CAP
    # Prose that was cut short by the cap is not a decision to make no call.
    if not (chosen.answer.calls or (has_answer(chosen, task) and not capped)):
        with_calls = [turn for turn in reversed(turns) if turn.answer.calls]
        chosen = next((turn for turn in with_calls if turn.agent == "caller_worker"), (*with_calls, chosen)[0])
    answer = Answer(fault=Cause.TURN_CAP) if capped and not chosen.answer.calls else chosen.answer
    return replace(answer, details={"answered_by": chosen.agent, "termination": termination})
