"""The rows of a job, split three ways."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import orjson

from protocol.bfcl.rows import Row
from protocol.bfcl.sources import basic_rows
from protocol.bfcl.splits import Split, SplitRule, draw_split
from protocol.hashing import digest

Part = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class Dataset:
    name: str = "bfcl"
    source: str = "package"
    split: SplitRule = field(default_factory=SplitRule)

    def rows(self, part: Part) -> tuple[Row, ...]:
        return tuple(self._rows[row_id] for row_id in self._ids[part])

    def size(self, part: Part) -> int:
        return len(self._ids[part])

    @cached_property
    def identity(self) -> dict[str, Any]:
        content = {
            part: [
                (row.id, row.task.messages, row.task.functions, row.gold)
                for row in map(self._rows.__getitem__, self._ids[part])
            ]
            for part in ("train", "validation", "test")
        }
        return {
            "name": self.name,
            "source": self.source,
            "split": asdict(self.split),
            "hash": digest(content),
        }

    @cached_property
    def _rows(self) -> Mapping[str, Row]:
        return basic_rows(self.source)

    @cached_property
    def _ids(self) -> Split:
        # The stored ids keep the standard splits the same for both sources, whose texts differ a little.
        if stored := self.split.stored_at:
            ids: Split = orjson.loads(stored.read_bytes())
            return ids
        return draw_split(self._rows, self.split)
