"""Time TeamTune's commands against a scripted server, and print the tables of docs/performance.md."""

import argparse
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed import jobs, scale, scoring, serving
from benchmarks.speed.bench import TEAMS, Bench
from benchmarks.speed.server import server_process
from protocol.commands.process import run_command
from protocol.errors import require_at_least, require_one_of

METHODS = ("gepa", "mipro", "mamut_gepa", "tavo", "maspob", "maspo", "mapro", "hivemind")
_SECTIONS: tuple[Callable[[Bench], str], ...] = (
    *(scoring.startup, scoring.runners, scoring.frameworks, scoring.cpu, scoring.panels),
    *(jobs.chains, jobs.jobs, jobs.requests, jobs.resume),
    *(serving.queue, serving.prefixes, scale.scale, scale.aggregate),
)
SECTIONS = {section.__name__: section for section in _SECTIONS}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)} (default all)")
    add(
        "--out", type=Path, default=Path("results/speed"), metavar="DIR", help="what is measured there is not run again"
    )
    add("--again", action="store_true", help="measure these sections afresh")
    add("--methods", nargs="+", default=METHODS, metavar="NAME")
    add("--teams", nargs="+", default=TEAMS, choices=TEAMS, metavar="NAME")
    add("--repeats", type=int, default=3, metavar="N", help="runs of a short command, of which the median counts")
    flags = parser.parse_args()
    require_at_least(1, repeats=flags.repeats)
    for name in flags.sections:
        require_one_of(SECTIONS, section=name)
    with server_process() as server:
        bench = Bench(server, flags.out.resolve(), flags.methods, flags.teams, flags.repeats)
        for name in flags.sections or SECTIONS:
            if flags.again:
                for figures in (bench.folder / name).rglob("figures.json"):
                    figures.unlink()
            print(f"## {name}\n\n{SECTIONS[name](bench)}\n", flush=True)
    return 0


if __name__ == "__main__":
    run_command(main)
