"""A manager and workers in an AutoGen selector group chat."""

from protocol.team import Answer, Session, Task, Turn
from topologies.centralized.roles import WORKER_DUTIES, WORKERS, Star, final_answer
from topologies.frameworks import FrameworkTeam


class CentralizedChat(Star, FrameworkTeam):
    framework = "autogen"
    package = "autogen_agentchat"
    adapter = "topologies.centralized.autogen.chat"

    @property
    def delegation_note(self) -> str:
        roster = (f"- {name} {WORKER_DUTIES[name]}" for name in WORKERS[self.size])
        return "\n".join(["To give a worker a job, address it by its full name, one worker in a message.", *roster])

    async def solve(self, task: Task, session: Session) -> tuple[Answer, list[Turn]]:
        from topologies.centralized.autogen.chat import Chat

        chat = Chat(self, session)
        await chat.run()
        return final_answer(chat.turns, task, str(chat.termination)), chat.turns
