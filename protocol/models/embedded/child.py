"""The server process. It reads its orders from stdin, answers with one line, and dies when stdin closes."""

import asyncio
import json
import os
import secrets
import socket
import sys
import threading
from pathlib import Path

from aiohttp import ClientSession, ClientTimeout, TCPConnector, web

from protocol.models.embedded.engine import start_engine
from protocol.models.embedded.front import front_application
from protocol.models.embedded.settings import EmbeddedSettings


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        listener = socket.create_server(("127.0.0.1", orders["port"]))
    except OSError as error:
        _report(error=f"cannot listen on port {orders['port']}: {os.strerror(error.errno or 0)}; choose another port")
        return
    asyncio.run(_serve(listener, Path(orders["weights"]), EmbeddedSettings(**orders["settings"]), orders["instance"]))


async def _serve(listener: socket.socket, weights: Path, settings: EmbeddedSettings, instance: str) -> None:
    api_key = secrets.token_hex()
    try:
        engine = start_engine(weights, settings, api_key)
    except RuntimeError as error:
        _report(error=f"cannot load {weights} ({error}); delete it if it is damaged, or lower slots or window")
        return
    async with ClientSession(
        engine.listening_address,
        headers={"Authorization": f"Bearer {api_key}"},
        timeout=ClientTimeout(total=None),
        connector=TCPConnector(limit=0, force_close=True),  # llama.cpp closes idle connections without notice.
    ) as session:
        # Cancelling a handler closes its connection to llama.cpp, which then frees the slot.
        runner = web.AppRunner(front_application(session, settings, instance), handler_cancellation=True)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        _report(port=listener.getsockname()[1])
        await asyncio.Event().wait()


def _die_with_parent() -> None:
    """The system closes the parent's end of the pipe however the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _report(**outcome: object) -> None:
    print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    main()
