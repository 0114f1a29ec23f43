"""The sections on jobs: their time, their chains of dependent requests, their requests, and resuming them."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.speed.bench import INSTANT, REQUESTS_PER_ROW, RUN, USUAL, Bench, Run, table
from protocol.errors import TeamTuneError
from protocol.files import read_document, read_journal
from protocol.job.folder import JobFolder

_ALLOWED_OVER_CHAIN = 1.3
_RESUMED_TEAM = "centralized"  # It has the most steps to replay.
_LOST_REPLIES = 1


def jobs(bench: Bench) -> str:
    rows, speedups, ratios = [], [], []
    for method, team in product(bench.methods, bench.teams):
        run = bench.measure(f"jobs/{method}/{team}", job_command(method, team))
        result = read_document(run.folder / "job" / "result.json")
        baseline = USUAL.latency * baseline_requests(result)
        stepped = _chain(bench, method, team)
        if differing_jobs(run, stepped):
            raise TeamTuneError(f"{run.folder} and {stepped.folder} differ; if the code has changed, use --again")
        chain = USUAL.latency * stepped.steps
        speedups.append(baseline / run.seconds)
        ratios.append((run.seconds - run.first_request) / chain)
        counts = (result["optimization"]["budget"]["charged"], f"{run.requests:,}")
        times = (f"{seconds:.1f} s" for seconds in (run.seconds, run.first_request, chain))
        rows.append([method, team, *counts, *times, f"{ratios[-1]:.2f}x", f"{speedups[-1]:.1f}x"])
    headers = ["Method", "Team", "Rollouts", "Requests", "Time", "Start-up", "Chain", "Of the chain", "Sooner"]
    within = sum(ratio <= _ALLOWED_OVER_CHAIN for ratio in ratios)
    return (
        f"{table(headers, rows)}\n\nGeometric mean: {geometric_mean(speedups):.1f}x sooner than the baseline. "
        f"{within} of {len(rows)} jobs are within {_ALLOWED_OVER_CHAIN}x of their chain, plus start-up."
    )


def chains(bench: Bench) -> str:
    rows = [[method, *(_chain(bench, method, team).steps for team in bench.teams)] for method in bench.methods]
    return table(["Method", *bench.teams], rows)


def requests(bench: Bench, overrides: Sequence[str] = ()) -> str:
    reused, unreused = (grid(bench, [f"reuse={switch}", *overrides]) for switch in ("true", "false"))
    if differing := differing_jobs(reused, unreused):
        raise TeamTuneError(f"reuse changed the results of {', '.join(differing)}")
    results = [read_document(folder.result) for folder in job_folders(reused)]
    baseline = unreused.task_requests + sum(map(_unused_follow_ups, results))
    keys = {record["key"] for folder in job_folders(reused) for record in read_journal(folder.replies)}
    counts = {
        "Baseline": baseline,
        "Sent with `reuse=false`": unreused.task_requests,
        "Sent by default": reused.task_requests,
        "Distinct in the whole grid": len(keys) - reused.reflection_requests,
    }
    rows = [[name, f"{count:,}", f"{count / baseline:.1%}"] for name, count in counts.items()]
    verdict = f"All {len(results)} jobs have the same results with and without reuse."
    return f"{table(['Grid', 'Task-model requests', 'Of the baseline'], rows)}\n\n{verdict}"


def resume(bench: Bench) -> str:
    rows = []
    for method in bench.methods:
        command = [*job_command(method, _RESUMED_TEAM), "--phase", "optimize"]
        whole = bench.measure(f"resume/{method}/whole", command, INSTANT)
        run = bench.measure(f"resume/{method}/rest", command, prepare=partial(_copy_nearly_finished, whole.folder))
        rows.append([method, f"{whole.requests - run.requests:,}", run.requests, f"{run.seconds:.1f} s"])
    return table(["Method", "Stored replies", "Sent", "Time"], rows)


def job_command(method: str, team: str) -> list[str]:
    return [RUN, "--method", method, "--topology", team, "--out", "job"]


def grid(bench: Bench, overrides: Sequence[str] = ("reuse=true",)) -> Run:
    axes = (f"method={','.join(bench.methods)}", f"topology={','.join(bench.teams)}")
    return bench.measure(f"requests/{overrides[0]}", [RUN, "--multirun", *axes, *overrides], INSTANT)


def job_folders(run: Run) -> list[JobFolder]:
    return [JobFolder(path.parent) for path in sorted(run.folder.rglob("result.json"))]


def differing_jobs(first: Run, second: Run) -> list[str]:
    pairs = zip(job_folders(first), job_folders(second), strict=True)
    return [str(one.path) for one, other in pairs if _outcome(one) != _outcome(other)]


def baseline_requests(result: dict[str, Any]) -> int:
    """Of a harness that reuses nothing, for the same rollouts, judgments and reflections."""
    usage = result["optimization"]["usage"]
    return _asked([usage["judge"], usage["reflection"], *_team_usage(result)]) + _unused_follow_ups(result)


def _chain(bench: Bench, method: str, team: str) -> Run:
    """With no limit on the requests in flight, since a request that waits for a place depends on nothing."""
    command = [*job_command(method, team), "--concurrency", "100000"]
    return bench.measure(f"chains/{method}/{team}", command, replace(INSTANT, lockstep=True))


def _unused_follow_ups(result: dict[str, Any]) -> int:
    ours, theirs = REQUESTS_PER_ROW[result["cell"]["topology"]]
    return _asked(_team_usage(result)) * (theirs - ours) // ours


def _team_usage(result: dict[str, Any]) -> Iterator[dict[str, int]]:
    yield from (result["optimization"]["usage"]["task"], result["selection"]["usage"], result["test"]["usage"])


def _asked(usages: Iterable[dict[str, int]]) -> int:
    return sum(usage["requests_sent"] + usage["requests_replayed"] for usage in usages)


def _outcome(folder: JobFolder) -> list[object]:
    documents = (read_document(path) for path in (folder.optimization, folder.curve, folder.selection, folder.test))
    return [*(document | {"elapsed_seconds": None} for document in documents), folder.transcripts.read_bytes()]


def _copy_nearly_finished(source: Path, target: Path) -> None:
    """The job as a crash just before the end of its search leaves it."""
    folder = JobFolder(Path(shutil.copytree(source / "job", target / "job")))
    folder.optimization.unlink()
    folder.replies.write_bytes(b"".join(folder.replies.read_bytes().splitlines(keepends=True)[:-_LOST_REPLIES]))
