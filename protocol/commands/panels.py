"""The evaluate command: a table on stderr, one JSON line on stdout, and a folder for each panel."""

import argparse
import asyncio
import gc
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import orjson
from tabulate import tabulate

from protocol.bfcl.catalog import MIXES, PANELS, Panel, label_of, sources_of
from protocol.bfcl.panels import require_distinct_labels, source_rows
from protocol.commands.build import build_model, build_prompts, build_team
from protocol.commands.config import load_config
from protocol.commands.flags import overrides_of
from protocol.commands.process import start_logging
from protocol.commands.transfer import finished_job
from protocol.commands.unused import CHOICE_OF_ROWS, refuse_unused
from protocol.errors import UsageError, require_at_least
from protocol.evaluation import Evaluation, evaluate_control, evaluate_together
from protocol.files import read_document, write_document
from protocol.scoresheet import SUMMARY

Figures = dict[str, dict[str, Any]]  # By panel.

_OVERRIDE = re.compile(r"[+~]*[\w.]+=")


def run_evaluate(arguments: argparse.Namespace) -> int:
    if arguments.limit is not None:
        require_at_least(1, limit=arguments.limit)
    # --panel takes every word up to the next flag, overrides included.
    strays = [word for word in arguments.panel if _OVERRIDE.match(word)]
    names = [word for word in arguments.panel if word not in strays]
    overrides = [*overrides_of(arguments), *strays]
    refuse_unused(overrides, *(() if arguments.job else (*CHOICE_OF_ROWS, "data_source")))
    with redirect_stdout(sys.stderr):  # Libraries and plug-ins print; stdout is for the result alone.
        line = _transfer(arguments, names, overrides) if arguments.job else _panels(arguments, names, overrides)
    print(orjson.dumps(line).decode())
    return 0


def _panels(arguments: argparse.Namespace, names: list[str], overrides: list[str]) -> dict[str, Any]:
    config = load_config(overrides, arguments.config_dir)
    start_logging(config["log_level"], quiet=config["quiet"])
    sources = _sources([*names, *([arguments.dataset] if arguments.dataset else [])])
    if not sources:
        raise UsageError(f"choose a --panel ({', '.join([*MIXES, *PANELS])}, or a file of rows), or a --job")
    if (out := arguments.out) is None:
        raise UsageError("say where the results go: --out DIR")
    panels = {label_of(source): source_rows(source)[: arguments.limit] for source in sources}
    gc.freeze()  # The rows live to the end, and the collector would walk them again and again.
    if arguments.control:
        title = f"the {arguments.control} control, which qualifies the scorer and involves no model"
        tallies = asyncio.run(evaluate_control(arguments.control, panels, out))
    else:
        team, model = build_team(config), build_model(config)
        title = f"{team.name}, model {model.label}"
        shared = {"team": team, "bundle": build_prompts(config, team), "model": model, "seed": config["seed"]}
        evaluations = [Evaluation(name=name, rows=rows, out=out / name, **shared) for name, rows in panels.items()]
        tallies = asyncio.run(evaluate_together(evaluations, out, progress=not config["quiet"]))
    figures = {name: tally.as_dict() for name, tally in zip(panels, tallies, strict=True)}
    _add_panels(out / SUMMARY, figures)
    if not config["quiet"]:
        print(f"{title}: {out}\n{_score_table(figures)}")
    return {"panels": figures, "out": str(out)}


def _transfer(arguments: argparse.Namespace, names: list[str], overrides: list[str]) -> dict[str, Any]:
    job, config = finished_job(arguments.job, overrides, arguments.config_dir, arguments.dataset)
    start_logging(config["log_level"], quiet=config["quiet"])
    sources = _sources(names) or [panel for panel in PANELS.values() if panel not in job.dataset.sources]
    out = arguments.out or arguments.job / "transfer"
    figures = asyncio.run(job.compare(sources, out, limit=arguments.limit, progress=not config["quiet"]))
    _add_panels(arguments.job / "transfer.json", figures)
    if not config["quiet"]:
        print(f"seed and deployed prompts of {arguments.job}, on rows unrelated to those it was tuned on")
        print(_gain_table(figures))
    return {"panels": figures, "out": str(out)}


def _sources(names: Sequence[str]) -> list[Panel | Path]:
    sources = list(dict.fromkeys(source for name in names for source in sources_of(name, "panel")))
    require_distinct_labels(sources)
    return sources


def _add_panels(path: Path, figures: Figures) -> None:
    """Panels that an earlier command scored stay in the file."""
    earlier = read_document(path).get("panels", {}) if path.exists() else {}
    write_document(path, {"panels": earlier | figures})


def _score_table(figures: Figures) -> str:
    rows = [
        [name, panel["n"], panel["correct"], f"{panel['accuracy']:.1%}", panel["invalid_responses"], _top_cause(panel)]
        for name, panel in figures.items()
    ]
    return _table(["panel", "rows", "right", "score", "invalid", "most common cause"], rows)


def _top_cause(panel: Mapping[str, Any]) -> str:
    return next((f"{cause} ({count})" for cause, count in panel["causes"].items()), "")


def _gain_table(figures: Figures) -> str:
    rows = [
        [
            *(name, panel["n"], f"{panel['baseline_mean']:.1%}", f"{panel['deployed_mean']:.1%}"),
            *(f"{panel['delta_pp']:+.1f}", "{:+.1f} to {:+.1f}".format(*panel["interval_pp"])),
            *(panel["fixed"], panel["broken"]),
        ]
        for name, panel in figures.items()
    ]
    return _table(["panel", "rows", "seed", "deployed", "points", "95% interval", "fixed", "broken"], rows)


def _table(headers: list[str], rows: list[list[Any]]) -> str:
    return tabulate(rows, headers, disable_numparse=True, colalign=["left", *["right"] * (len(headers) - 1)])
