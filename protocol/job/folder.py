"""The files of a job folder."""

from dataclasses import dataclass
from pathlib import Path

from protocol.errors import UsageError
from protocol.files import read_document, write_document
from protocol.models.secrets import redact


@dataclass(frozen=True)
class JobFolder:
    """A phase is finished once its document exists, so that is always the last file which it writes."""

    path: Path

    @property
    def manifest(self) -> Path:
        return self.path / "job.json"

    @property
    def replies(self) -> Path:
        return self.path / "replies.jsonl"

    @property
    def decisions(self) -> Path:
        return self.path / "decisions.jsonl"

    @property
    def seed_prompts(self) -> Path:
        return self.path / "seed_prompts"

    @property
    def curve(self) -> Path:
        return self.path / "learning_curve.json"

    @property
    def optimization(self) -> Path:
        return self.path / "optimization.json"

    @property
    def prompts(self) -> Path:
        """The deployed prompts, for `--prompts`."""
        return self.path / "prompts"

    @property
    def selection(self) -> Path:
        return self.path / "selection.json"

    @property
    def transcripts(self) -> Path:
        return self.path / "test_transcripts.jsonl"

    @property
    def test(self) -> Path:
        return self.path / "test.json"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def failure(self) -> Path:
        """Why the last attempt failed, until the next one starts."""
        return self.path / "failure.json"

    @property
    def outputs(self) -> list[str]:
        """The names that a job would overwrite, or mistake for a finished phase."""
        paths = (self.seed_prompts, self.prompts, self.curve, self.selection, self.transcripts, self.test)
        return [path.name for path in paths]

    def record_failure(self, error: Exception) -> None:
        # A plug-in's or a library's message may quote a URL or a key.
        write_document(self.failure, {"error": redact(f"{type(error).__name__}: {error}")})

    def last_error(self) -> str | None:
        """The first line of the recorded failure, if there is one."""
        if not self.failure.exists():
            return None
        try:
            return str(read_document(self.failure).get("error")).partition("\n")[0]
        except UsageError as error:
            return str(error)
