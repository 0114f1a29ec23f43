"""Flags, each a spelling of a Hydra override. Nothing heavy is imported, so --help answers at once."""

import argparse
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from protocol.errors import UsageError


@dataclass(frozen=True)
class Flag:
    key: str
    help: str
    metavar: str | None = None  # None for a switch.
    one_value: bool = False  # Its commas belong to the value and never make a grid.


FLAGS = {
    "--method": Flag("method", "the optimizer", "NAME"),
    "--dataset": Flag("dataset", "the rows to optimize on (default bfcl)", "NAME"),
    "--topology": Flag("topology", "the team (default single); also compound keys like independent_r8", "NAME"),
    "--framework": Flag("framework", "langgraph (default), crewai, autogen or openai_agents", "NAME"),
    "--team-size": Flag("team_size", "agents in the team (default 4)", "N"),
    "--communication": Flag("communication", "freeform (default), semi_structured or structured_soft", "FORMAT"),
    "--model": Flag("model", "qwen, llama, local (embedded), another config's name or any served id", "NAME"),
    "--task-endpoints": Flag("task_endpoints", "comma list; else TASK_ENDPOINTS or VLLM_BASE_URL", "URLS", True),
    "--concurrency": Flag("concurrency", "requests in flight on each endpoint", "N"),
    "--prompts": Flag("prompts", "a folder of <role>.txt files to use instead of the seed prompts", "DIR", True),
    "--seed": Flag("seed", "any non-negative integer (default 0)", "N"),
    "--budget": Flag("budget", "rollouts that the method may spend (default 600)", "N"),
    "--split": Flag("split", "default, large or published", "NAME"),
    "--split-seed": Flag("split_seed", "draws the split afresh (default 0)", "N"),
    "--data-source": Flag("data_source", "package (default) or hub", "NAME"),
    "--preset": Flag("preset", "a ready job or grid, such as quick", "NAME"),
    "--phase": Flag("phase", "all (default), optimize, validate or test", "NAME"),
    "--root": Flag("root", "where job folders go (default runs)", "DIR", True),
    "--out": Flag("out", "the job's folder (default ROOT/method/dataset/team/model/seed)", "DIR", True),
    "--evaluation-cache": Flag("evaluation_cache", "shared baselines (default ROOT/.baselines)", "DIR", True),
    "--dry-run": Flag("dry_run", "say what the budget buys, and send nothing"),
    "--quiet": Flag("quiet", "no progress bar and no summary"),
    "--log-level": Flag("log_level", "debug, info (default), warning or error", "LEVEL"),
}

_PLAIN_VALUE = re.compile(r"[\w./,:@+-]+", re.ASCII)


def add_flags(parser: argparse.ArgumentParser, names: Iterable[str] = FLAGS) -> None:
    """Add the named flags, `--config-dir` and free-standing overrides. Parse with `parse_intermixed_args`."""
    for name in names:
        flag = FLAGS[name]
        dest = f"flag_{flag.key}"
        if flag.metavar:
            parser.add_argument(name, dest=dest, metavar=flag.metavar, help=flag.help)
        else:
            parser.add_argument(name, dest=dest, action="store_const", const="true", help=flag.help)
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="your own method, topology and model configs")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="Hydra overrides")


def overrides_of(arguments: argparse.Namespace) -> list[str]:
    overrides = []
    for name, flag in FLAGS.items():
        value = getattr(arguments, f"flag_{flag.key}", None)
        if value == "":  # Most likely an unset shell variable, and the default would be taken in silence.
            raise UsageError(f"{name} was given an empty value")
        if value is not None:
            plain = not flag.one_value and _PLAIN_VALUE.fullmatch(value)
            overrides.append(f"{flag.key}={value if plain else quoted(value)}")
    return [*overrides, *arguments.overrides]


def quoted(text: str) -> str:
    """Text as a Hydra value that is neither a number, a sweep nor an interpolation."""
    # OmegaConf and then Hydra each want a backslash before their mark, and the backslashes before it doubled.
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    escaped = re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), literal)
    return f"'{escaped}'"
