"""The sections on start-up, and on the commands that score a team."""

from benchmarks.speed.bench import EVALUATE, REQUESTS_PER_ROW, RUN, USUAL, Bench, Run, table
from benchmarks.speed.server import Conditions

_ROWS = 100
_OTHER_FRAMEWORKS = {"sequential": "crewai", "centralized": "autogen", "decentralized": "openai_agents"}
_BASIC_PANELS = ("simple_python", "multiple", "parallel", "parallel_multiple")


def runners(bench: Bench) -> str:
    rows = []
    for team in bench.teams:
        run, baseline = _runner(bench, team), _ROWS * REQUESTS_PER_ROW[team][1] * USUAL.latency
        rows.append([team, run.requests, f"{run.seconds:.2f} s", f"{baseline:.0f} s", f"{baseline / run.seconds:.1f}x"])
    return table(["Team", "Requests", "Time", "Baseline", "Sooner"], rows)


def frameworks(bench: Bench) -> str:
    rows = []
    for team, framework in _OTHER_FRAMEWORKS.items():
        run = bench.median(f"frameworks/{framework}", [runner_module(team, framework), "--limit", _ROWS])
        times = (f"{run.first_request:.2f} s", f"{run.seconds:.2f} s")
        ratio = run.seconds / _runner(bench, team).seconds
        rows.append([f"{team}_{framework}", run.requests, run.most_in_flight, *times, f"{ratio:.1f}x"])
    return table(["Team", "Requests", "Most in flight", "First request", "Time", "Of LangGraph's"], rows)


def startup(bench: Bench) -> str:
    runner, rows = runner_module("single"), []
    commands: dict[str, list[object]] = {
        "a runner": [runner],
        "`evaluate`": [EVALUATE, "--panel", "simple_python", "--limit", 5, "--out", "out"],
        "`run`": [RUN, "--method", "gepa", "--budget", 106, "--phase", "optimize"],
    }
    for name, command in commands.items():
        folder = f"startup/{command[0]}"
        helped = bench.median(f"{folder}/help", [command[0], "--help"])
        refused = bench.median(f"{folder}/flag", [command[0], "--no-such-flag"], status=2)
        misspelled = bench.median(f"{folder}/value", [*command, "--team-size", "many"], status=2)
        times = (bench.median(f"{folder}/run", command).first_request, helped.seconds, refused.seconds)
        rows.append([name, *(f"{seconds:.2f} s" for seconds in (*times, misspelled.seconds))])
    return table(["Command", "First request", "`--help`", "Unknown flag", "Bad value"], rows)


def cpu(bench: Bench) -> str:
    """A run of one row a panel tells what is start-up. A long latency keeps the client's 256 places taken."""
    rows = []
    for team in bench.teams:
        command = [EVALUATE, "--topology", team, "--out", "out", "--panel", *_BASIC_PANELS]
        few = bench.measure(f"cpu/{team}/few", [*command, "--limit", 1])
        run = bench.measure(f"cpu/{team}/all", command, Conditions(latency=0.4))
        each = (run.cpu_seconds - few.cpu_seconds) / (run.requests - few.requests)
        rows.append([team, f"{run.requests:,}", run.most_in_flight, f"{1000 * each:.2f} ms"])
    return table(["Team", "Requests", "Most in flight", "CPU per request"], rows)


def panels(bench: Bench) -> str:
    run = bench.measure("panels", [EVALUATE, "--panel", "all", "--out", "out"], Conditions(latency=0, abstains=True))
    row = [
        "TeamTune",
        f"{run.requests:,}",
        f"{run.cpu_seconds:.1f} s",
        f"{run.seconds:.1f} s",
        f"{run.megabytes:.0f} MB",
    ]
    return table(["Harness", "Requests", "CPU", "Time", "Memory"], [row])


def runner_module(team: str, framework: str = "langgraph") -> str:
    package = f"{team}.{framework}" if team in _OTHER_FRAMEWORKS else team
    return f"topologies.{package}.bfcl.{framework}_bfcl"


def _runner(bench: Bench, team: str) -> Run:
    return bench.median(f"runners/{team}", [runner_module(team), "--limit", _ROWS])
