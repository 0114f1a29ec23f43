"""Starts the embedded server, shares it with nested users and child processes, and stops it."""

import hashlib
import json
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from protocol.errors import UsageError, require_between
from protocol.models.embedded.settings import EmbeddedSettings

_HOST = "127.0.0.1"
_PROBE_SECONDS = 10
_IMPORT_ROOT = Path(__file__).parents[3]
# OpenMP's threads otherwise spin for milliseconds at each barrier, and starve each other on a shared machine.
_CHILD_DEFAULTS = {"GOMP_SPINCOUNT": "300"}


@dataclass
class _Server:
    port: int = 0
    users: int = 0
    cleanup: ExitStack = field(default_factory=ExitStack)


_servers: dict[tuple[EmbeddedSettings, int], _Server] = {}
_servers_lock = threading.Lock()


@contextmanager
def embedded_endpoint(settings: EmbeddedSettings, *, port: int = 0) -> Iterator[str]:
    """Yields an OpenAI base URL.

    Unless a port is asked for, a live server with equal settings that this process or an ancestor started is
    reused. A server stops when the last block that uses it in its own process ends.
    """
    require_between(0, 65535, port=port)
    with _servers_lock:
        server = _servers.setdefault((settings, port), _Server())
        if not server.users:
            inherited = None if port else _published_port(settings)
            server.port = inherited or server.cleanup.enter_context(_server_process(settings, port))
        server.users += 1
    try:
        yield f"http://{_HOST}:{server.port}/v1"
    finally:
        with _servers_lock:
            server.users -= 1
            if not server.users:
                server.cleanup.close()


@contextmanager
def _server_process(settings: EmbeddedSettings, port: int) -> Iterator[int]:
    from protocol.models.embedded.weights import cached_weights

    instance = secrets.token_hex(8)
    weights = cached_weights(settings).absolute()
    orders = {"settings": asdict(settings), "weights": str(weights), "port": port, "instance": instance}
    with subprocess.Popen(
        [sys.executable, "-m", "protocol.models.embedded.child"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=_IMPORT_ROOT,  # The user's folder may hold another package called `protocol`.
        env=_CHILD_DEFAULTS | dict(os.environ),
        start_new_session=True,  # Out of reach of the terminal's Ctrl-C, so that the parent can drain.
    ) as child:
        try:
            bound_port = _handshake(child, orders)
            os.environ[_variable(settings)] = f"{bound_port} {instance}"
            yield bound_port
        finally:
            if os.environ.get(_variable(settings), "").endswith(instance):
                del os.environ[_variable(settings)]
            child.kill()


def _handshake(child: subprocess.Popen[str], orders: dict[str, object]) -> int:
    assert child.stdin and child.stdout
    print(json.dumps(orders), file=child.stdin, flush=True)
    if not (line := child.stdout.readline()):
        raise UsageError(
            f"the embedded server ended with status {child.wait()} while starting; "
            "if memory is short, lower its slots, window or size"
        )
    outcome = json.loads(line)
    if "error" in outcome:
        raise UsageError(f"the embedded server {outcome['error']}")
    return int(outcome["port"])


def _published_port(settings: EmbeddedSettings) -> int | None:
    """The variable can outlive its server, or travel to another host with a cluster job, so the server is asked."""
    if not (published := os.environ.get(_variable(settings))):
        return None
    port, instance = published.split()
    try:
        with closing(HTTPConnection(_HOST, int(port), timeout=_PROBE_SECONDS)) as connection:
            connection.request("GET", "/v1/models")
            return int(port) if connection.getresponse().getheader("X-Instance") == instance else None
    except (OSError, HTTPException):
        return None


def _variable(settings: EmbeddedSettings) -> str:
    return f"TEAMTUNE_EMBEDDED_{hashlib.sha256(repr(settings).encode()).hexdigest()[:12].upper()}"
