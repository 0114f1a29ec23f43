"""The sections on ten times the usual size."""

from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import orjson

from benchmarks.speed.bench import AGGREGATE, EVALUATE, INSTANT, RUN, Bench, Run, table
from benchmarks.speed.jobs import grid, job_command, job_folders
from protocol.bfcl.sources import basic_rows
from protocol.files import read_document, write_document
from protocol.job.folder import JobFolder

_TEAM = "sequential"
_JOBS = 1000
# Without these, a search stops at its usual length whatever the budget.
_KEEP_GOING = {
    "gepa": ["method.patience=null"],
    "mapro": ["method.rounds=100", "method.patience=100"],
    "tavo": ["method.rounds=100", "method.patience=100"],
}


def scale(bench: Bench) -> str:
    rows = [_growth(f"{method}, rollouts", partial(_search, bench, method), 600) for method in bench.methods]
    rows += [_growth("`evaluate`, rows", partial(_own_rows, bench), 1000)]
    rows += [_growth("A grid, jobs", partial(_small_jobs, bench), _JOBS // 10)]
    return table(["Work", "Size", "CPU", "Larger size", "CPU", "CPU per unit", "Memory"], rows)


def aggregate(bench: Bench) -> str:
    prepare = partial(_copy_as_seeds, job_folders(grid(bench)))
    command = [AGGREGATE, "runs", "--group-by", "method", "--out", "summary.json"]
    run = bench.measure("aggregate", command, prepare=prepare)
    cells = read_document(run.folder / "summary.json")["cells"]
    found = sum(len(cell["per_seed"]) for cell in cells)
    row = [f"{found:,}", len(cells), f"{run.seconds:.1f} s", f"{run.megabytes:.0f} MB"]
    return table(["Jobs", "Cells", "Time", "Memory"], [row])


def _growth(name: str, measure: Callable[[int], tuple[int, Run]], usual: int) -> list[str]:
    (size, run), (larger_size, larger) = measure(usual), measure(10 * usual)
    growth = (larger.cpu_seconds / larger_size) / (run.cpu_seconds / size)
    figures = (f"{size:,}", f"{run.cpu_seconds:.1f} s", f"{larger_size:,}", f"{larger.cpu_seconds:.1f} s")
    return [name, *figures, f"{growth:.2f}x", f"{larger.megabytes:.0f} MB"]


def _search(bench: Bench, method: str, budget: int) -> tuple[int, Run]:
    command = [*job_command(method, _TEAM), "--budget", budget, "--phase", "optimize", *_KEEP_GOING.get(method, ())]
    run = bench.measure(f"scale/{method}/{budget}", command, INSTANT)
    return read_document(JobFolder(run.folder / "job").optimization)["budget"]["charged"], run


def _own_rows(bench: Bench, rows: int) -> tuple[int, Run]:
    def write_rows(folder: Path) -> None:
        with (folder / "rows.jsonl").open("wb") as file:
            for number, row in enumerate(islice(cycle(basic_rows().values()), rows)):
                entry = {"question": [row.task.messages], "function": row.task.functions, "ground_truth": row.gold}
                file.write(orjson.dumps({"id": f"row_{number}", **entry}, option=orjson.OPT_APPEND_NEWLINE))

    command = [EVALUATE, "--topology", _TEAM, "--out", "out", "--panel", "rows.jsonl"]
    return rows, bench.measure(f"scale/rows/{rows}", command, INSTANT, prepare=write_rows)


def _small_jobs(bench: Bench, jobs: int) -> tuple[int, Run]:
    """Jobs of five rows a part, so that the grid's own work shows."""
    sizes = (f"{part}_size=5" for part in ("train", "validation", "test"))
    command = [RUN, "--multirun", "method=identity", f"seed=range(0,{jobs})", *sizes]
    return jobs, bench.measure(f"scale/jobs/{jobs}", command, INSTANT)


def _copy_as_seeds(originals: list[JobFolder], root: Path) -> None:
    for number, original in enumerate(islice(cycle(originals), _JOBS)):
        copy, seed = JobFolder(root / "runs" / str(number)), number // len(originals)
        for source, target in ((original.manifest, copy.manifest), (original.result, copy.result)):
            write_document(target, read_document(source) | {"optimizer_seed": seed})
