"""Finds job folders and groups them into cells: jobs that differ in nothing but their seed."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from protocol.errors import UsageError
from protocol.files import read_document
from protocol.hashing import digest
from protocol.identity import WARNINGS_FILE, differences, kept_warnings
from protocol.job.folder import JobFolder
from protocol.study.intervals import Gains

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

# The settings that say how a search was made. The others say what it was made on.
_SEARCH_SETTINGS = ("method", "budget")
_SHOWN_CHARACTERS = 24
_MOST_KEYS_IN_FULL = 2


@dataclass(frozen=True)
class FinishedJob:
    folder: JobFolder
    result: dict[str, Any]

    @property
    def seed(self) -> int:
        return int(self.result["optimizer_seed"])

    @property
    def test(self) -> dict[str, Any]:
        return dict(self.result["test"])

    @property
    def server_warnings(self) -> list[str]:
        return kept_warnings(self.folder.path / WARNINGS_FILE)

    @property
    def rollouts(self) -> int:
        return int(self.result["optimization"]["budget"]["charged"])

    @property
    def tokens(self) -> int:
        """Of the search, on all its models."""
        usage = self.result["optimization"]["usage"].values()
        return sum(counts["prompt_tokens"] + counts["completion_tokens"] for counts in usage)


@dataclass(eq=False)
class Cell:
    id: str
    fields: dict[str, Any]  # The `cell` of its jobs: method, dataset, team, model and so on.
    settings: dict[str, Any]
    jobs: list[FinishedJob] = field(default_factory=list)  # One for each finished seed, in order.
    problems: list[str] = field(default_factory=list)
    method_label: str = ""  # The method, with the knobs that tell it from others of its name in the study.
    setting_label: str = ""  # Likewise for the team, dataset and model.

    @property
    def label(self) -> str:
        return f"{self.method_label} on {self.setting_label}"

    @cached_property
    def context(self) -> str:
        """Equal for cells that can be compared row by row."""
        return digest({key: value for key, value in self.settings.items() if key not in _SEARCH_SETTINGS})

    def gains(self, *, seeds: Iterable[int] | None = None, category: str | None = None) -> Gains:
        wanted = {job.seed for job in self.jobs} if seeds is None else set(seeds)
        tests = {job.seed: job.test for job in self.jobs if job.seed in wanted}
        first = next(iter(tests.values()))
        columns = [n for n, name in enumerate(first["categories"]) if category in (None, name)]
        values = np.array([np.subtract(t["deployed_scores"], t["baseline_scores"]) for t in tests.values()], np.float32)
        return Gains(values[:, columns], tuple(tests), tuple(first["example_ids"][n] for n in columns))


@dataclass(frozen=True)
class Study:
    cells: list[Cell]
    problems: list[str]  # Folders that belong to no cell, because their job.json is missing or damaged.


def load_study(roots: Sequence[Path]) -> Study:
    cells: dict[str, Cell] = {}
    strays = []
    for folder in _job_folders(roots):
        try:
            manifest = read_document(folder.manifest)
            settings = {key: value for key, value in manifest["settings"].items() if key != "seed"}
            cell = cells.setdefault(manifest["cell_id"], Cell(manifest["cell_id"], manifest["cell"], settings))
            _add_job(cell, folder, manifest["optimizer_seed"])
        except (UsageError, OSError, KeyError) as error:
            strays.append(f"{folder.path}: {_failure(folder) or f'its job.json cannot be read: {error}'}")
    if not cells:
        raise UsageError("\n".join([f"no job was found under {', '.join(map(str, roots))}", *strays]))
    for cell in cells.values():
        cell.jobs.sort(key=lambda job: job.seed)
    _label(list(cells.values()))
    return Study(sorted(cells.values(), key=lambda cell: (cell.setting_label, cell.method_label)), strays)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _job_folders(roots: Sequence[Path]) -> Iterator[JobFolder]:
    seen = set()
    for root in roots:
        if not root.is_dir():
            raise UsageError(f"{root} is not a folder")
        for path, subfolders, names in os.walk(root, followlinks=True):
            real = Path(path).resolve()
            subfolders[:] = [] if real in seen else sorted(name for name in subfolders if not name.startswith("."))
            if real not in seen and {"job.json", "result.json", "failure.json"} & set(names):
                yield JobFolder(Path(path))
            seen.add(real)


def _add_job(cell: Cell, folder: JobFolder, seed: int) -> None:
    if not folder.result.exists():
        cell.problems.append(f"seed {seed} {_failure(folder) or 'is unfinished'} ({folder.path})")
    elif twin := next((job for job in cell.jobs if job.seed == seed), None):
        cell.problems.append(f"seed {seed} stands twice: {twin.folder.path} is used and {folder.path} is not")
    else:
        try:
            result = read_document(folder.result)
            if (result.get("cell_id"), result.get("optimizer_seed")) != (cell.id, seed):
                raise UsageError(f"{folder.result} is not the result of the job beside it")
        except UsageError as error:
            cell.problems.append(f"seed {seed}: {error}")
        else:
            cell.jobs.append(FinishedJob(folder, result))


def _failure(folder: JobFolder) -> str | None:
    error = folder.last_error()
    return error and f"failed: {error}"


def _label(cells: Sequence[Cell]) -> None:
    for method, alike in grouped(cells, lambda cell: cell.fields["method"]).items():
        marks = _distinctions([{key: cell.settings[key] for key in _SEARCH_SETTINGS} for cell in alike])
        for cell, mark in zip(alike, marks, strict=True):
            cell.method_label = method + mark.replace("method.", "")
    for place, alike in grouped(cells, lambda cell: "{team}, {dataset}, {model}".format(**cell.fields)).items():
        marks = _distinctions([{k: v for k, v in cell.settings.items() if k not in _SEARCH_SETTINGS} for cell in alike])
        for cell, mark in zip(alike, marks, strict=True):
            cell.setting_label = place + mark


def _distinctions(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each of several like-named cells, the settings in which they differ, as ` (key=value)`."""
    keys = list(dict.fromkeys(key for other in settings for key in differences(settings[0], other)))
    if any(key.startswith("dataset.") and key != "dataset.hash" for key in keys) and "dataset.hash" in keys:
        keys.remove("dataset.hash")  # It says nothing that the other keys do not, unless the rows differ too.
        if len({digest([_look_up(own, key) for key in keys]) for own in settings}) < len(set(map(digest, settings))):
            keys.append("dataset.hash")
    marks = [[f"{key}={_brief(_look_up(own, key))}" for key in keys] for own in settings]
    counts = Counter(mark for own in marks for mark in own)
    departures = [[mark for mark in own if counts[mark] <= len(marks) / 2] for own in marks]
    if len(keys) > _MOST_KEYS_IN_FULL and [] in departures:  # An ablation: one plain cell, and changes to it.
        marks = departures
    return [f" ({', '.join(own)})" if own else "" for own in marks]


def _look_up(settings: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        if not isinstance(settings, Mapping):
            break
        settings = settings.get(key)
    return settings


def _brief(value: object) -> str:
    text = str(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"#{digest(value)[:8]}"
