"""Puts the report together. Every text goes through the template engine's escaping."""

import base64
import gzip
import hashlib
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import orjson
from jinja2 import Environment, PackageLoader, StrictUndefined

from protocol.errors import UsageError
from protocol.files import read_document
from protocol.study.cells import Cell, FinishedJob, Study, grouped
from protocol.study.intervals import gain_interval
from protocol.study.report import plots
from protocol.study.report.job_details import changed_rows, prompt_diffs, transfer
from protocol.study.summary import summarize
from protocol.study.tables import TABLES, notes, readable

_TEMPLATES = Environment(
    loader=PackageLoader("protocol.study.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["json"] = lambda value: "\n".join(orjson.dumps(item).decode() for item in value) or "[]"


def render_report(study: Study, title: str) -> str:
    summary = summarize(study)
    scored = [record for record in summary["cells"] if record["per_seed"]]
    script = (files("protocol.study.report") / "templates" / "unpack.js").read_text(encoding="utf-8")
    with plots.plot_style():
        figures = _figures([cell for cell in study.cells if cell.jobs], scored)
    return _TEMPLATES.get_template("page.html").render(
        title=title,
        notes=notes(summary),
        jobs=sum(len(cell.jobs) for cell in study.cells),
        verdicts=Counter(plots.verdict(record) for record in scored),
        tables={name: [readable(row) for row in TABLES[name](summary)] for name in ("cells", "comparisons")},
        cells=[_cell(cell, record) for cell, record in zip(study.cells, summary["cells"], strict=True)],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **figures,
    )


def _figures(cells: Sequence[Cell], records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    colours = plots.method_colours(sorted({cell.method_label for cell in cells}))
    jobs = [job for cell in cells for job in cell.jobs]
    before, after = _causes(jobs)
    curves = {}
    for setting, members in grouped(cells, lambda cell: cell.setting_label).items():
        lines = {cell.method_label: seeds for cell in members if (seeds := list(filter(None, map(_curve, cell.jobs))))}
        if lines:
            curves[setting] = plots.learning_curves(lines, colours)
    gaps: dict[str, list[tuple[float, float]]] = {}
    for cell in cells:
        for job in cell.jobs:
            if not job.result["selection"]["fallback_reason"]:
                gaps.setdefault(cell.method_label, []).append((_validation_gain(job), job.test["delta_pp"]))
    return {
        "forest": plots.forest(records) if records else None,
        "heat_map": plots.heat_map(records) if len(records) > 1 else None,
        "curves": curves,
        "causes": plots.failure_causes(before, after, sum(job.test["n"] for job in jobs)) if before + after else None,
        "gap": plots.validation_gap(gaps, colours) if gaps else None,
    }


def _cell(cell: Cell, record: dict[str, Any]) -> dict[str, Any]:
    before, after = _causes(cell.jobs)
    return {
        **record,
        "verdict": plots.verdict(record) if cell.jobs else "undecided",
        "causes": [(cause, before[cause], after[cause]) for cause, _ in (before + after).most_common()],
        "jobs": [_job(job, seed) for job, seed in zip(cell.jobs, record["per_seed"], strict=True)],
    }


def _job(job: FinishedJob, record: dict[str, Any]) -> dict[str, Any]:
    try:
        body = _TEMPLATES.get_template("job.html").render(diffs=prompt_diffs(job), rows=changed_rows(job), missing=None)
    except (UsageError, OSError, KeyError) as error:
        body = _TEMPLATES.get_template("job.html").render(missing=f"{type(error).__name__}: {error}")
    return {
        **record,
        "interval": gain_interval([job.test["baseline_scores"]], [job.test["deployed_scores"]]),
        "selection": job.result["selection"],
        "transfer": transfer(job),
        # Transcripts repeat themselves, so packed they take a small part of the room and no time to open.
        "packed": base64.b64encode(gzip.compress(body.encode(), compresslevel=6, mtime=0)).decode(),
    }


def _causes(jobs: Sequence[FinishedJob]) -> tuple[Counter[str], Counter[str]]:
    before, after = (
        Counter(cause for job in jobs for cause in job.test[key] if cause)
        for key in ("baseline_causes", "deployed_causes")
    )
    return before, after


def _curve(job: FinishedJob) -> list[dict[str, Any]]:
    """The scored points, the last carried on to where the search ended."""
    points = read_document(job.folder.curve)["points"] if job.folder.curve.exists() else []
    scored = [point for point in points if point["score"] is not None]
    return [*scored, {**scored[-1], "rollouts": job.rollouts, "tokens": job.tokens}] if scored else []


def _validation_gain(job: FinishedJob) -> float:
    selection = job.result["selection"]
    return float(100 * (selection["incumbent_validation_score"] - selection["baseline_validation_score"]))
