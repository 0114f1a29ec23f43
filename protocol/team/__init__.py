"""What a team plug-in is made of."""

from protocol.bfcl.task import Answer, Cause, Task
from protocol.team.base import Team
from protocol.team.bundle import Bundle
from protocol.team.graph import Agent, TeamGraph
from protocol.team.session import Session, Turn
from protocol.team.vote import vote

__all__ = ["Agent", "Answer", "Bundle", "Cause", "Session", "Task", "Team", "TeamGraph", "Turn", "vote"]
