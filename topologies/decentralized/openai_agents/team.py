"""Peers who debate in rounds and then vote, each turn a run of the OpenAI Agents SDK."""

from protocol.concurrency import together
from protocol.team import Answer, Session, Task, Turn
from topologies.decentralized.debate import Debate, final_answer, peers_message
from topologies.frameworks import FrameworkTeam
from topologies.layouts import paragraphs, quoted_reply, spoken, team_task


class DecentralizedAgents(Debate, FrameworkTeam):
    framework = "openai_agents"
    package = "agents"
    adapter = "topologies.decentralized.openai_agents.peer"

    async def solve(self, task: Task, session: Session) -> tuple[Answer, list[Turn]]:
        from topologies.decentralized.openai_agents.peer import run_peer

        turns: list[Turn] = []
        peers = session.active_agents
        for number in range(self.rounds):
            last_round = turns[-len(peers) :]
            turns += await together(run_peer(session, peer, _input(peer, task, last_round), number) for peer in peers)
        return final_answer(turns, task), turns


def _input(peer: str, task: Task, last_round: list[Turn]) -> str:
    """A run has no history, so a peer is shown its own answer too."""
    own = [quoted_reply("Your previous answer", spoken(turn)) for turn in last_round if turn.agent == peer]
    return paragraphs(team_task(task), *own, peers_message(peer, last_round) if own else "")
