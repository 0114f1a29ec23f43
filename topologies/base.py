"""What all our teams have in common: checked settings, seed prompts in files, and compliance figures."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from protocol.errors import UsageError, require_at_least, require_between, require_one_of
from protocol.resources import SEED_PROMPTS
from protocol.team import Answer, Bundle, Session, Task, Team, Turn
from protocol.team.formats import FORMATS, compliance

MAX_SIZE = 128
MAX_ROUNDS = 100


@dataclass
class ShippedTeam(Team):
    sizes: ClassVar[tuple[int, ...] | range] = range(1, MAX_SIZE + 1)
    formats: ClassVar[tuple[str, ...]] = tuple(FORMATS)

    size: int = 4
    communication: str = "freeform"

    def __post_init__(self) -> None:
        require_at_least(1, team_size=self.size)
        require_one_of(tuple(FORMATS), communication=self.communication)
        if self.size not in self.sizes:
            sizes = self.sizes
            known = f"{sizes[0]} to {sizes[-1]}" if isinstance(sizes, range) else ", ".join(map(str, sizes))
            raise UsageError(f"team_size cannot be {self.size} for the {self.topology} team; it can be {known}")
        if self.communication not in self.formats:
            raise UsageError(
                f"communication cannot be {self.communication} for the {self.topology} team; "
                f"it can be {', '.join(self.formats)}"
            )

    @abstractmethod
    async def solve(self, task: Task, session: Session) -> tuple[Answer, list[Turn]]:
        """The answer, and the turns in which agents spoke to the team."""

    async def run(self, task: Task, session: Session) -> Answer:
        answer, turns = await self.solve(task, session)
        return replace(answer, details={**answer.details, **compliance(self.communication, turns)})

    def seed_bundle(self) -> Bundle:
        return Bundle.load(SEED_PROMPTS / self.topology, self.graph.roles)

    def hand_off(self, turn: Turn) -> str:
        """What teammates are shown of a reply, in this team's format."""
        return FORMATS[self.communication].hand_off(turn.text, turn.answer.calls)


def require_rounds(minimum: int, rounds: int) -> None:
    require_at_least(minimum, rounds=rounds)
    require_between(minimum, MAX_ROUNDS, rounds=rounds)
