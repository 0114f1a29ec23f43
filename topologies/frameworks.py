"""What it takes to run a team inside somebody else's agent framework."""

import asyncio
import contextvars
from collections.abc import Coroutine
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar

from protocol.errors import UsageError
from protocol.team import Session, Turn
from topologies.base import ShippedTeam


class FrameworkTeam(ShippedTeam):
    """A team whose framework is an extra: missed when the team is built, and imported only when it is to run."""

    package: ClassVar[str]  # The framework's top-level package.
    adapter: ClassVar[str]  # Our module that imports it.

    def __post_init__(self) -> None:
        super().__post_init__()
        if find_spec(self.package) is None:
            extra = self.framework.replace("_", "-")
            raise UsageError(
                f"this team needs the {extra} extra: run `uv sync --inexact --extra {extra}` in the repository, "
                f"or `pip install '.[{extra}]'`"
            )

    def prepare(self) -> None:
        import_module(self.adapter)


class Relay:
    """Carries a framework's model requests to the session, and failures around the framework.

    Frameworks retry, print, swallow or rename exceptions, so none is let in. The model falls silent instead,
    the framework winds down, and `drive` raises the failure as it was.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self._context = contextvars.copy_context()  # The row's own, so that spans hang from the row.
        self._asks: list[asyncio.Task[Turn]] = []
        self.stopped = False

    async def ask(self, agent: str, messages: Any, **options: Any) -> Turn | None:
        """As `Session.ask`, but None once the row has failed or been cancelled."""
        if self.stopped:
            return None
        asking = asyncio.create_task(self.session.ask(agent, messages, **options), context=self._context.copy())
        self._asks.append(asking)
        await asyncio.wait([asking])
        if asking.cancelled() or asking.exception():
            self.stopped = True
            return None
        return asking.result()

    async def drive(self, run: Coroutine[Any, Any, object]) -> None:
        running = asyncio.create_task(run)
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            self.stopped = True
            for asking in self._asks:
                asking.cancel()
            await asyncio.wait([running])
            raise
        for asking in self._asks:
            asking.result()
