"""The settings that make two runs the same run, and a folder that belongs to one of them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import orjson
from filelock import FileLock, Timeout

from protocol.errors import UsageError, require_at_least
from protocol.files import read_document, remove_drafts, write_atomically, write_document

WARNINGS_FILE = "server_warnings.txt"

_RESULT_FILES = ("optimization.json", "result.json", "results.jsonl")
_RECORDED_PACKAGES = ("teamtune", "bfcl-eval", "langgraph", "numpy", "dspy", "gepa", "optuna")
_SHOWN_CHARACTERS = 60
_RECORDED_BITS = 64

log = logging.getLogger(__name__)


def settings_of(plug_in: Any) -> dict[str, Any]:
    """A method's or a team's name and settings: its public attributes, as JSON values."""
    _require_own_name(plug_in)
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
    return {**settings, "name": plug_in.name}


def require_recordable(minimum: int, **numbers: int) -> None:
    """For whole numbers that go into a manifest, whose writer takes no wider ones."""
    require_at_least(minimum, **numbers)
    for name, number in numbers.items():
        if number.bit_length() > _RECORDED_BITS:
            raise UsageError(f"{name} must be below 2**{_RECORDED_BITS}")


def differences(old: Any, new: Any, path: str = "") -> dict[str, tuple[Any, Any]]:
    """Every dotted key whose value differs between two nested mappings, with both values."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return {} if old == new else {path: (old, new)}
    found: dict[str, tuple[Any, Any]] = {}
    for key in {**old, **new}:
        found |= differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    return found


def changed_settings(recorded: Any, settings: Mapping[str, Any]) -> list[str]:
    """A line for each setting that is not as a manifest has it."""
    changed = differences(recorded, orjson.loads(orjson.dumps(settings)))
    return [f"  {key}: {_brief(old)} there, {_brief(new)} now" for key, (old, new) in changed.items()]


def refuse_other_run(manifest: Path, settings: Mapping[str, Any], writes: Sequence[str] = ()) -> None:
    """Raise if the manifest's folder holds another run, or somebody's file under a name that this run `writes`."""
    if not manifest.exists():
        if found := next((name for name in (*_RESULT_FILES, *writes) if (manifest.parent / name).exists()), None):
            raise UsageError(
                f"{manifest.parent} holds {found} but no {manifest.name}, so it belongs to another run or to you; "
                "choose another output folder"
            )
        return
    if lines := changed_settings(read_document(manifest).get("settings"), settings):
        raise UsageError("\n".join([f"{manifest.parent} holds a different run; choose another output folder.", *lines]))


@contextmanager
def claim_folder(
    manifest: Path, settings: Mapping[str, Any], writes: Sequence[str] = (), **fields: Any
) -> Iterator[None]:
    """Hold the manifest's folder for one process and one set of settings."""
    manifest.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(manifest.parent / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UsageError(f"another process is working in {manifest.parent}") from None
    try:
        refuse_other_run(manifest, settings, writes)
        remove_drafts(manifest.parent)
        if manifest.exists():
            _warn_of_the_past(manifest)
        else:
            write_document(manifest, {**fields, "settings": settings, "versions": _versions()})
        yield
    finally:
        lock.release()


def keep_warning(path: Path, warning: str) -> None:
    """Add a line to a folder's WARNINGS_FILE, which is repeated whenever the folder is used again."""
    if warning not in (kept := kept_warnings(path)):
        write_atomically(path, "".join(f"{line}\n" for line in (*kept, warning)).encode())


def kept_warnings(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path.exists() else []


def _require_own_name(plug_in: object) -> None:
    """Code is not recorded, so a user's subclass under its parent's name would be pooled with the parent."""
    kind = type(plug_in)
    package = kind.__module__.partition(".")[0]
    own = [plug_in, *(base for base in kind.__mro__ if base.__module__.partition(".")[0] == package)]
    if not any(vars(holder).keys() & {"name", "topology", "framework"} for holder in own):
        attribute = "topology" if hasattr(kind, "framework") else "name"
        raise UsageError(f'{kind.__name__} needs a name of its own: add `{attribute} = "..."` to the class')


def _warn_of_the_past(manifest: Path) -> None:
    folder = manifest.parent
    if kept := kept_warnings(folder / WARNINGS_FILE):
        log.warning(
            "the replies stored in %s came from a server that looked misconfigured, and are replayed as they are. "
            "If you have changed the server since, delete the folder or choose another: old and new replies "
            "must not be compared.\n  %s",
            *(folder, "\n  ".join(kept)),
        )
    for name, (old, new) in differences(read_document(manifest).get("versions") or {}, _versions()).items():
        log.warning("%s was begun with %s %s and this is %s; a resumed search may differ", folder, name, old, new)


@cache
def _versions() -> dict[str, str]:
    return {"python": python_version()} | {name: version(name) for name in _RECORDED_PACKAGES}


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
