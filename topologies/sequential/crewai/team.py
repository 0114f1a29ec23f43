"""A pipeline of stages, as a sequential CrewAI crew."""

from importlib import import_module

from protocol.team import Answer, Session, Task, Turn
from topologies.frameworks import require_extra
from topologies.sequential.stages import Pipeline, final_answer


class SequentialCrew(Pipeline):
    framework = "crewai"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_extra("crewai", "crewai")

    def prepare(self) -> None:
        import_module("topologies.sequential.crewai.crew")

    async def solve(self, task: Task, session: Session) -> tuple[Answer, list[Turn]]:
        from topologies.sequential.crewai.crew import run_crew

        await run_crew(self, session)
        turns = list(session.transcript)
        return final_answer(turns, task), turns
