"""Write a study, or one job, as a single HTML file that opens offline."""

import argparse
from pathlib import Path

from protocol.commands.process import run_command


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m optimizers.protocol.report", description=__doc__)
    parser.add_argument("roots", nargs="+", type=Path, metavar="ROOT", help="folders to search for jobs")
    parser.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE", help="default report.html")
    parser.add_argument("--title", default="TeamTune report")
    arguments = parser.parse_intermixed_args()
    if arguments.out.suffix.lower() not in (".html", ".htm"):
        parser.error(f"--out must end in .html, not {arguments.out}")

    from protocol.files import write_atomically
    from protocol.study.cells import load_study
    from protocol.study.report import render_report

    write_atomically(arguments.out, render_report(load_study(arguments.roots), arguments.title).encode())
    print(arguments.out)
    return 0


if __name__ == "__main__":
    run_command(main)
