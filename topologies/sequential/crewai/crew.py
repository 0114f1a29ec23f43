"""The crew: CrewAI orders the tasks, frames the prompts and passes the context; the session is its model."""

import topologies.sequential.crewai.isolation  # noqa: F401 - must precede CrewAI

# isort: split
from collections.abc import Awaitable, Callable
from typing import Any

from crewai import Agent, BaseLLM, Crew, Process, Task
from crewai.agent.utils import format_task_with_context
from crewai.events.listeners.tracing.utils import set_suppress_tracing_messages
from crewai.utilities.prompts import Prompts
from pydantic import PrivateAttr

from protocol.team import Session
from topologies.frameworks import Relay
from topologies.sequential.stages import STAGES, Pipeline, stage_message


async def run_crew(team: Pipeline, session: Session) -> None:
    relay = Relay(session)
    agents = {stage: _agent(team, relay, stage) for stage in session.active_agents}
    tasks = [
        Task(description=stage_message(stage, session.task), expected_output=_expected(stage), agent=agent)
        for stage, agent in agents.items()
    ]
    set_suppress_tracing_messages(True)
    crew = _Crew(agents=list(agents.values()), tasks=tasks, process=Process.sequential, tracing=False)
    await relay.drive(crew.akickoff())


def _agent(team: Pipeline, relay: Relay, stage: str) -> Agent:
    async def answer(messages: Any) -> str:
        system, *history = messages
        turn = await relay.ask(stage, history, system=system["content"])
        return team.quote(turn) if turn else "stopped"

    return _Agent(
        role=stage.replace("_", " ").title(),
        goal=f"Be the stage that {STAGES[stage].duty}.",
        backstory=relay.session.system_prompt(stage),
        llm=_SessionLLM(model="session", answer=answer),
        allow_delegation=False,
    )


def _expected(stage: str) -> str:
    writes_calls = stage in ("caller", "type_validator", "verifier")
    return "The whole call list, in one ```json code fence." if writes_calls else "Brief notes for the later stages."


class _SessionLLM(BaseLLM):
    answer: Callable[[Any], Awaitable[str]]

    async def acall(self, messages: Any, *_: Any, **__: Any) -> str:
        return await self.answer(messages)

    def call(self, *_: Any, **__: Any) -> str:
        raise NotImplementedError("the session is asynchronous")


class _Agent(Agent):
    """An agent without tools, which makes its one request directly.

    CrewAI's executor holds a thread for each request even in an asynchronous crew. It also fills in `{input}` and
    `{tools}` wherever a prompt has them, takes a reply's "Action:" for a tool call, fetches spreadsheets that a
    request links to, and unpickles training data from the working folder.
    """

    def create_agent_executor(self, *_: Any, **__: Any) -> None:
        pass

    async def aexecute_task(self, task: Task, context: str | None = None, tools: Any = None) -> Any:
        frames = Prompts(agent=self, has_tools=False, use_system_prompt=True).task_execution()
        message = frames["user"].replace("{input}", format_task_with_context(task.prompt(), context))
        assert isinstance(self.llm, BaseLLM)
        return await self.llm.acall(
            [{"role": "system", "content": frames["system"]}, {"role": "user", "content": message}]
        )


class _NoTaskLog:
    def reset(self) -> None:
        pass

    def update(self, *_: Any) -> None:
        pass


class _Crew(Crew):
    # CrewAI's own log is one SQLite file that every row would lock and empty. The reply store does its job.
    _task_output_handler: Any = PrivateAttr(default_factory=_NoTaskLog)
