"""The thing that is optimized: one prompt for each role."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from protocol.errors import UsageError
from protocol.files import write_atomically
from protocol.hashing import digest

MAX_PROMPT_BYTES = 1_000_000


class Bundle(Mapping[str, str]):
    """An immutable, hashable map from role to prompt text."""

    def __init__(self, prompts: Mapping[str, str]) -> None:
        # Normalized as a prompt file is when read, so a saved bundle loads as the very same bundle.
        self._prompts = {role: text.replace("\r\n", "\n").replace("\r", "\n").strip() for role, text in prompts.items()}
        self.digest = digest(self._prompts)

    @property
    def fingerprints(self) -> dict[str, str]:
        """What a manifest records of each prompt."""
        return {role: digest(prompt)[:16] for role, prompt in self.items()}

    def with_prompt(self, role: str, prompt: str) -> "Bundle":
        if role not in self:
            raise KeyError(f"{role!r} is not one of the roles {list(self)}")
        return Bundle({**self, role: prompt})

    @classmethod
    def load(cls, folder: Path, roles: Sequence[str]) -> "Bundle":
        """Read `<role>.txt` for each role. The letter case of file names does not matter."""
        if not folder.is_dir():
            problem = "is a file; give the folder that holds <role>.txt" if folder.exists() else "does not exist"
            raise UsageError(f"the prompts folder {folder} {problem}")
        return cls({role: _read_prompt(folder, role, roles) for role in roles})

    def save(self, folder: Path) -> None:
        for role, prompt in self.items():
            write_atomically(folder / f"{role}.txt", f"{prompt}\n".encode())

    def __getitem__(self, role: str) -> str:
        return self._prompts[role]

    def __iter__(self) -> Iterator[str]:
        return iter(self._prompts)

    def __len__(self) -> int:
        return len(self._prompts)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Bundle({self._prompts!r})"


def _read_prompt(folder: Path, role: str, roles: Sequence[str]) -> str:
    paths = [path for path in folder.iterdir() if path.name.lower() == f"{role}.txt".lower()]
    if len(paths) != 1:
        problem = "several files named" if paths else "no"
        hint = f". Did you mean {folder / 'prompts'}?" if (folder / "prompts").is_dir() else ""
        raise UsageError(f"{folder} has {problem} {role}.txt; this team's roles are {', '.join(roles)}{hint}")
    if paths[0].stat().st_size > MAX_PROMPT_BYTES:
        raise UsageError(f"{paths[0]} is larger than the limit of {MAX_PROMPT_BYTES:,} bytes")
    try:
        text = paths[0].read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{paths[0]} is not UTF-8 text ({error.reason}); save it as UTF-8") from None
    if "\0" in text:
        raise UsageError(f"{paths[0]} holds NUL characters; save it as UTF-8")
    if not text.strip():
        raise UsageError(f"{paths[0]} is empty")
    return text
