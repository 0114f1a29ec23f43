"""Failures that a command reports in one message, with exit status 2."""

from collections.abc import Collection, Iterable


class TeamTuneError(Exception):
    """A failure whose message tells the user what to do."""


class UsageError(TeamTuneError):
    """A setting or an input file is wrong."""


class Outage(TeamTuneError):
    """A server gave no reply. This is never a score: the run stops and can be resumed."""


def unknown(kind: str, name: object, known: Iterable[object]) -> UsageError:
    return UsageError(f"unknown {kind} {name!r}; known: {', '.join(map(str, known))}")


def require_one_of(known: Collection[object], **settings: object) -> None:
    for name, value in settings.items():
        if value not in known:
            raise unknown(name, value, known)


def require_between(low: float, high: float, **settings: object) -> None:
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
            raise UsageError(f"{name} must be a number from {low} to {high}, not {value!r}")


def require_at_least(minimum: int, **settings: object) -> None:
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
            raise UsageError(f"{name} must be a whole number, {minimum} or more, not {value!r}")
