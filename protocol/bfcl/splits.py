"""Draws train, validation and test rows. `python -m protocol.bfcl.splits` rewrites the stored splits."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from protocol.bfcl.rows import Row
from protocol.bfcl.sources import HUB_DATASET, basic_rows
from protocol.errors import UsageError, require_at_least, unknown
from protocol.files import write_atomically
from protocol.resources import SPLITS

KINDS = ("default", "large", "published")
EVAL_IDS = SPLITS.parent / "benchmarks" / "bfcl" / "bfcl_eval_ids.json"

Split = dict[str, list[str]]  # Row ids under "train", "validation" and "test".


@dataclass(frozen=True)
class SplitRule:
    kind: str = "default"
    seed: int = 0
    train: int = 150
    validation: int = 50
    test: int = 100

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise unknown("split", self.kind, KINDS)
        require_at_least(0, split_seed=self.seed)
        require_at_least(1, train_size=self.train, validation_size=self.validation, test_size=self.test)

    @property
    def stored_at(self) -> Path | None:
        return SPLITS / f"bfcl_{self.kind}.json" if self == SplitRule(self.kind) else None


def request_key(row: Row) -> str:
    """Equal for two rows that ask the same thing but for spacing, punctuation and letter case."""
    text = "".join(message["content"] for message in row.task.messages)
    return "".join(filter(str.isalnum, text)).lower()


def draw_split(rows: Mapping[str, Row], rule: SplitRule) -> Split:
    ranked = sorted(rows.values(), key=lambda row: _rank(rule.seed, row.id))
    test = _stratified(ranked, rule.test)
    test_ids, drawn = {row.id for row in test}, {request_key(row) for row in test}
    wanted = rule.train + rule.validation
    search: list[Row] = []
    for row in ranked:
        if len(search) == wanted:
            break
        if row.id not in test_ids and (rule.kind == "published" or request_key(row) not in drawn):
            search.append(row)
            drawn.add(request_key(row))
    if len(search) < wanted:
        raise UsageError(
            f"only {len(search)} distinct rows are left beside {len(test)} test rows, "
            f"but train_size and validation_size ask for {wanted}"
        )
    if rule.kind == "large":
        searched = {request_key(row) for row in search}
        test = [row for row in ranked if request_key(row) not in searched]
    parts = {"train": search[: rule.train], "validation": search[rule.train :], "test": test}
    return {name: [row.id for row in part] for name, part in parts.items()}


def stored_files() -> dict[Path, dict[str, Any]]:
    """What each generated file should hold."""
    rows = basic_rows()
    documents: dict[Path, dict[str, Any]] = {
        SPLITS / f"bfcl_{kind}.json": {
            "dataset": "bfcl",
            "split_seed": 0,
            **draw_split(rows, SplitRule(kind)),
        }
        for kind in KINDS
    }
    ids = draw_split(rows, SplitRule())["test"]
    sample = "stratified 40/20/20/20 over simple, multiple, parallel and parallel_multiple; split seed 0"
    documents[EVAL_IDS] = {
        "dataset": "bfcl",
        "sample": sample,
        "n": len(ids),
        "source": HUB_DATASET,
        "ids": ids,
    }
    return documents


def _rank(seed: int, row_id: str) -> str:
    return hashlib.sha256(f"{seed}|bfcl|{row_id}".encode()).hexdigest()


def _stratified(ranked: Sequence[Row], size: int) -> list[Row]:
    """The first rows of each category, in proportion to its size; the largest remainders round up."""
    sizes = Counter(row.category for row in ranked)
    quotas = {category: size * count // len(ranked) for category, count in sizes.items()}
    by_remainder = sorted(sizes, key=lambda category: (-(size * sizes[category] % len(ranked)), category))
    for category in by_remainder[: size - sum(quotas.values())]:
        quotas[category] += 1
    chosen = []
    for row in ranked:
        if quotas[row.category]:
            quotas[row.category] -= 1
            chosen.append(row)
    return chosen


if __name__ == "__main__":
    for path, document in stored_files().items():
        write_atomically(path, orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
