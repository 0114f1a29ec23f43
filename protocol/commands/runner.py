"""The runner commands: one team scored on rows of one category. Nothing heavy is imported until flags are read."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from protocol.commands.flags import add_flags, overrides_of
from protocol.commands.process import run_command, start_logging
from protocol.commands.unused import CHOICE_OF_ROWS, refuse_unused
from protocol.errors import UsageError, require_at_least

if TYPE_CHECKING:
    from protocol.bfcl.rows import Row
    from protocol.evaluation import Evaluation
    from protocol.team import Team

_SHARED_FLAGS = (
    *("--model", "--task-endpoints", "--concurrency", "--prompts", "--team-size", "--communication"),
    *("--seed", "--data-source", "--quiet", "--log-level"),
)
_DEFAULT_CATEGORY = "simple"


def run(topology: str, folder: str) -> NoReturn:
    """Be the runner of the team with this config name, whose results go to `results/<folder>` by default."""
    run_command(lambda: main(topology, folder, sys.argv[1:]))


def main(topology: str, folder: str, argv: Sequence[str]) -> int:
    arguments = _parser(topology, folder).parse_intermixed_args(argv)
    require_at_least(0, limit=arguments.limit, offset=arguments.offset)
    refuse_unused(arguments.overrides, *CHOICE_OF_ROWS)

    import asyncio

    from protocol.commands.config import load_config

    config = load_config([f"topology={topology}", *overrides_of(arguments)], arguments.config_dir)
    if config["choices"]["topology"] != topology:
        raise UsageError(f"this command runs the {topology} team; {config['choices']['topology']} has its own")
    start_logging(config["log_level"], quiet=config["quiet"])
    with redirect_stdout(sys.stderr):  # Libraries print; stdout is for the closing figures alone.
        evaluation = _evaluation(arguments, config, folder)
        records = asyncio.run(evaluation.run(progress=not config["quiet"]))
        if not config["quiet"]:
            print(f"{evaluation.team.name} on {evaluation.name}, model {evaluation.model.label}: {evaluation.out}")
            for cause, count in Counter(
                record["error_type"] for record in records if not record["valid"]
            ).most_common():
                print(f"  {count} wrong: {cause}")
    print(*closing_lines(records), sep="\n")
    return 0


def select_rows(category: str, *, only: Sequence[str] | None, offset: int, limit: int, source: str) -> list["Row"]:
    """Rows in the order of their file. `only` applies first and lifts the limit."""
    from protocol.bfcl.sources import basic_rows, category_rows, short_id

    rows = list(category_rows(category, source).values())
    if only is not None:
        wanted = {short_id(name.lower()) for text in only for name in text.replace(",", " ").split()}
        if strangers := sorted(wanted - basic_rows(source).keys()):
            raise UsageError(f"--only names ids that are in no category: {', '.join(strangers[:10])}")
        rows = [row for row in rows if row.id in wanted]
        if not rows:
            raise UsageError(f"no row is selected: none of the ids of --only is in --category {category}")
    if offset >= len(rows):
        raise UsageError(f"no row is selected: --offset {offset} skips all {len(rows)} rows")
    if only is None and limit == 0:
        raise UsageError("no row is selected: --limit is 0")
    return rows[offset : None if only is not None else offset + limit]


def closing_lines(records: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if reports := [figures for record in records if (figures := record["details"].get("communication"))]:
        parsed, total = (sum(figures[key] for figures in reports) for key in ("parsed", "reports"))
        whole = sum(figures["all_parsed"] for figures in reports)
        yield f"{reports[0]['format']}: {parsed}/{total} reports parsed; {whole}/{len(reports)} rows wholly in format"
    yield f"valid {sum(record['valid'] for record in records)}/{len(records)}"


def _evaluation(arguments: argparse.Namespace, config: dict[str, Any], folder: str) -> "Evaluation":
    from protocol.bfcl.sources import short_id
    from protocol.commands.build import build_model, build_prompts, build_team
    from protocol.evaluation import Evaluation

    category, team = short_id(arguments.category.lower()), build_team(config)
    selection = {key: getattr(arguments, key) for key in ("only", "offset", "limit")}
    out = arguments.out_dir or Path("results", _folder_name(folder, team, category))
    if arguments.out:
        _check_predictions_path(arguments.out, out)
    return Evaluation(
        name=category,
        rows=select_rows(category, source=config["data_source"], **selection),
        team=team,
        bundle=build_prompts(config, team),
        model=build_model(config),
        out=out,
        seed=config["seed"],
        data_source=config["data_source"],
        predictions=arguments.out,
    )


def _folder_name(folder: str, team: "Team", category: str) -> str:
    """Another size, format or category gets another folder."""
    variant = team.name.removeprefix(team.topology).removeprefix(f"_{team.framework}")
    return folder + variant + ("" if category == _DEFAULT_CATEGORY else f"_{category}")


def _check_predictions_path(path: Path, folder: Path) -> None:
    if path.is_dir() or path.resolve() == folder.resolve():
        raise UsageError(f"--out names the predictions file, but {path} is a folder; use --out-dir")
    if path.resolve().parent == folder.resolve() and path.name in ("results.jsonl", "replies.jsonl", "evaluation.json"):
        raise UsageError(f"--out names the predictions file, which cannot take the place of {path}")


def _parser(topology: str, folder: str) -> argparse.ArgumentParser:
    module = getattr(sys.modules["__main__"].__spec__, "name", None)
    parser = argparse.ArgumentParser(
        prog=f"python -m {module}" if module else None,
        description=f"Score the {topology} team on BFCL rows. The same command resumes a run that was stopped.",
    )
    add = parser.add_argument
    categories = "simple (default), multiple, parallel or parallel_multiple"
    add("--category", default=_DEFAULT_CATEGORY, metavar="NAME", help=categories)
    add("--limit", type=int, default=5, metavar="N", help="rows to score (default 5)")
    add("--offset", type=int, default=0, metavar="N", help="rows to skip first")
    add("--only", nargs="+", action="extend", metavar="ID", help="those of these ids in the category, with no limit")
    add("--out-dir", type=Path, metavar="DIR", help=f"the results folder (default results/{folder})")
    add("--out", type=Path, metavar="FILE", help="the predictions file (default predictions.jsonl in that folder)")
    add("--batch", action="store_true", help="changes nothing: rows always run concurrently")
    add_flags(parser, _SHARED_FLAGS)
    return parser
