"""The CPU that tracing adds to a job against a scripted model: `python -m benchmarks.tracing`."""

import argparse
import gc
import json
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from optimizers.identity import Identity
from protocol.commands.build import load_team
from protocol.job import Job
from protocol.models.settings import Model
from protocol.testing.commands import clean_environment
from protocol.testing.models import PlantedModel
from protocol.testing.server import ScriptedServer
from protocol.tracing.settings import CAPTURE
from protocol.tracing.testing import Collector

_LOADED_WHEN_OFF = ("protocol.tracing", "protocol.tracing.instrumentor", "protocol.tracing.settings")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topology", default="sequential")
    parser.add_argument("--rounds", type=int, default=9, help="2 or more")
    parser.add_argument("--off-only", action="store_true", help="leave out the runs with tracing on")
    flags = parser.parse_args()
    # The job has a process to itself, so the CPU of the model and of the collector is not counted.
    with (
        ScriptedServer(PlantedModel(), record=False) as server,
        Collector() as collector,
        ProcessPoolExecutor(1, get_context("spawn")) as worker,
    ):
        on = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        modes = {"absent": None, "off": {}, "on": on, "content": on | {CAPTURE: "SPAN_ONLY"}}
        names = ["absent", "off"] if flags.off_only else list(modes)
        seconds: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
        traces: dict[str, Counter[bytes]] = {}
        for round_ in range(flags.rounds + 1):
            for name in names[::-1] if round_ % 2 else names:
                collector.spans.clear()
                spent = worker.submit(cpu_seconds, flags.topology, server.model(), modes[name]).result()
                traces[name] = Counter(span.trace_id for span in collector.spans)
                if round_:  # The first round pays for the imports.
                    seconds[name].append(spent)
    for name in names:
        print(json.dumps({"tracing": name, **figures(seconds[name], seconds["absent"], traces[name])}))


def cpu_seconds(topology: str, model: Model, variables: dict[str, str] | None) -> tuple[float, float]:
    """The CPU of a whole job, and the part of it that went on loading the switch and turning it."""
    team = load_team(f"topology={topology}")
    for name in _LOADED_WHEN_OFF:
        sys.modules.pop(name, None)
    with TemporaryDirectory() as out, patch.dict(os.environ, clean_environment(variables), clear=True):
        gc.collect()
        began = time.process_time()
        with ExitStack() as tracing:
            if variables is not None:
                tracing.enter_context(import_module("protocol.tracing").traced_by_environment())
            switch = time.process_time() - began
            Job(method=Identity(), team=team, model=model, out=Path(out)).run()
        return time.process_time() - began, switch


def figures(
    runs: list[tuple[float, float]], absent: list[tuple[float, float]], traces: Counter[bytes]
) -> dict[str, Any]:
    added = [100 * (own / base - 1) for (own, _), (base, _) in zip(runs, absent, strict=True)]
    low, middle, high = (round(value, 1) for value in quantiles(added, n=4))
    return {
        "cpu_seconds": round(median(whole for whole, _ in runs), 3),
        "added_percent": middle,
        "added_percent_quartiles": [low, high],
        "switch_ms": round(1000 * median(switch for _, switch in runs), 2),
        "spans": traces.total(),
        "largest_trace": max(traces.values(), default=0),
    }


if __name__ == "__main__":
    main()
