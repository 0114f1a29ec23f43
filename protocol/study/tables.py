"""A study's summary as tables: plain text, Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import Any

from tabulate import tabulate

Record = dict[str, Any]

_TOO_COARSE_POINTS = 5
_STARTS_A_FORMULA = ("=", "+", "-", "@")
_MARKDOWN_SYNTAX = re.compile(r"[\\|<>*`\[\]&]|(?<!\w)_|_(?!\w)")
_TABULATE_STYLES = {"text": "simple", "markdown": "pipe", "latex": "latex_booktabs"}
# Tables for people show these as one column; CSV keeps the numbers apart.
_INTERVAL = ("low", "high")
_NUMBER_FORMATS = {
    "baseline": "{:.1%}",
    "deployed": "{:.1%}",
    "gain": "{:+.1f}",
    "difference": "{:+.1f}",
    "sd": "{:.1f}",
    "least Holm p": "{:.3f}",
    "detectable": "{:.1f}",
    "rollouts": "{:,.0f}",
    "tokens": "{:,.0f}",
}


def _gain_columns(record: Record, name: str = "gain") -> Record:
    low, high = record["confidence_interval_delta_pp"] or (None, None)
    return {
        name: record["mean_delta_pp"],
        "low": low,
        "high": high,
        "rows": record["n_rows"],
        "seeds": record["n_seeds"],
    }


def _cells(summary: Record) -> list[Record]:
    return [
        {
            "setting": cell["setting_label"],
            "method": cell["method_label"],
            "baseline": cell["macro_baseline"],
            "deployed": cell["macro_deployed"],
            **_gain_columns(cell),
            "sd": cell["std_delta_pp"],
            "least Holm p": min(cell["per_seed_mcnemar_p_holm"], default=None),
            "detectable": cell["detectable_delta_pp"],
            "kept seed": cell["fallbacks"],
            "rollouts": cell["mean_rollouts"],
            "tokens": None
            if any(s["requests_without_token_counts"] for s in cell["per_seed"])
            else cell["mean_tokens"],
            "status": cell["status"],
        }
        for cell in summary["cells"]
    ]


def _categories(summary: Record) -> list[Record]:
    return [
        {"setting": cell["setting_label"], "method": cell["method_label"], "category": name, **_gain_columns(gain)}
        for cell in summary["cells"]
        for name, gain in cell["by_category"].items()
    ]


def _groups(summary: Record) -> list[Record]:
    return [
        {**group["group"], **_gain_columns(group), "cells": len(group["cell_ids"]), "status": group["status"]}
        for group in summary["groups"]
    ]


def _comparisons(summary: Record) -> list[Record]:
    return [
        {
            "setting": pair["scope"],
            "method": pair["method"],
            "against": pair["against"],
            **_gain_columns(pair, "difference"),
        }
        for pair in summary["comparisons"]
    ]


TABLES: dict[str, Callable[[Record], list[Record]]] = {
    "cells": _cells,
    "groups": _groups,
    "categories": _categories,
    "comparisons": _comparisons,
}


def render(summary: Record, style: str, tables: Sequence[str]) -> str:
    """A CSV file holds the first table alone."""
    if style == "csv":
        return _csv(TABLES[tables[0]](summary))
    parts = [_table(rows, style) for name in tables if (rows := TABLES[name](summary))]
    remarks = [_one_line(note) for note in notes(summary)]
    if style == "latex":
        remarks = [f"% {note}" for note in remarks]
    elif style == "markdown":
        remarks = [f"- {_markdown(note)}" for note in remarks]
    return "\n\n".join([*parts, "\n".join(remarks)]).rstrip() + "\n"


def notes(summary: Record) -> list[str]:
    """What a reader must know beside the numbers."""
    found = [*summary["problems"], *_unequal_budgets(summary["cells"])]
    undecided = []
    for cell in summary["cells"]:
        name = f"{cell['method_label']} on {cell['setting_label']}"
        found += [f"{name}: {problem}" for problem in cell["problems"]]
        warnings = dict.fromkeys(warning for seed in cell["per_seed"] for warning in seed["server_warnings"])
        found += [f"{name} was scored under a warning. {warning}" for warning in warnings]
        if blind := sum(seed["all_proposals_rejected"] for seed in cell["per_seed"]):
            found.append(
                f"{name}: every proposal that a model wrote was rejected in {blind} of {cell['n_seeds']} seeds"
            )
        if starved := sum(seed["stop_reason"] == "budget_too_small" for seed in cell["per_seed"]):
            found.append(f"{name}: the budget was too small for any search in {starved} of {cell['n_seeds']} seeds")
        low, high = cell["confidence_interval_delta_pp"] or (1, 1)
        coarse = (cell["detectable_delta_pp"] or 100) > _TOO_COARSE_POINTS
        if low <= 0 <= high and coarse and cell["cell"]["split"] != "large":
            undecided.append(cell)
    if undecided:
        found.append(
            f"In {len(undecided)} of {len(summary['cells'])} cells the interval holds 0 and the test rows are too few "
            f"to detect a gain of {_TOO_COARSE_POINTS} points. --split large has more."
        )
    return found


def _unequal_budgets(cells: Sequence[Record]) -> list[str]:
    """A label names the budget only where one method had several, yet methods are compared across budgets."""
    budgets = {cell["method_label"]: cell["cell"]["budget"] for cell in cells if cell["mean_rollouts"]}
    unnamed = [f"{label} had {budget}" for label, budget in sorted(budgets.items()) if "budget=" not in label]
    return [f"The methods' budgets differ: {', '.join(unnamed)}."] if unnamed and len({*budgets.values()}) > 1 else []


def readable(row: Record) -> dict[str, str]:
    shown = {}
    for name, value in row.items():
        if name == "low":
            shown["95% interval"] = "" if value is None else f"{value:+.1f} to {row['high']:+.1f}"
        elif name not in _INTERVAL:
            shown[name] = "" if value is None else _one_line(_NUMBER_FORMATS.get(name, "{}").format(value))
    return shown


def _table(rows: Sequence[Record], style: str) -> str:
    escape = _markdown if style == "markdown" else str
    shown = [{name: escape(text) for name, text in readable(row).items()} for row in rows]
    alignment = ["left" if isinstance(rows[0].get(name), str) else "right" for name in shown[0]]
    return tabulate(shown, "keys", _TABULATE_STYLES[style], disable_numparse=True, colalign=alignment)


def _csv(rows: Sequence[Record]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for values in [*(list(row) for row in rows[:1]), *(list(row.values()) for row in rows)]:
        writer.writerow(_inert(value) if isinstance(value, str) else value for value in values)
    return text.getvalue()


def _inert(text: str) -> str:
    """Spreadsheets run a cell that starts like a formula, and some split cells at semicolons."""
    text = _one_line(text).replace(";", ",")
    return f"'{text}" if text.startswith(_STARTS_A_FORMULA) else text


def _markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(lambda match: f"\\{match[0]}", text)


def _one_line(text: str) -> str:
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())
