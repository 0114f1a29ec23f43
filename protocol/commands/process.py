"""What every command does as a process: logging, signals and exit statuses."""

import errno
import gc
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from protocol.errors import TeamTuneError, unknown
from protocol.models.secrets import redact
from protocol.tracing import traced_by_environment

LOG_LEVELS = ("debug", "info", "warning", "error")

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_OPEN_FILES = 10_240  # Each request in flight holds a socket, and the usual limit is 256 or 1,024.
# At Python's 700 new objects, the collector walks the imports and the rows in flight over and over, and finds
# next to nothing: it took over a third of a job's CPU.
_COLLECTOR_THRESHOLDS = (500_000, 2, 4)


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def run_command(main: Callable[[], int]) -> NoReturn:
    """Exit with `main`'s status; with 2 and one message if it fails, and with 130 if it is stopped."""
    _stop_gently_on_signals()
    _allow_many_sockets()
    collect_garbage_rarely()
    try:
        with traced_by_environment():
            status = main()
    except (TeamTuneError, OSError) as error:
        full = isinstance(error, OSError) and error.errno in _NO_SPACE
        hint = "\nMake room on the disk; the same command resumes." if full else ""
        print(f"error: {redact(str(error))}{hint}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        print("stopped; every reply is kept, and the same command resumes", file=sys.stderr)
        status = 130
    gc.freeze()  # Or the interpreter would spend half a second on freeing what the system takes back at once.
    sys.exit(status)


def collect_garbage_rarely() -> None:
    gc.set_threshold(*_COLLECTOR_THRESHOLDS)


def start_logging(level: str, *, quiet: bool = False) -> None:
    if str(level).lower() not in LOG_LEVELS:
        raise unknown("log level", level, LOG_LEVELS)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_RedactingFormatter("%(levelname)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    threshold = logging.getLevelNamesMapping()[level.upper()]
    for package in ("protocol", "optimizers", "topologies"):
        logging.getLogger(package).setLevel(max(threshold, logging.WARNING) if quiet else threshold)


def _stop_gently_on_signals() -> None:
    # Through SIGINT, so that a scheduler's SIGTERM unwinds an event loop as gently as Ctrl-C does.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))


def _allow_many_sockets() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        if 0 <= soft < wanted:
            with suppress(ValueError):  # The system allows fewer than it says.
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
