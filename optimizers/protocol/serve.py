"""Keeps the embedded model running, so that several commands can share it."""

import argparse
import sys
import time
from contextlib import suppress

from protocol.commands.process import run_command, start_logging
from protocol.models.embedded import SIZES, EmbeddedSettings, embedded_endpoint


def main() -> int:
    defaults = EmbeddedSettings()
    parser = argparse.ArgumentParser(prog="python -m optimizers.protocol.serve", description=__doc__)
    parser.add_argument("--size", default=defaults.size, help=f"{', '.join(SIZES)} (default %(default)s)")
    parser.add_argument("--port", type=int, default=0, help="on 127.0.0.1 (default: a free one)")
    parser.add_argument("--window", type=int, default=defaults.window, help="tokens a request (default %(default)s)")
    parser.add_argument("--slots", type=int, default=defaults.slots, help="requests at once (default %(default)s)")
    parser.add_argument("--threads", type=int, help="default: the usable cores, up to 8")
    flags = parser.parse_args()
    settings = EmbeddedSettings(flags.size, flags.window, flags.slots, flags.threads)
    start_logging("info")
    with suppress(KeyboardInterrupt), embedded_endpoint(settings, port=flags.port) as url:
        print(url, flush=True)
        print(f"Serving {settings.model_id} until Ctrl-C. Use it with:\n  {_job_flags(settings, url)}", file=sys.stderr)
        while True:
            time.sleep(3600)
    return 0


def _job_flags(settings: EmbeddedSettings, url: str) -> str:
    """A job records its own size and window, so they must be the server's."""
    flags = f"--model local --task-endpoints {url}"
    if settings.size != EmbeddedSettings.size:
        flags += f" model.embedded.size={settings.size}"
    if settings.window != EmbeddedSettings.window:
        flags += f" ++model.embedded.window={settings.window}"
    return flags


if __name__ == "__main__":
    run_command(main)
