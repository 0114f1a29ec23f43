"""The peers of the decentralized team, what they are shown, and their vote."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

from protocol.team import Agent, Answer, Task, TeamGraph, Turn, vote
from topologies.base import ShippedTeam, require_rounds
from topologies.layouts import paragraphs, quoted_reply, spoken

_REVISE = (
    "Compare these with your own answer. Change it only if a peer chose a better function or exposed a real "
    "mistake. Either way, end with your whole call list in one ```json code fence."
)


@dataclass
class Debate(ShippedTeam):
    """The decentralized team, whatever the framework."""

    topology = "decentralized"

    rounds: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_rounds(1, self.rounds)

    @cached_property
    def graph(self) -> TeamGraph:
        duty = "answers alone, then reads the other peers and revises only for a real improvement"
        names = [f"peer_{number}" for number in range(1, self.size + 1)]
        return TeamGraph(
            tuple(Agent(name, duty, answers=True, maskable=True, shares="debater") for name in names),
            tuple(permutations(names, 2)) if self.rounds > 1 else (),
            f"Peers debate for {self.rounds} rounds, the first alone; the most common final call list is submitted.",
        )

    @property
    def requests_per_row(self) -> int:
        return self.size * self.rounds


def peers_message(peer: str, last_round: Sequence[Turn]) -> str:
    others = [turn for turn in last_round if turn.agent != peer]
    quotes = (quoted_reply(f"Peer {number}", spoken(turn)) for number, turn in enumerate(others, 1))
    return paragraphs("The other peers answered as follows." if others else "No other peer answered.", *quotes, _REVISE)


def final_answer(turns: Sequence[Turn], task: Task) -> Answer:
    """Each peer votes with its last reply that is not empty."""
    ballots: dict[str, Answer] = {}
    for turn in turns:
        if turn.output or turn.agent not in ballots:
            ballots[turn.agent] = turn.answer
    return vote(ballots, task)
