"""Refuses the calls with which a model could make a backend compute without end."""

from typing import Any

MAX_DIGITS = 1_000
MAX_POWER_BITS = 100_000
MAX_FILE_ENTRIES = 20_000

_DIGIT_PARAMETERS = {"logarithm": "precision", "square_root": "precision", "round_number": "decimal_places"}
_TREE_WALKERS = ("cp", "du", "find")


class Refused(Exception):
    """The model reads this as it would any other failure of a tool."""


def check_limits(backend: Any, name: str, arguments: dict[str, Any]) -> None:
    if (parameter := _DIGIT_PARAMETERS.get(name)) and _magnitude(arguments.get(parameter)) > MAX_DIGITS:
        raise Refused(f"{parameter} is limited to {MAX_DIGITS} digits")
    if name == "power":
        base, exponent = arguments.get("base"), arguments.get("exponent")
        whole = isinstance(base, int) and isinstance(exponent, int)
        if whole and (abs(arguments["base"]).bit_length() - 1) * max(arguments["exponent"], 0) > MAX_POWER_BITS:
            raise Refused("the result is too large")
    if name in _TREE_WALKERS and _is_overgrown(backend.root):
        raise Refused(f"the file system is limited to {MAX_FILE_ENTRIES} entries")


def _magnitude(value: Any) -> float:
    try:
        return abs(float(value))  # mpmath takes a precision that is written as text, too.
    except (TypeError, ValueError):
        return 0.0


def _is_overgrown(root: Any) -> bool:
    """Copies of a folder share their subfolders, so a few calls can double the tree or tie it in a loop."""
    entries = [root]
    for entry in entries:
        entries.extend(getattr(entry, "contents", {}).values())
        if len(entries) > MAX_FILE_ENTRIES:
            return True
    return False
