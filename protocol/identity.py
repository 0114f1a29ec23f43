"""The settings that make two runs the same run, and a folder that belongs to one of them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import orjson
from filelock import FileLock, Timeout

from protocol.errors import UsageError
from protocol.files import read_document, write_document

_RECORDED_PACKAGES = ("teamtune", "bfcl-eval", "langgraph", "numpy", "dspy", "gepa", "optuna")
_SHOWN_CHARACTERS = 60


def settings_of(plug_in: object) -> dict[str, Any]:
    """A method's or a team's settings: its public attributes, as JSON values."""
    settings = {}
    for name, value in vars(plug_in).items():
        if name.startswith("_") or isinstance(getattr(type(plug_in), name, None), cached_property):
            continue
        try:
            settings[name] = orjson.loads(orjson.dumps(value))
        except TypeError:
            raise UsageError(
                f"{type(plug_in).__name__}.{name} cannot be recorded as JSON; call it _{name} if it is not a setting"
            ) from None
    return settings


def differences(old: Any, new: Any, path: str = "") -> dict[str, tuple[Any, Any]]:
    """Every dotted key whose value differs between two nested mappings, with both values."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return {} if old == new else {path: (old, new)}
    found: dict[str, tuple[Any, Any]] = {}
    for key in {**old, **new}:
        found |= differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    return found


def refuse_other_run(manifest: Path, settings: Mapping[str, Any]) -> None:
    """Raise if the manifest exists and was written for other settings."""
    if not manifest.exists():
        return
    changed = differences(read_document(manifest).get("settings"), orjson.loads(orjson.dumps(settings)))
    if changed:
        lines = [f"  {key}: {_brief(old)} there, {_brief(new)} now" for key, (old, new) in changed.items()]
        raise UsageError("\n".join([f"{manifest.parent} holds a different run; choose another output folder.", *lines]))


@contextmanager
def claim_folder(manifest: Path, settings: Mapping[str, Any], **fields: Any) -> Iterator[None]:
    """Hold the manifest's folder for one process and one set of settings."""
    manifest.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(manifest.parent / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UsageError(f"another process is working in {manifest.parent}") from None
    try:
        refuse_other_run(manifest, settings)
        if not manifest.exists():
            versions = {"python": python_version()} | {name: version(name) for name in _RECORDED_PACKAGES}
            write_document(manifest, {**fields, "settings": settings, "versions": versions})
        yield
    finally:
        lock.release()


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
