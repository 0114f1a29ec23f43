"""A progress bar on stderr: rollouts done, the best score and the time left."""

import sys
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from tqdm import tqdm

T = TypeVar("T")

_BAR = "{desc:<9}{bar:24} {n}/{total} rollouts, {elapsed} spent, {remaining} left{postfix}"
_SECONDS_BETWEEN_LOGGED_BARS = 30.0


class Progress:
    def __init__(self, *, shown: bool = False) -> None:
        self._shown = shown
        self._bar: tqdm[Any] | None = None

    @contextmanager
    def phase(self, name: str, rollouts: int) -> Iterator[None]:
        if not (self._shown and rollouts):
            yield
            return
        from tqdm import tqdm

        interval = 0.1 if sys.stderr.isatty() else _SECONDS_BETWEEN_LOGGED_BARS
        # Rollouts finish in bursts, so the time left comes from the mean rate.
        with tqdm(desc=name, total=rollouts, bar_format=_BAR, mininterval=interval, smoothing=0, miniters=1) as bar:
            self._bar = bar
            try:
                yield
            finally:
                self._bar = None

    async def counting(self, rollout: Awaitable[T]) -> T:
        result = await rollout
        if self._bar is not None:
            self._bar.update()
        return result

    def show_best(self, score: float | None) -> None:
        if self._bar is not None and score is not None:
            self._bar.set_postfix_str(f"best {score:.1%}", refresh=False)
