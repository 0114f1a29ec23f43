"""A team's shape, which is all that a method knows of it."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Agent:
    name: str
    duty: str = ""  # One line, for the models that write and judge prompts.
    answers: bool = False  # Its calls are the team's answer, or a vote for it.
    maskable: bool = False  # The team can run without it; see `Session.is_active`.
    shares: str | None = None  # The role whose prompt it shares with its replicas.

    @property
    def role(self) -> str:
        return self.shares or self.name


@dataclass(frozen=True)
class TeamGraph:
    agents: tuple[Agent, ...]  # In the order in which they first speak.
    edges: tuple[tuple[str, str], ...] = ()  # (speaker, reader): the direct hand-offs, by agent name.
    summary: str = ""  # How the team works, in a sentence or two.

    @cached_property
    def roles(self) -> tuple[str, ...]:
        """The editable prompts, in speaking order."""
        return tuple(dict.fromkeys(agent.role for agent in self.agents))

    @cached_property
    def role_edges(self) -> tuple[tuple[str, str], ...]:
        """The hand-offs between roles. Replicas that read each other give an edge from a role to itself."""
        pairs = ((self.agent(speaker).role, self.agent(reader).role) for speaker, reader in self.edges)
        return tuple(dict.fromkeys(pairs))

    @cached_property
    def positions(self) -> dict[str, int]:
        return {agent.name: position for position, agent in enumerate(self.agents)}

    def agent(self, name: str) -> Agent:
        return self.agents[self.positions[name]]

    def agents_of(self, role: str) -> tuple[Agent, ...]:
        return tuple(agent for agent in self.agents if agent.role == role)

    def duty(self, role: str) -> str:
        return self.agents_of(role)[0].duty

    def answers(self, role: str) -> bool:
        return any(agent.answers for agent in self.agents_of(role))

    def describe(self) -> str:
        lines = [self.summary] if self.summary else []
        for role in self.roles:
            copies = len(self.agents_of(role))
            shared = f" ({copies} agents share this prompt)" if copies > 1 else ""
            lines.append(f"- {role}{shared}: {self.duty(role) or 'no stated duty'}")
        return "\n".join(lines)
