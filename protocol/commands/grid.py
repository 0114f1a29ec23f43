"""A grid of jobs: expanded, checked whole, run where it is missing, and summed up."""

import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from itertools import product
from pathlib import Path
from typing import Any

import orjson
from hydra.core.override_parser.overrides_parser import OverridesParser

from protocol.commands.build import build_job
from protocol.commands.config import Config, load_config, readable_errors
from protocol.commands.flags import quoted
from protocol.commands.launchers import Launcher
from protocol.commands.process import start_logging
from protocol.errors import UsageError
from protocol.job import Job
from protocol.job.summary import describe_gain, estimate

MAX_JOBS = 100_000

_UNUSED_BY_US = ("hydra.run.", "hydra.sweeper", "hydra/sweeper")

log = logging.getLogger(__name__)


def is_for_hydra(override: str) -> bool:
    return override.lstrip("+~").startswith(("hydra/", "hydra."))


def run_grid(overrides: Sequence[str], config_dir: Path | None) -> int:
    if unused := next((line for line in overrides if line.lstrip("+~").startswith(_UNUSED_BY_US)), None):
        key = unused.partition("=")[0]
        raise UsageError(f"{key} would change nothing: --out and --root place jobs, and key=a,b,c makes a grid")
    with redirect_stdout(sys.stderr):
        grid = _checked_jobs(expand([line for line in overrides if not is_for_hydra(line)], config_dir), config_dir)
        first = grid[0][1]
        start_logging(first["log_level"], quiet=first["quiet"])
        launcher = Launcher([line for line in overrides if is_for_hydra(line)], Path(str(first["root"])))
        if first["dry_run"]:
            line = _estimates([job for job, _ in grid])
        else:
            _run_missing(grid, launcher)
            line = _statuses(grid)
    print(orjson.dumps(line).decode())
    return 2 if line["status"] == "failed" else 0


def expand(overrides: Sequence[str], config_dir: Path | None = None) -> list[list[str]]:
    """The overrides of each job. A setting on the command line replaces a preset's axis of the same key."""
    jobs = []
    for presets in _axes([line for line in overrides if line.startswith("preset=")]).get("preset", [None]):
        chosen = [presets] if presets else []
        ready = load_config(chosen, config_dir)["grid"] if chosen else {}
        axes = _axes([*(f"{key}={_as_axis(values)}" for key, values in ready.items()), *overrides, *chosen])
        for combination in product(*axes.values()):
            jobs.append(list(combination))
            if len(jobs) > MAX_JOBS:
                raise UsageError(f"the grid has more than the limit of {MAX_JOBS:,} jobs")
    return jobs


def _as_axis(values: object) -> str:
    """A preset writes an axis as `0,1,2`, or as a YAML list."""
    if not isinstance(values, list):
        return str(values)
    return ",".join(quoted(value) if isinstance(value, str) else orjson.dumps(value).decode() for value in values)


def _axes(overrides: Sequence[str]) -> dict[str, list[str]]:
    axes = {}
    with readable_errors():
        for line, override in zip(overrides, OverridesParser.create().parse_overrides(list(overrides)), strict=True):
            key = override.get_key_element()
            if not override.is_sweep_override():
                axes[key] = [line]
            elif key.endswith("endpoints") and override.is_choice_sweep():
                # Where a model is served makes no other job, so as an axis all but the first would go unused.
                urls = ",".join(str(getattr(url, "text", url)) for url in override.sweep_iterator())
                axes[key] = [f"{key}={quoted(urls)}"]
            elif override.is_choice_sweep() or override.is_range_sweep():
                values = zip(range(MAX_JOBS + 1), override.sweep_string_iterator(), strict=False)
                axes[key] = [f"{key}={value}" for _, value in values]
            else:
                raise UsageError(f"{key}: a grid takes a list such as a,b,c or range(0,5)")
            if not axes[key]:
                raise UsageError(f"{line} has no values")
    return axes


def _checked_jobs(grid: Sequence[Sequence[str]], config_dir: Path | None) -> list[tuple[Job, Config]]:
    """Every job, built and checked before any runs. Two spellings of one job count once."""
    jobs: dict[Path, tuple[Job, Config]] = {}
    for overrides in grid:
        try:
            config = load_config(overrides, config_dir)
            job = build_job(config)
            job.check(config["phase"])
            twin, _ = jobs.setdefault(job.out.resolve(), (job, config | {"out": str(job.out)}))
            if twin.settings != job.settings:
                raise UsageError(f"another job of the grid has the folder {job.out}; use --root instead of --out")
        except UsageError as error:
            own = [line for line in overrides if "://" not in line and any(line not in other for other in grid)]
            raise UsageError(f"nothing was run; in the job {' '.join(own)}: {error}" if own else str(error)) from None
    return list(jobs.values())


def _run_missing(grid: Sequence[tuple[Job, Config]], launcher: Launcher) -> None:
    missing = [(job, config) for job, config in grid if not job.is_done(config["phase"])]
    log.info("%d jobs, %d of them still to run", len(grid), len(missing))
    with ExitStack() as servers:
        embedded = {job.model.embedded for job, _ in missing if not job.model.endpoints}
        for settings in embedded if launcher.stays_on_this_machine else ():
            from protocol.models.embedded import embedded_endpoint

            assert settings
            servers.enter_context(embedded_endpoint(settings))  # The jobs find it running and share it.
        for job, _ in missing:
            job.register()
        launcher.run([config for _, config in missing])


def _statuses(grid: Sequence[tuple[Job, Config]]) -> dict[str, Any]:
    jobs, rows = [], []
    for job, config in grid:
        if job.is_done(config["phase"]):
            result = job.result()
            status, detail = result["status"], describe_gain(result["test"]) if "test" in result else ""
        elif error := job.folder.last_error():
            status, detail = "failed", error
        else:
            status, detail = "unfinished", ""
        jobs.append({"out": str(job.out), "status": status})
        rows.append([str(job.out), status, detail])
    _print_table(rows, ["job", "status", "test result, or the error"])
    left = sum(job["status"] in ("failed", "unfinished") for job in jobs)
    print(f"{len(jobs) - left} of {len(jobs)} jobs are done" + ("; the same command runs the rest" if left else ""))
    return {"status": "failed" if left else "complete", "jobs": jobs}


def _estimates(jobs: Sequence[Job]) -> dict[str, Any]:
    costs = [estimate(job) for job in jobs]
    _print_table(
        [[cost["out"], sum(cost["requests"].values()), cost["plan"]] for cost in costs],
        ["job", "requests", "the budget buys"],
    )
    requests = sum(sum(cost["requests"].values()) for cost in costs)
    print(f"{len(jobs)} jobs, about {requests:,} requests; fewer where replies are replayed")
    return {"status": "dry_run", "jobs": costs}


def _print_table(rows: Sequence[Sequence[object]], headers: Sequence[str]) -> None:
    from tabulate import tabulate

    print(tabulate(rows, headers))
