"""The peers of the decentralized team, what they are shown, and their vote."""

from collections.abc import Sequence
from itertools import permutations

from protocol.errors import require_at_least
from protocol.team import Agent, Answer, Task, TeamGraph, Turn, vote
from topologies.layouts import paragraphs, quoted_reply

_REVISE = (
    "Compare these with your own answer. Change it only if a peer chose a better function or exposed a real "
    "mistake. Either way, end with your whole call list in one ```json code fence."
)


def peer_graph(size: int, rounds: int) -> TeamGraph:
    require_at_least(1, team_size=size, rounds=rounds)
    duty = "answers alone, then reads the other peers and revises only for a real improvement"
    names = [f"peer_{number}" for number in range(1, size + 1)]
    return TeamGraph(
        tuple(Agent(name, duty, answers=True, maskable=True, shares="debater") for name in names),
        tuple(permutations(names, 2)) if rounds > 1 else (),
        f"Peers debate for {rounds} rounds, the first alone; the most common final call list is submitted.",
    )


def peers_message(peer: str, last_round: Sequence[Turn]) -> str:
    others = [turn for turn in last_round if turn.agent != peer]
    quotes = (quoted_reply(f"Peer {number}", turn.text) for number, turn in enumerate(others, 1))
    return paragraphs("The other peers answered as follows." if others else "No other peer answered.", *quotes, _REVISE)


def final_answer(turns: Sequence[Turn], task: Task) -> Answer:
    """Each peer votes with its last reply that is not empty."""
    ballots: dict[str, Answer] = {}
    for turn in turns:
        if turn.text or turn.agent not in ballots:
            ballots[turn.agent] = turn.answer
    return vote(ballots, task)
