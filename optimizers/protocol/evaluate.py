"""Score a team on whole panels, or compare a job's seed and deployed prompts on panels it was not tuned on."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from protocol.commands.flags import add_flags
from protocol.commands.process import run_command

_SHARED_FLAGS = (
    *("--topology", "--framework", "--team-size", "--communication", "--prompts"),
    *("--model", "--task-endpoints", "--concurrency", "--seed", "--quiet", "--log-level"),
)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m optimizers.protocol.evaluate", description=__doc__)
    add = parser.add_argument
    add("--panel", nargs="+", action="extend", default=[], metavar="NAME", help="panels, mixes, files of rows, or all")
    add("--dataset", metavar="NAME", help="the same as --panel; with --job, where the job's own file of rows is now")
    add("--out", type=Path, metavar="DIR", help="the results folder (with --job, JOB/transfer by default)")
    add("--limit", type=int, metavar="N", help="only the first N rows of each panel")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--control", choices=("abstain", "gold"), help="no model: never call, or give the gold answers")
    mode.add_argument("--job", type=Path, metavar="JOB", help="a job's folder; writes JOB/transfer.json")
    add_flags(parser, _SHARED_FLAGS)
    arguments = parser.parse_intermixed_args(argv)

    from protocol.commands.panels import run_evaluate

    return run_evaluate(arguments)


if __name__ == "__main__":
    run_command(lambda: main(sys.argv[1:]))
