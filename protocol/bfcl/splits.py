"""Draws train, validation and test rows. `python -m protocol.bfcl.splits` rewrites the stored splits."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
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

STANDARD_SIZES = {"train": 150, "validation": 50, "test": 100}

Split = dict[str, list[str]]  # Row ids under "train", "validation" and "test".


@dataclass(frozen=True)
class SplitRule:
    """A size of None is automatic: the standard one, or that share of a dataset too small for it."""

    kind: str = "default"
    seed: int = 0
    train: int | None = None
    validation: int | None = None
    test: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise unknown("split", self.kind, KINDS)
        require_at_least(0, split_seed=self.seed)
        require_at_least(1, **{f"{part}_size": size for part, size in self.given_sizes.items()})

    @property
    def given_sizes(self) -> dict[str, int]:
        return {part: size for part in STANDARD_SIZES if (size := getattr(self, part)) is not None}

    @property
    def sizes(self) -> dict[str, int]:
        return STANDARD_SIZES | self.given_sizes

    @property
    def stored_at(self) -> Path | None:
        return SPLITS / f"bfcl_{self.kind}.json" if self.seed == 0 and self.sizes == STANDARD_SIZES else None


def request_key(row: Row) -> str:
    """Equal for two rows that ask the same thing but for spacing, punctuation and letter case."""
    text = "".join(message["content"] for message in row.task.messages if message["role"] == "user")
    return "".join(filter(str.isalnum, text)).lower()


def draw_split(rows: Mapping[str, Row], rule: SplitRule) -> Split:
    """The split of the `bfcl` dataset, in which rows are related by their request alone."""
    ranked, sizes = in_rank_order(rows.values(), rule.seed), rule.sizes
    test = stratified(ranked, sizes["test"])
    test_ids, drawn = {row.id for row in test}, {request_key(row) for row in test}
    wanted = sizes["train"] + sizes["validation"]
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
    parts = {"train": search[: sizes["train"]], "validation": search[sizes["train"] :], "test": test}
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


def in_rank_order(rows: Iterable[Row], seed: int) -> list[Row]:
    return sorted(rows, key=lambda row: hashlib.sha256(f"{seed}|bfcl|{row.id}".encode()).hexdigest())


def stratified(ranked: Sequence[Row], size: int) -> list[Row]:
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
