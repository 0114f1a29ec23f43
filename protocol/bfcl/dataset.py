"""The rows of a job, split three ways."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import orjson

from protocol.bfcl.catalog import Panel, parts_of, sources_of
from protocol.bfcl.rows import Row
from protocol.bfcl.sources import SOURCES, basic_rows
from protocol.bfcl.splits import STANDARD_SIZES, Split, SplitRule, draw_split
from protocol.errors import UsageError, unknown
from protocol.hashing import digest

Part = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class Dataset:
    name: str = "bfcl"  # A mix, a panel or a file of rows, or several of them joined by `+`.
    source: str = "package"
    split: SplitRule = field(default_factory=SplitRule)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise UsageError(f"a dataset's name is one text, such as live_simple+irrelevance, not {self.name!r}")
        if self.source not in SOURCES:
            raise unknown("data source", self.source, SOURCES)
        if not self._is_basic and self.source != "package":
            raise UsageError(f"--data-source {self.source} holds the bfcl dataset only, not {self.label}")
        if not self._is_basic and self.split.kind == "published":
            raise UsageError(f"the published split is of the bfcl dataset; {self.label} has default and large")

    @cached_property
    def label(self) -> str:
        """Its name in folders and tables. Neither the order of a list nor a file's folder matters."""
        return "+".join(sorted(part.stem if isinstance(part, Path) else part for part in self._parts))

    @cached_property
    def sources(self) -> list[Panel | Path]:
        return sources_of(self.name)

    @property
    def may_abstain(self) -> bool:
        """Whether teams are told that they may make no call. It is the same for every row."""
        return next(iter(self._rows.values())).task.may_abstain

    def rows(self, part: Part) -> tuple[Row, ...]:
        return tuple(self._rows[row_id] for row_id in self._ids[part])

    def size(self, part: Part) -> int:
        return len(self._ids[part])

    @cached_property
    def identity(self) -> dict[str, Any]:
        content = {part: [self._rows[row_id].content for row_id in self._ids[part]] for part in STANDARD_SIZES}
        sizes = self.split.sizes if self._is_basic else {part: len(rows) for part, rows in content.items()}
        return {
            "name": self.label,
            "source": self.source,
            "split": {"kind": self.split.kind, "seed": self.split.seed, **sizes},
            "hash": digest(content),
            **({"may_abstain": True} if self.may_abstain else {}),
        }

    @cached_property
    def _parts(self) -> list[str | Path]:
        return parts_of(self.name)

    @property
    def _is_basic(self) -> bool:
        return self._parts == ["bfcl"]

    @cached_property
    def _rows(self) -> Mapping[str, Row]:
        if self._is_basic:
            return basic_rows(self.source)
        from protocol.bfcl.panels import mixed_rows

        return {row.id: row for row in mixed_rows(self.sources)}

    @cached_property
    def _ids(self) -> Split:
        if not self._is_basic:
            from protocol.bfcl.relatives import draw_related_split

            return draw_related_split(self._rows.values(), self.split)
        # The stored ids keep the standard splits the same for both sources, whose texts differ a little.
        if stored := self.split.stored_at:
            ids: Split = orjson.loads(stored.read_bytes())
            return ids
        return draw_split(self._rows, self.split)
