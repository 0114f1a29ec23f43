"""What the report shows of one job: its prompt changes, and the rows that they fixed and broke."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from protocol.files import read_document, read_journal
from protocol.study.cells import FinishedJob
from protocol.team import Bundle

_LONGEST_WORD_DIFF = 20_000  # Characters. Longer prompts are compared by line, as a diff is quadratic.
_LEAST_SIMILARITY = 0.4  # Below it a word diff is confetti, and old and new read better whole.


@dataclass(frozen=True)
class ChangedRow:
    id: str
    fixed: bool
    baseline: dict[str, Any]
    deployed: dict[str, Any]

    @property
    def cause(self) -> str:
        return str((self.baseline if self.fixed else self.deployed)["error_type"])


def prompt_diffs(job: FinishedJob) -> dict[str, list[tuple[str, str]]]:
    """For each role, pieces of text marked `same`, `del` or `ins`."""
    deployed = read_document(job.folder.selection)["deployed"]
    seed = Bundle.load(job.folder.seed_prompts, list(deployed))
    return {role: list(_diff(seed[role], prompt)) for role, prompt in deployed.items()}


def changed_rows(job: FinishedJob) -> list[ChangedRow]:
    """Broken rows first."""
    test = job.test
    scores = zip(test["example_ids"], test["baseline_scores"], test["deployed_scores"], strict=True)
    changed = {row_id: bool(after) for row_id, before, after in scores if before != after}
    if not changed:
        return []
    records = {(r["id"], r["bundle"]): r for r in read_journal(job.folder.transcripts) if r["id"] in changed}
    rows = [
        ChangedRow(id_, fixed, records[id_, "baseline"], records[id_, "deployed"]) for id_, fixed in changed.items()
    ]
    return sorted(rows, key=lambda row: row.fixed)


def transfer(job: FinishedJob) -> dict[str, Any]:
    """The job's gains on panels that it was not tuned on, if `evaluate --job` has measured them."""
    path = job.folder.path / "transfer.json"
    return dict(read_document(path)["panels"]) if path.exists() else {}


def _diff(old: str, new: str) -> Iterator[tuple[str, str]]:
    piece = r"\S+|\s+" if len(old) + len(new) <= _LONGEST_WORD_DIFF else r"[^\n]+|\n"
    before, after = re.findall(piece, old), re.findall(piece, new)
    blocks = SequenceMatcher(str.isspace, before, after, autojunk=False).get_opcodes()
    kept = sum(len("".join(before[start:end])) for tag, start, end, _, _ in blocks if tag == "equal")
    if kept < _LEAST_SIMILARITY * min(len(old), len(new)):
        yield from (("del", old), ("same", "\n\n"), ("ins", new))
        return
    for tag, old_start, old_end, new_start, new_end in blocks:
        if old_end > old_start:
            yield "same" if tag == "equal" else "del", "".join(before[old_start:old_end])
        if tag != "equal" and new_end > new_start:
            yield "ins", "".join(after[new_start:new_end])
