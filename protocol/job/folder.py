"""The files of a job folder."""

from dataclasses import dataclass
from pathlib import Path

from protocol.files import write_document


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

    def record_failure(self, error: Exception) -> None:
        write_document(self.failure, {"error": f"{type(error).__name__}: {error}"})
