"""Runs one of our commands as a user would, measures the whole process, and keeps the figures."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

from benchmarks.speed.lockstep import step_until
from benchmarks.speed.server import REFLECTION_MODEL, Conditions, Server, Traffic
from protocol.errors import TeamTuneError
from protocol.files import read_document, write_document
from protocol.testing.commands import clean_environment

RUN, EVALUATE, AGGREGATE = (f"optimizers.protocol.{name}" for name in ("run", "evaluate", "aggregate"))
USUAL, INSTANT = Conditions(), Conditions(latency=0)

# Our requests per row, and MAS-PromptBench's. Its first two teams follow each answer with a request that is not used.
REQUESTS_PER_ROW = {
    "single": (1, 2),
    "independent": (4, 8),
    "sequential": (4, 4),
    "centralized": (7, 7),
    "decentralized": (8, 8),
}
TEAMS = tuple(REQUESTS_PER_ROW)


@dataclass
class Run(Traffic):
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    megabytes: float = 0.0
    folder: Path = Path()  # Where the command ran.


@dataclass(frozen=True)
class Bench:
    server: Server
    folder: Path
    methods: Sequence[str]
    teams: Sequence[str] = TEAMS
    repeats: int = 3

    def measure(
        self,
        name: str,
        command: Sequence[object],
        conditions: Conditions = USUAL,
        *,
        status: int = 0,
        prepare: Callable[[Path], object] = lambda folder: None,
    ) -> Run:
        """Run a module in the empty folder `name`, unless that holds the figures of an earlier run."""
        folder = self.folder / name
        figures = folder / "figures.json"
        if not figures.exists():
            print(name, file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            prepare(folder)
            write_document(figures, self._run(list(map(str, command)), folder, conditions, status))
        return Run(**read_document(figures), folder=folder)

    def median(self, name: str, command: Sequence[object], conditions: Conditions = USUAL, *, status: int = 0) -> Run:
        runs = [self.measure(f"{name}/{n}", command, conditions, status=status) for n in range(self.repeats)]
        return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]

    def _run(self, command: list[str], folder: Path, conditions: Conditions, status: int) -> dict[str, Any]:
        url, output = self.server.url(), folder / "output.txt"
        environment = clean_environment(
            {
                "TASK_ENDPOINTS": url,
                "REFLECTION_MODEL_BASE_URL": url,
                "REFLECTION_MODEL_ID": REFLECTION_MODEL,
                "PYTHONDONTWRITEBYTECODE": "",
            }
        )
        self.server.begin(conditions)
        started = time.monotonic()
        with (
            output.open("wb") as log,
            subprocess.Popen(
                [sys.executable, "-m", *command], cwd=folder, env=environment, stdout=log, stderr=log
            ) as process,
        ):
            try:
                if conditions.lockstep:
                    step_until(lambda: _has_ended(process.pid), process.pid, self.server)
                _, ending, usage = os.wait4(process.pid, 0)
            finally:
                process.kill()
        seconds = time.monotonic() - started
        if (found := os.waitstatus_to_exitcode(ending)) != status:
            raise TeamTuneError(f"{' '.join(command)} ended with status {found}; see {output}")
        spent = {"cpu_seconds": usage.ru_utime + usage.ru_stime, "megabytes": usage.ru_maxrss / 1024}
        return {**asdict(self.server.traffic()), "seconds": seconds, **spent}


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    alignment = ["left", *["right"] * (len(headers) - 1)]
    return tabulate(list(rows), headers, "pipe", disable_numparse=True, colalign=alignment)


def _has_ended(pid: int) -> bool:
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
