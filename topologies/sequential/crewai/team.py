"""A pipeline of stages, as a sequential CrewAI crew."""

from protocol.team import Answer, Session, Task, Turn
from topologies.frameworks import FrameworkTeam
from topologies.sequential.stages import Pipeline, final_answer


class SequentialCrew(Pipeline, FrameworkTeam):
    framework = "crewai"
    package = "crewai"
    adapter = "topologies.sequential.crewai.crew"

    async def solve(self, task: Task, session: Session) -> tuple[Answer, list[Turn]]:
        from topologies.sequential.crewai.crew import run_crew

        await run_crew(self, session)
        turns = list(session.transcript)
        return final_answer(turns, task), turns
