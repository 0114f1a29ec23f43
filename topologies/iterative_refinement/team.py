"""A generator whose call list is criticized, judged and revised until it passes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from protocol.concurrency import together
from protocol.team import Agent, Answer, Cause, Task, TeamGraph, Turn
from topologies.base import require_rounds
from topologies.langgraph_team import END, START, LangGraphTeam, State
from topologies.layouts import paragraphs, quoted_reply, request_block, schema_block, team_task
from topologies.replies import field_holder

GENERATOR, VERIFIER = "generator", "verifier"
CRITICS = {
    "critic_1": "whether the calls are correct and do all that the request asks",
    "critic_2": "edge cases, regressions and the use of the schemas: names, types, required and optional parameters",
}
VERDICT_REQUEST = (
    "Decide whether the candidate is ready. Reply with only a JSON object that has a boolean `passed` and a string "
    "`feedback` saying what must change."
)
_REVISE = "Revise your candidate where the objections are right, and give the whole call list again."
_NO_FEEDBACK = "The candidate did not pass, and no reason could be read. Check it against the request and the schemas."


@dataclass
class IterativeRefinement(LangGraphTeam):
    topology = "iterative_refinement"
    sizes = (4,)
    formats = ("freeform",)

    rounds: int = 3  # The most candidates that are written.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_rounds(2, self.rounds)

    @cached_property
    def graph(self) -> TeamGraph:
        return TeamGraph(
            (
                Agent(GENERATOR, "writes the call list, and revises it after the reviews", answers=True),
                *(Agent(name, f"reviews {focus}", maskable=True) for name, focus in CRITICS.items()),
                Agent(VERIFIER, "passes the call list, or fails it with feedback", maskable=True),
            ),
            (
                *((GENERATOR, name) for name in CRITICS),
                *((name, VERIFIER) for name in CRITICS),
                (VERIFIER, GENERATOR),
            ),
            f"Two critics review a generator's call list and a verifier passes it or sends it back, for up to "
            f"{self.rounds} rounds. The latest list is the answer.",
        )

    @property
    def requests_per_row(self) -> int:
        return 6  # Between a pass in the first round and one in the second.

    def wire(self, flow: Any) -> None:
        for name, step in (("generate", _generate), ("critique", _critique), ("verify", _verify)):
            flow.add_node(name, step)
        flow.add_edge(START, "generate")
        flow.add_conditional_edges("generate", self._after_candidate, ["critique", END])
        flow.add_edge("critique", "verify")
        flow.add_conditional_edges("verify", _after_verdict, ["generate", END])

    def conclude(self, turns: list[Turn], task: Task) -> Answer:
        candidate, rounds = _latest_round(turns)[0], _candidates(turns)
        if _passed(turns[-1]):
            termination = "accepted"
        elif candidate.reply.overflow:
            termination = Cause.CONTEXT_OVERFLOW
        else:
            termination = "max_rounds" if rounds == self.rounds else "unreviewed"
        return replace(candidate.answer, details={"termination": termination, "rounds": rounds})

    async def _after_candidate(self, state: State) -> str:
        # Reviews of the last candidate could not change the answer, so they are not paid for.
        last = _candidates(state["turns"]) == self.rounds or state["turns"][-1].reply.overflow
        return END if last or state["session"].active_agents == [GENERATOR] else "critique"


async def _generate(state: State) -> dict[str, list[Turn]]:
    session, earlier = state["session"], _latest_round(state["turns"])
    message = paragraphs(team_task(session.task), *map(_quote, earlier), _REVISE if earlier else "")
    return {"turns": [await session.ask(GENERATOR, message)]}


async def _critique(state: State) -> dict[str, list[Turn]]:
    session, stage = state["session"], len(state["turns"])
    asks = (
        session.ask(name, _review(state, f"Review the candidate for {focus}. Do not rewrite it."), stage=stage)
        for name, focus in CRITICS.items()
        if session.is_active(name)
    )
    return {"turns": await together(asks)}


async def _verify(state: State) -> dict[str, list[Turn]]:
    if not state["session"].is_active(VERIFIER):
        return {"turns": []}
    return {"turns": [await state["session"].ask(VERIFIER, _review(state, VERDICT_REQUEST))]}


async def _after_verdict(state: State) -> str:
    return END if _passed(state["turns"][-1]) else "generate"


def _review(state: State, instruction: str) -> str:
    task = state["session"].task
    abstention = "If no call is right at this point, an empty list is the right candidate." if task.may_abstain else ""
    quotes = map(_quote, _latest_round(state["turns"]))
    return paragraphs(request_block(task), schema_block(task), *quotes, abstention, instruction)


def _quote(turn: Turn) -> str:
    if turn.agent != VERIFIER:
        return quoted_reply("CANDIDATE" if turn.agent == GENERATOR else turn.agent, turn.text)
    feedback = field_holder(turn, "passed").get("feedback")
    return quoted_reply(VERIFIER, feedback if isinstance(feedback, str) and feedback.strip() else _NO_FEEDBACK)


def _passed(turn: Turn) -> bool:
    return turn.agent == VERIFIER and field_holder(turn, "passed").get("passed") is True


def _candidates(turns: Sequence[Turn]) -> int:
    return sum(turn.agent == GENERATOR for turn in turns)


def _latest_round(turns: Sequence[Turn]) -> Sequence[Turn]:
    """The latest candidate and what was said of it."""
    return turns[max((place for place, turn in enumerate(turns) if turn.agent == GENERATOR), default=0) :]
