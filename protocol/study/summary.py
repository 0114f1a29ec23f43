"""A study's numbers, as summary.json holds them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from statistics import fmean, stdev
from typing import Any

from protocol.errors import require_one_of
from protocol.study.cells import Cell, FinishedJob, Study, grouped
from protocol.study.intervals import Gains, mean_gain, mean_interval
from protocol.study.significance import detectable_gain, holm, mcnemar_p

FAMILIES = ("task", "method", "none")
GROUP_FIELDS = (
    "method",
    "dataset",
    "team",
    "model",
    "topology",
    "framework",
    "team_size",
    "communication",
    "split",
    "budget",
)
# A new prompt nearly always breaks some rows, even if this study's did not.
_LEAST_BROKEN_SHARE = 0.02

Record = dict[str, Any]


def summarize(study: Study, *, family: str = "task", group_by: Sequence[str] = ()) -> Record:
    require_one_of(FAMILIES, family=family)
    for name in group_by:
        require_one_of(GROUP_FIELDS, group_by=name)
    records = [_cell_record(cell) for cell in study.cells]
    _add_holm(records, family)
    finished = [cell for cell in study.cells if cell.jobs]
    return {
        "family": family,
        "cells": records,
        "groups": _groups(study.cells, group_by),
        "comparisons": _comparisons(finished, group_by),
        "problems": study.problems,
    }


def _cell_record(cell: Cell) -> Record:
    seeds = [_seed_record(job) for job in cell.jobs]
    deltas = [seed["delta_pp"] for seed in seeds]

    def mean(key: str) -> float | None:
        return fmean(seed[key] for seed in seeds) if seeds else None

    categories = cell.jobs[0].test["by_category"] if seeds else {}
    return {
        "cell": cell.fields,
        "cell_id": cell.id,
        "method_label": cell.method_label,
        "setting_label": cell.setting_label,
        "status": "incomplete" if cell.problems else "complete",
        "problems": cell.problems,
        "per_seed": seeds,
        "macro_baseline": mean("baseline_mean"),
        "macro_deployed": mean("deployed_mean"),
        **_gain([cell.gains()] if seeds else []),
        "std_delta_pp": stdev(deltas) if len(deltas) > 1 else None,
        "per_seed_exact_mcnemar_p": [mcnemar_p(seed["fixed"], seed["broken"]) for seed in seeds],
        "fallbacks": sum(seed["fallback_reason"] is not None for seed in seeds),
        "mean_rollouts": mean("rollouts"),
        "mean_tokens": mean("tokens"),
        "detectable_delta_pp": _detectable(seeds) if seeds else None,
        "by_category": {name: _gain([cell.gains(category=name)]) for name in categories},
    }


def _seed_record(job: FinishedJob) -> Record:
    test, search = job.test, job.result["optimization"]
    pairs = list(zip(test["baseline_scores"], test["deployed_scores"], strict=True))
    return {
        "seed": job.seed,
        "folder": str(job.folder.path),
        **{key: test[key] for key in ("n", "baseline_mean", "deployed_mean", "delta_pp")},
        "fixed": pairs.count((0, 1)),
        "broken": pairs.count((1, 0)),
        "fallback_reason": job.result["selection"]["fallback_reason"],
        "stop_reason": search["stop_reason"],
        "all_proposals_rejected": search["proposals"]["all_rejected"],
        "server_warnings": job.server_warnings,
        "rollouts": job.rollouts,
        "tokens": job.tokens,
        "requests_without_token_counts": sum(c["requests_without_token_counts"] for c in search["usage"].values()),
    }


def _gain(cells: Sequence[Gains]) -> Record:
    """No gain goes without its interval and its number of rows."""
    return {
        "mean_delta_pp": mean_gain(cells) if cells else None,
        "confidence_interval_delta_pp": list(mean_interval(cells)) if cells else None,
        "n_rows": len({row_id for cell in cells for row_id in cell.row_ids}),
        "n_seeds": len({seed for cell in cells for seed in cell.seeds}),
    }


def _detectable(seeds: Sequence[Record]) -> float | None:
    rows = seeds[0]["n"]
    broken = [seed["broken"] / rows for seed in seeds if not seed["fallback_reason"]]
    return detectable_gain(rows, max(_LEAST_BROKEN_SHARE, round(fmean(broken or [0]), 2)))


def _add_holm(records: Sequence[Record], family: str) -> None:
    field = {"task": "dataset", "method": "method"}.get(family)
    for members in grouped(records, lambda record: record["cell"].get(field)).values():
        raw = [p for record in members for p in record["per_seed_exact_mcnemar_p"]]
        adjusted = iter(holm(raw) if field and raw else raw)
        for record in members:
            record["per_seed_mcnemar_p_holm"] = [next(adjusted) for _ in record["per_seed"]]


def _group_of(cell: Cell, fields: Sequence[str]) -> tuple[tuple[str, Any], ...]:
    return tuple((name, cell.method_label if name == "method" else cell.fields[name]) for name in fields)


def _groups(cells: Sequence[Cell], fields: Sequence[str]) -> list[Record]:
    """Means of cells' gains. The cells stay apart: each counts once, and is resampled as a cell."""
    return [
        {
            "group": dict(group),
            "cell_ids": [cell.id for cell in members if cell.jobs],
            "status": "incomplete" if any(cell.problems for cell in members) else "complete",
            **_gain([cell.gains() for cell in members if cell.jobs]),
        }
        for group, members in (grouped(cells, lambda cell: _group_of(cell, fields)).items() if fields else ())
    ]


def _comparisons(cells: Sequence[Cell], fields: Sequence[str]) -> list[Record]:
    """One method's gain less another's, on the rows and seeds that both have, in each setting or group."""

    def scope(cell: Cell) -> str:
        group = _group_of(cell, [name for name in fields if name not in ("method", "budget")])
        return (", ".join(f"{name}={value}" for name, value in group) or "all") if fields else cell.setting_label

    paired: dict[tuple[str, str, str], list[Gains]] = {}
    for rivals in grouped(cells, lambda cell: cell.context).values():
        for first, second in combinations(sorted(rivals, key=lambda cell: cell.method_label), 2):
            if seeds := {job.seed for job in first.jobs} & {job.seed for job in second.jobs}:
                gains = first.gains(seeds=seeds)
                difference = replace(gains, values=gains.values - second.gains(seeds=seeds).values)
                paired.setdefault((scope(first), first.method_label, second.method_label), []).append(difference)
    return [
        {"scope": where, "method": method, "against": rival, "n_cells": len(differences), **_gain(differences)}
        for (where, method, rival), differences in sorted(paired.items())
    ]
