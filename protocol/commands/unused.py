"""Refuses a job's settings in the commands that only score, where they would be passed over in silence."""

import re
from collections.abc import Iterable

from protocol.errors import UsageError

CHOICE_OF_ROWS = ("dataset", "split", "split_seed", "train_size", "validation_size", "test_size")
_JOBS_ONLY = (
    *("method", "budget", "search_sampling", "reflection", "grid"),
    *("phase", "root", "out", "evaluation_cache", "reuse", "dry_run"),
)


def refuse_unused(overrides: Iterable[str], *also_unused: str) -> None:
    for line in overrides:
        key = re.split(r"[.=@]", line.lstrip("+~"), maxsplit=1)[0]
        if key in (*_JOBS_ONLY, *also_unused):
            raise UsageError(f"the setting {key} is for jobs and would change nothing here (--help lists the flags)")
