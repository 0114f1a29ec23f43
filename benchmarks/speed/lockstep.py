"""Virtual time: the server answers only when the command has nothing left to do but wait.

Each step stands for one latency in which the command's own work takes no time. So the number of steps is its longest
chain of dependent requests, however loaded the machine is. It reads /proc, and so needs Linux.
"""

import re
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed.server import Server

_PAUSE_SECONDS = 0.002
_ACTIVITY = re.compile(r"^(?:State|\w+_ctxt_switches):\s+(\w+)", re.MULTILINE)


def step_until(ended: Callable[[], bool], pid: int, server: Server) -> None:
    pids, before = (pid, server.pid()), None
    while not ended():
        time.sleep(_PAUSE_SECONDS)
        now = _sleeping_threads(pids)
        if now and now == before:
            server.release()
        before = now


def _sleeping_threads(pids: tuple[int, int]) -> list[list[str]] | None:
    """How often each thread has run, or None unless all are asleep."""
    try:
        paths = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/status")]
        threads = [_ACTIVITY.findall(path.read_text(encoding="utf-8")) for path in paths]
    except (FileNotFoundError, ProcessLookupError):  # A thread has just ended.
        return None
    return threads if all(state == "S" for state, *_ in threads) else None
