"""Runs methods on a set of simulated landscapes. Finished jobs are skipped, so the same command resumes.

python -m benchmarks.search tuning gepa mipro gepa,budget=150,method.patience=null
"""

import argparse
import gc
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from benchmarks.search.faults import Rows
from benchmarks.search.landscape import Landscape
from benchmarks.search.model import SimulatedModel
from protocol.bfcl.dataset import Dataset
from protocol.commands.build import build_job, load_team
from protocol.commands.config import load_config
from protocol.errors import TeamTuneError
from protocol.job import Job
from protocol.team import Team
from protocol.testing.server import ScriptedServer

TOPOLOGIES = ("single", "sequential", "decentralized")


@dataclass(frozen=True)
class LandscapeSet:
    seeds: range  # A landscape is a job's seed, which also picks its team.
    barren: bool = False


SETS = {
    "tuning": LandscapeSet(range(600)),
    "tuning_barren": LandscapeSet(range(900, 1200), barren=True),
    "report": LandscapeSet(range(9000, 9045)),
    "report_barren": LandscapeSet(range(9600, 9612), barren=True),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__.splitlines()[0])
    parser.add_argument("set", choices=SETS)
    parser.add_argument("entrants", nargs="+", help="a method, with any settings after commas: gepa,budget=300")
    parser.add_argument("--root", type=Path, default=Path("runs/search"), help="each set has a folder in it")
    parser.add_argument("--first", type=int, help="only so many of the set's landscapes")
    parser.add_argument("--teams", nargs="+", choices=TOPOLOGIES, default=TOPOLOGIES, help="only their landscapes")
    flags = parser.parse_args(argv)
    seeds = [seed for seed in SETS[flags.set].seeds[: flags.first] if topology_of(seed) in flags.teams]
    try:
        run(flags.entrants, seeds, flags.root / flags.set, barren=SETS[flags.set].barren)
    except TeamTuneError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


def run(entrants: Sequence[str], seeds: Sequence[int], root: Path, *, barren: bool) -> None:
    dataset = Dataset()
    rows = Rows([*dataset.rows("train"), *dataset.rows("validation"), *dataset.rows("test")])
    with ScriptedServer(lambda request: "", record=False) as server:
        templates = {entrant: _template(entrant, server.url) for entrant in entrants}
        for seed in seeds:
            team = _team(topology_of(seed))
            server.script = SimulatedModel(Landscape(seed, team.graph.roles, rows, barren=barren), team)
            for entrant, template in templates.items():
                out, started = root / entrant / team.name / str(seed), time.process_time()
                shared = root / ".baselines"
                replace(
                    template, team=team, prompts=None, dataset=dataset, seed=seed, out=out, evaluation_cache=shared
                ).run()
                print(f"{out}: {time.process_time() - started:.1f} CPU seconds", file=sys.stderr)


def topology_of(seed: int) -> str:
    return TOPOLOGIES[seed % len(TOPOLOGIES)]


@cache
def _team(topology: str) -> Team:
    return load_team(f"topology={topology}")


def _template(entrant: str, url: str) -> Job:
    """The job as the run command would build it, but with the simulated model as its own reflector."""
    method, *settings = entrant.split(",")
    overrides = (f"method={method}", "model=served", "model.id=simulated", f"task_endpoints='{url}'", *settings)
    return replace(build_job(load_config(overrides, None)), reflection=None, origin={})


if __name__ == "__main__":
    gc.set_threshold(50_000)  # Most of the garbage is short-lived and acyclic.
    sys.exit(main())
