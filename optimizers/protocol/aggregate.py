"""Sum up finished jobs: gains with intervals, tests, costs and method-against-method comparisons."""

import argparse
from pathlib import Path

from protocol.commands.process import run_command
from protocol.errors import require_one_of

STYLES = {".json": "json", ".csv": "csv", ".md": "markdown", ".tex": "latex", ".txt": "text"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m optimizers.protocol.aggregate", description=__doc__)
    add = parser.add_argument
    add("roots", nargs="+", type=Path, metavar="ROOT", help="folders to search for jobs")
    add("--out", action="append", default=[], type=Path, metavar="FILE", help=f"{', '.join(STYLES)}; repeatable")
    add("--format", choices=list(STYLES.values()), default="text", help="of the standard output")
    add("--family", choices=["task", "method", "none"], default="task", help="within which Holm corrects")
    add(
        "--group-by", type=_names, default=[], metavar="FIELDS", help="also average cells by these, such as method,team"
    )
    add(
        "--table", type=_names, metavar="NAMES", help="of cells, groups, categories, comparisons (default cells,groups)"
    )
    arguments = parser.parse_intermixed_args()

    import orjson

    from protocol.files import FORMAT_VERSION, write_atomically
    from protocol.study.cells import load_study
    from protocol.study.summary import summarize
    from protocol.study.tables import TABLES, render

    tables = arguments.table or ["cells", "groups"]
    for name in tables:
        require_one_of(TABLES, table=name)
    for path in arguments.out:
        require_one_of(STYLES, **{"file ending": path.suffix.lower()})
    summary = summarize(load_study(arguments.roots), family=arguments.family, group_by=arguments.group_by)

    def rendered(style: str) -> str:
        if style != "json":
            return render(summary, style, tables)
        return orjson.dumps({"format_version": FORMAT_VERSION, **summary}, option=orjson.OPT_INDENT_2).decode() + "\n"

    for path in arguments.out:
        write_atomically(path, rendered(STYLES[path.suffix.lower()]).encode())
    print(rendered(arguments.format), end="")
    return 0


def _names(text: str) -> list[str]:
    return [name.strip().lower().replace("-", "_") for name in text.split(",") if name.strip()]


if __name__ == "__main__":
    run_command(main)
