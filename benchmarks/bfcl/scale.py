"""CPU time and peak memory of the evaluate command, against a scripted server that never makes a call."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

from protocol.testing.commands import clean_environment
from protocol.testing.server import ScriptedServer

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_rows" / "library.jsonl"
OWN_ROWS = (1_000, 10_000)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bfcl.scale", description=__doc__)
    parser.add_argument("--topology", default="single")
    topology = parser.parse_args().topology
    with TemporaryDirectory() as scratch, ScriptedServer(lambda _: "No function fits.", record=False) as server:
        folder = Path(scratch)
        work = {"all 4,981 panel rows": "all"} | {f"{n:,} own rows": str(write_rows(folder, n)) for n in OWN_ROWS}
        for number, (title, panel) in enumerate(work.items()):
            flags = ["--panel", panel, "--topology", topology, "--out", str(folder / str(number))]
            seconds, megabytes = measure([*flags, "--model", "scripted", "--task-endpoints", server.url, "--quiet"])
            print(f"{title}: {seconds:.1f} CPU seconds, {megabytes:.0f} MB (scripted server)", flush=True)


def write_rows(folder: Path, count: int) -> Path:
    """The example's rows over and over, each with a request of its own so that no reply is reused."""
    examples = [orjson.loads(line) for line in EXAMPLE.read_bytes().splitlines()]
    path = folder / f"rows_{count}.jsonl"
    with path.open("wb") as file:
        for number in range(count):
            row = examples[number % len(examples)]
            request = {"role": "user", "content": f"{row['messages'][0]['content']} My card is number {number}."}
            file.write(orjson.dumps({**row, "id": number, "group": None, "messages": [request]}) + b"\n")
    return path


def measure(flags: list[str]) -> tuple[float, float]:
    """Of the command's whole process, start-up included. The server's work is not counted."""
    command = [sys.executable, "-m", "optimizers.protocol.evaluate", *flags]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=clean_environment())
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    main()
