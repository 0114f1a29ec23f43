"""Kills jobs at random moments and checks that they resume to the files of an unbroken run.

    uv run python -m benchmarks.kills --kills 50

Each job is the real command, against a scripted model. It is killed several times and then left to finish.
"""

import argparse
import asyncio
import random
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protocol.commands.config import options
from protocol.files import read_document, read_journal
from protocol.job.folder import JobFolder
from protocol.testing.commands import clean_environment
from protocol.testing.models import PlantedModel
from protocol.testing.server import Received, Scripted, ScriptedServer

CONCURRENCY = 4
_TOPOLOGIES = ("sequential", "independent", "centralized", "decentralized", "single")
_SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
_SMALL_JOB = ("train_size=10", "validation_size=6", "test_size=8", "budget=120", f"concurrency={CONCURRENCY}")
_LONGEST_DELAY = 0.02  # Seconds from a request to the kill, which so also lands between requests and in writes.
_PATIENCE = 200


@dataclass(frozen=True)
class Kill:
    signal: signal.Signals
    phase: str
    lost: int  # Requests that the server got and the job did not store.


class Victim:
    """One job's command, and a model that kills it on cue."""

    def __init__(self, server: ScriptedServer, settings: Sequence[str], root: Path, chance: random.Random) -> None:
        self.folder = JobFolder(root / "job")
        self.requests: Counter[str] = Counter()  # By attempt, which its API key tells.
        self._command = [sys.executable, "-m", "optimizers.protocol.run", "--model", "scripted", "--quiet", *settings]
        self._command += ["--task-endpoints", server.url, "--root", str(root), "--out", str(self.folder.path)]
        self._server, self._chance, self._model, self._attempts = server, chance, PlantedModel(), 0

    def run(self, kill_at: int | None = None, sign: signal.Signals = signal.SIGKILL) -> Kill | None:
        """Run the command until it has made request number `kill_at` of the whole job, or to its end."""
        self._attempts += 1
        attempt, stored = f"attempt-{self._attempts}", self.stored()

        async def script(request: Received) -> Scripted:
            sender = request.http.headers["Authorization"].removeprefix("Bearer ")
            self.requests[sender] += 1
            if sender == attempt and kill_at is not None and self.requests[sender] == max(1, kill_at - stored):
                delay = self._chance.uniform(0, _LONGEST_DELAY)
                asyncio.get_running_loop().call_later(delay, process.send_signal, sign)
            await asyncio.sleep(self._chance.uniform(0, _LONGEST_DELAY))
            return self._model(request)

        self._server.script = script
        environment = clean_environment({"OPENAI_API_KEY": attempt})
        process = subprocess.Popen(self._command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            errors = process.communicate(timeout=_PATIENCE)[1].decode()
        finally:
            process.kill()
        assert "Traceback" not in errors and process.returncode in (0, 130, -sign), errors
        if process.returncode == 0:
            return None
        return Kill(sign, self._phase(), self.requests[attempt] - (self.stored() - stored))

    def stored(self) -> int:
        return len({record["key"] for record in read_journal(self.folder.replies)})

    def files(self) -> dict[str, Any]:
        """Everything in the folder, but for the time taken and the order in which replies came."""
        found: dict[str, Any] = {}
        for path in filter(Path.is_file, self.folder.path.rglob("*")):
            name = str(path.relative_to(self.folder.path))
            if path == self.folder.replies:
                found[name] = {record["key"]: record["reply"] for record in read_journal(path)}
            elif path == self.folder.decisions:
                found[name] = list(read_journal(path))
            elif path.suffix == ".json":
                found[name] = document = read_document(path)
                document.get("optimization", document).pop("elapsed_seconds", None)
            elif path.name != ".lock":
                found[name] = path.read_bytes()
        return found

    def _phase(self) -> str:
        ends = {"optimize": self.folder.optimization, "validate": self.folder.selection, "test": self.folder.test}
        return next((phase for phase, path in ends.items() if not path.exists()), "closing")


def kill_and_resume(settings: Sequence[str], signs: Sequence[signal.Signals], root: Path, seed: int) -> list[Kill]:
    """Raises AssertionError unless the job survives each of these signals unchanged."""
    chance = random.Random(seed)
    with ScriptedServer(PlantedModel(), record=False) as server:
        unbroken, broken = (Victim(server, [*_SMALL_JOB, *settings], root / name, chance) for name in "ab")
        unbroken.run()
        moments = _moments(read_document(unbroken.folder.result), len(signs), chance)
        kills = [kill for moment, sign in zip(moments, signs, strict=True) if (kill := broken.run(moment, sign))]
        broken.run()
    expected, found = unbroken.files(), broken.files()
    differing = [name for name in expected | found if expected.get(name) != found.get(name)]
    assert not differing, f"{differing} differ after {kills}"
    # A gentle signal waits for the replies on their way, so it loses none.
    assert all(kill.lost <= (CONCURRENCY if kill.signal == signal.SIGKILL else 0) for kill in kills), kills
    repaid = broken.requests.total() - unbroken.requests.total()
    assert repaid <= CONCURRENCY * sum(kill.signal == signal.SIGKILL for kill in kills), f"{repaid} were sent again"
    return kills


def _moments(result: dict[str, Any], number: int, chance: random.Random) -> list[int]:
    """Request numbers, from each phase in turn."""
    search = sum(counts["requests_sent"] for counts in result["optimization"]["usage"].values())
    validated = search + result["selection"]["usage"]["requests_sent"]
    tested = validated + result["test"]["usage"]["requests_sent"]
    phases = [(0, search), (search, validated), (validated, tested), (0, search)]
    return sorted(chance.randint(*phases[index % len(phases)]) for index in range(number))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--per-job", type=int, default=5, help="kills of one job")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, methods = random.Random(arguments.seed), [name for name in options("method") if name != "identity"]
    kills: list[Kill] = []
    jobs = 0
    while len(kills) < arguments.kills:
        settings = [f"method={methods[jobs % len(methods)]}", f"topology={_TOPOLOGIES[jobs % len(_TOPOLOGIES)]}"]
        signs = chance.choices(_SIGNALS, k=min(arguments.per_job, arguments.kills - len(kills)))
        with tempfile.TemporaryDirectory() as root:
            survived = kill_and_resume(settings, signs, Path(root), chance.getrandbits(32))
        print(*settings, *(f"{kill.signal.name}:{kill.phase}:{kill.lost}" for kill in survived), flush=True)
        kills, jobs = kills + survived, jobs + 1
    print(f"{len(kills)} kills of {jobs} jobs, all resumed to identical files (scripted model)")
    print("by signal:", dict(Counter(kill.signal.name for kill in kills)))
    print("by phase:", dict(Counter(kill.phase for kill in kills)))
    print(f"requests paid again: {sum(kill.lost for kill in kills)}, with {CONCURRENCY} in flight at a time")


if __name__ == "__main__":
    main()
