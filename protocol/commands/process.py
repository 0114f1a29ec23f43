"""What every command does as a process: logging, signals and exit statuses."""

import logging
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from protocol.errors import TeamTuneError, unknown

LOG_LEVELS = ("debug", "info", "warning", "error")


def run_command(main: Callable[[], int]) -> NoReturn:
    """Exit with `main`'s status; with 2 and one message if it fails, and with 130 if it is stopped."""
    # Through SIGINT, so that a scheduler's SIGTERM unwinds an event loop as gently as Ctrl-C does.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        status = main()
    except (TeamTuneError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        print("stopped; every reply is kept, and the same command resumes", file=sys.stderr)
        status = 130
    sys.exit(status)


def start_logging(level: str, *, quiet: bool = False) -> None:
    if str(level).lower() not in LOG_LEVELS:
        raise unknown("log level", level, LOG_LEVELS)
    logging.basicConfig(format="%(levelname)s: %(message)s", stream=sys.stderr)
    threshold = logging.getLevelNamesMapping()[level.upper()]
    for package in ("protocol", "optimizers", "topologies"):
        logging.getLogger(package).setLevel(max(threshold, logging.WARNING) if quiet else threshold)
