"""Peers who debate in rounds and then vote, on LangGraph."""

from functools import partial
from typing import Any

from protocol.concurrency import together
from protocol.models.chat import Message, assistant, user
from protocol.team import Answer, Task, Turn
from topologies.decentralized.debate import Debate, final_answer, peers_message
from topologies.langgraph_team import LangGraphTeam, State
from topologies.layouts import team_task
from topologies.wiring import chain


class Decentralized(Debate, LangGraphTeam):
    def wire(self, flow: Any) -> None:
        names = [f"round_{number}" for number in range(1, self.rounds + 1)]
        chain(flow, {name: partial(self._debate, name) for name in names})

    def conclude(self, turns: list[Turn], task: Task) -> Answer:
        return final_answer(turns, task)

    async def _debate(self, round_name: str, state: State) -> dict[str, list[Turn]]:
        session = state["session"]
        peers = session.active_agents
        last_round = state["turns"][-len(peers) :]
        asks = (session.ask(peer, _history(peer, session.task, last_round), stage=round_name) for peer in peers)
        return {"turns": await together(asks)}


def _history(peer: str, task: Task, last_round: list[Turn]) -> list[Message]:
    own = next((turn for turn in last_round if turn.agent == peer), None)
    if own is None:
        return [user(team_task(task))]
    return [*own.messages, assistant(own.text), user(peers_message(peer, last_round))]
