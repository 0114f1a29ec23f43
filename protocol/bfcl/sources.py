"""The 1,000 rows of the four basic categories, from the bfcl-eval package or from the hub."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import orjson

from protocol.bfcl.rows import Row
from protocol.bfcl.task import Task
from protocol.errors import UsageError, unknown
from protocol.hub import hub_file

CATEGORIES = ("simple", "multiple", "parallel", "parallel_multiple")
SOURCES = ("package", "hub")
HUB_DATASET = "gorilla-llm/Berkeley-Function-Calling-Leaderboard"
PACKAGE_DATA = Path(str(files("bfcl_eval"))) / "data"


def short_id(name: str) -> str:
    """BFCL v4 calls `simple` `simple_python`. Both spellings are accepted, of ids and of categories."""
    return name.replace("simple_python", "simple")


def read_entries(path: Path) -> list[dict[str, Any]]:
    """One of BFCL's data files, which are JSON Lines despite their ending."""
    return [orjson.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def basic_rows(source: str = "package") -> dict[str, Row]:
    return {id_: row for category in CATEGORIES for id_, row in category_rows(category, source).items()}


@cache
def category_rows(category: str, source: str = "package") -> Mapping[str, Row]:
    """One category's rows by id, in the order of their file."""
    if category not in CATEGORIES:
        raise unknown("category", category, CATEGORIES)
    gold = {entry["id"]: entry["ground_truth"] for entry in _entries("possible_answer/", category, source)}
    rows = {}
    for entry in _entries("", category, source):
        if entry["id"] not in gold:
            raise UsageError(f"row {entry['id']} of the {source} data has no accepted answers")
        task = Task(short_id(entry["id"]), category, tuple(entry["question"][0]), tuple(entry["function"]))
        rows[task.id] = Row(task, tuple(gold[entry["id"]]))
    return rows


def _entries(folder: str, category: str, source: str) -> list[dict[str, Any]]:
    if source == "package":
        path = PACKAGE_DATA / f"{folder}BFCL_v4_{'simple_python' if category == 'simple' else category}.json"
    elif source == "hub":
        advice = "--data-source package needs no network."
        path = hub_file(HUB_DATASET, f"{folder}BFCL_v3_{category}.json", repo_type="dataset", advice=advice)
    else:
        raise unknown("data source", source, SOURCES)
    return read_entries(path)
