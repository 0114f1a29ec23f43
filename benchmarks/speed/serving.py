"""The sections on a server with limited capacity: its queue and its prefix cache."""

from collections.abc import Sequence
from dataclasses import replace

from benchmarks.speed.bench import Bench, table
from benchmarks.speed.jobs import job_command
from benchmarks.speed.scoring import runner_module
from benchmarks.speed.server import CACHE_TOKENS, Conditions

# Nine replies in ten take from 16 to 230 ms, and the mean is 83 ms.
_LIMITED = Conditions(latency=0.06, spread=0.8, capacity=32)


def queue(bench: Bench) -> str:
    debate = [runner_module("decentralized"), "--limit", 300]
    commands: dict[str, Sequence[object]] = {
        "sequential runner, 400 rows": [runner_module("sequential"), "--limit", 400],
        "decentralized runner, 300 rows": debate,
        "the same, 1,024 in flight and a timeout of 1.5 s": [*debate, "--concurrency", 1024, "model.timeout=1.5"],
        "mapro on independent": job_command("mapro", "independent"),
    }
    rows = []
    for number, (name, command) in enumerate(commands.items()):
        run = bench.measure(f"queue/{number}", [*command, "--model", "qwen"], _LIMITED)
        full = run.full_seconds / (run.last_request - run.first_request)
        rows.append([name, f"{run.requests:,}", f"{full:.1%}", f"{run.longest_wait:.1f} s", run.abandoned])
    return table(["Work", "Requests", "Server full", "Longest wait", "Timed out"], rows)


def prefixes(bench: Bench) -> str:
    conditions, rows = replace(_LIMITED, latency=0.01, prefix_cache=True), []
    for team in bench.teams:
        run = bench.measure(f"prefixes/{team}", job_command("mipro", team), conditions)
        rows.append([team, f"{run.cache_hits:.0%}", f"{run.cache_hits_if_unlimited:.0%}"])
    return table(["Team", f"Cache of {CACHE_TOKENS:,} tokens", "Unlimited cache"], rows)
