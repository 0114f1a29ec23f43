"""The manager and workers of the centralized team, and whose calls count."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from protocol.errors import require_at_least
from protocol.team import Agent, Answer, Cause, Task, TeamGraph, Turn
from topologies.base import ShippedTeam
from topologies.layouts import paragraphs, team_task

MANAGER = "manager"
STOP_WORD = "TERMINATE"
STOP_NOTE = f"When your answer is final, write {STOP_WORD} on a line of its own after its code fence."
_SHORT_STAFFED = "Only these workers are available: {}. Do the others' work yourself."

WORKER_DUTIES = {
    "inspector_worker": "plans the calls: the functions, their required arguments and where each value comes from",
    "caller_worker": "writes the calls as a JSON list",
    "validator_worker": "checks a call list's names, required parameters and types, and repairs it",
    "intent_worker": "states the goal and the values that the request mentions",
    "schema_indexer_worker": "lists the functions with their purposes and marks those that fit",
    "arg_planner_worker": "decides the exact value of each required argument",
    "type_check_worker": "rules a call list's types valid or invalid, and repairs them",
    "disambiguator_worker": "settles what pronouns and vague words in the request stand for",
    "value_enricher_worker": "picks the optional arguments that are worth setting",
}
WORKERS = {2: ("caller_worker",)} | {size: tuple(WORKER_DUTIES)[: size - 1] for size in (4, 8, 10)}
# Their lists can become the answer, so they get the output contract too.
LIST_WRITERS = ("caller_worker", "validator_worker")


@dataclass
class Star(ShippedTeam):
    """The centralized team, whatever the framework."""

    topology = "centralized"
    sizes = tuple(WORKERS)

    turn_cap: int = 24

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, turn_cap=self.turn_cap)

    @property
    @abstractmethod
    def delegation_note(self) -> str:
        """Tells the manager how a worker is reached."""

    @cached_property
    def graph(self) -> TeamGraph:
        duty = "delegates to the workers, checks their work and gives the final call list"
        workers = WORKERS[self.size]
        return TeamGraph(
            (
                Agent(MANAGER, duty, answers=True),
                *(Agent(name, WORKER_DUTIES[name], maskable=True) for name in workers),
            ),
            tuple(edge for name in workers for edge in ((MANAGER, name), (name, MANAGER))),
            "A manager delegates to workers, who read the whole conversation. The manager's call list is the answer.",
        )

    @property
    def requests_per_row(self) -> int:
        return 2 * self.size - 1

    def bound_by_contract(self, role: str) -> bool:
        return role == MANAGER or role in LIST_WRITERS

    def system_prompt(self, role: str, prompt: str, task: Task) -> str:
        framed = super().system_prompt(role, prompt, task)
        return paragraphs(framed, self.delegation_note, STOP_NOTE) if role == MANAGER else framed

    def opening(self, task: Task, workers: Sequence[str]) -> str:
        notice = "" if len(workers) == self.size - 1 else _SHORT_STAFFED.format(", ".join(workers) or "none")
        return paragraphs(team_task(task), notice)

    def termination(self, turns: Sequence[Turn], task: Task, *, delegates: bool, reminded: bool) -> str | None:
        """Why the run ends after the manager's latest reply, if it does."""
        latest = turns[-1]
        if latest.answer.fault in (Cause.TRUNCATED, Cause.CONTEXT_OVERFLOW):
            return latest.answer.fault
        if says_stop(latest) and (latest.answer.calls or not delegates):
            return "stop_word"
        if not delegates and has_answer(latest, task):
            return "answered"
        # A manager who neither delegates nor answers gets one more chance.
        if not delegates and reminded:
            return "no_answer"
        return Cause.TURN_CAP if len(turns) >= self.turn_cap else None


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
