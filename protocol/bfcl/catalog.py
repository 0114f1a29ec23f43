"""The names of the panels and of the datasets made of them. Nothing is loaded here."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from protocol.bfcl.sources import PACKAGE_DATA
from protocol.errors import UsageError, unknown

Family = Literal["simple", "multiple", "parallel", "irrelevance", "relevance", "multi_turn"]


@dataclass(frozen=True)
class Panel:
    name: str
    family: Family  # The rule that scores it.
    retired: bool = False  # Still shipped with bfcl-eval, but no longer on the leaderboard.

    @property
    def may_abstain(self) -> bool:
        """Also on the relevance panel: told to call, any team would pass it."""
        return self.family in ("irrelevance", "relevance", "multi_turn")

    @property
    def questions(self) -> Path:
        return self._file("unused_datasets/question" if self.retired else "")

    @property
    def answers(self) -> Path | None:
        if self.family in ("irrelevance", "relevance"):
            return None
        return self._file("unused_datasets/possible_answer" if self.retired else "possible_answer")

    def _file(self, folder: str) -> Path:
        return PACKAGE_DATA / folder / f"BFCL_v4_{self.name}.json"


PANELS = {
    panel.name: panel
    for panel in (
        Panel("simple_python", "simple"),
        Panel("simple_java", "simple"),
        Panel("simple_javascript", "simple"),
        Panel("multiple", "multiple"),
        Panel("parallel", "parallel"),
        Panel("parallel_multiple", "parallel"),
        Panel("irrelevance", "irrelevance"),
        Panel("live_simple", "simple"),
        Panel("live_multiple", "multiple"),
        Panel("live_parallel", "parallel"),
        Panel("live_parallel_multiple", "parallel"),
        Panel("live_relevance", "relevance"),
        Panel("live_irrelevance", "irrelevance"),
        Panel("exec_simple", "simple", retired=True),
        Panel("exec_multiple", "multiple", retired=True),
        Panel("exec_parallel", "parallel", retired=True),
        Panel("exec_parallel_multiple", "parallel", retired=True),
        Panel("sql", "simple", retired=True),
        Panel("multi_turn_base", "multi_turn"),
        Panel("multi_turn_miss_func", "multi_turn"),
        Panel("multi_turn_miss_param", "multi_turn"),
        Panel("multi_turn_long_context", "multi_turn"),
        Panel("multi_turn_composite", "multi_turn", retired=True),
    )
}

_CURRENT = tuple(name for name, panel in PANELS.items() if not panel.retired)
MIXES = {
    "bfcl": ("simple_python", "multiple", "parallel", "parallel_multiple"),
    "bfcl_live": tuple(name for name in _CURRENT if name.startswith("live_")),
    "bfcl_irrelevance": ("irrelevance", "live_irrelevance"),
    "bfcl_multi_turn": tuple(name for name in _CURRENT if name.startswith("multi_turn_")),
    "bfcl_current": _CURRENT,
    "all": tuple(PANELS),
}


def parts_of(name: str, kind: str = "dataset") -> list[str | Path]:
    """The mixes, panels and files in a name such as `bfcl_live+irrelevance`, each in its one spelling."""
    items = [name] if _is_file(name) else name.replace(",", "+").split("+")
    return list(dict.fromkeys(_part(item.strip(), kind) for item in items))


def sources_of(name: str, kind: str = "dataset") -> list[Panel | Path]:
    """The panels and files that hold a name's rows, each once."""
    sources: list[Panel | Path] = []
    for part in parts_of(name, kind):
        sources += [part] if isinstance(part, Path) else [PANELS[panel] for panel in MIXES.get(part, (part,))]
    return list(dict.fromkeys(sources))


def label_of(source: Panel | Path) -> str:
    return source.stem if isinstance(source, Path) else source.name


def _part(item: str, kind: str) -> str | Path:
    known = "simple_python" if item.lower() == "simple" else item.lower()
    if known in MIXES or known in PANELS:
        return known
    if _is_file(item):
        return Path(item).expanduser().resolve()
    if Path(item).suffix or "/" in item:
        raise UsageError(f"there is no file {item} to read rows from")
    raise unknown(kind, item, [*MIXES, *PANELS, "or the path of a file of rows"])


def _is_file(name: str) -> bool:
    """A panel's name means the panel, whatever lies in the working folder."""
    found = os.path.isfile(os.path.expanduser(name))  # noqa: PTH111, PTH113 - pathlib raises on a long list
    return found and name not in MIXES and name not in PANELS
