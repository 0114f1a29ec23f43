"""The team plug-in interface."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from protocol.bfcl.task import Answer, Task
from protocol.team.bundle import Bundle
from protocol.team.contract import with_contract
from protocol.team.formats import FORMATS
from protocol.team.graph import TeamGraph

if TYPE_CHECKING:
    from protocol.team.session import Session


class Team(ABC):
    """Subclass it, usually as a dataclass: its public attributes are recorded as its settings.

    One instance runs many rows at once, so it keeps no state of a row.
    """

    topology: ClassVar[str]
    framework: ClassVar[str] = "langgraph"
    native: ClassVar[bool] = False  # Its answering agents make tool calls instead of writing a JSON list.
    communication: str = "freeform"

    @property
    @abstractmethod
    def graph(self) -> TeamGraph: ...

    @abstractmethod
    def seed_bundle(self) -> Bundle: ...

    @abstractmethod
    async def run(self, task: Task, session: "Session") -> Answer:
        """Solve one task. Every model request goes through `session.ask`, which keeps the transcript."""

    @property
    def name(self) -> str:
        """The team's name in folders and tables, which is also a compound key for `--topology`."""
        size, usual_size = getattr(self, "size", None), getattr(type(self), "size", None)
        return (
            self.topology
            + ("" if self.framework == "langgraph" else f"_{self.framework}")
            + ("" if size == usual_size else f"_r{size}")
            + ("" if self.communication == "freeform" else f"_communications_{self.communication}")
        )

    @property
    def requests_per_row(self) -> int:
        """A typical number, for estimates."""
        return len(self.graph.agents)

    def prepare(self) -> None:  # noqa: B027 - optional
        """Import and compile what `run` needs. It is called once, before anything is spent."""

    def system_prompt(self, role: str, prompt: str, task: Task) -> str:
        """The editable prompt, with what the team needs in order to work attached outside it."""
        framed = with_contract(prompt, task, native=self.native) if self.bound_by_contract(role) else prompt
        instructions = FORMATS[self.communication].instructions
        return f"{framed}\n\n{instructions}" if instructions else framed

    def bound_by_contract(self, role: str) -> bool:
        return self.graph.answers(role)
