"""Which model to ask, where, and how."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from protocol.errors import UsageError, require_at_least

if TYPE_CHECKING:
    from protocol.models.embedded import EmbeddedSettings


@dataclass(frozen=True)
class Model:
    """A model on one or more OpenAI-compatible servers, or the embedded one."""

    id: str
    endpoints: tuple[str, ...] = field(default=(), repr=False)
    name: str = ""  # Its short name in folders and tables; the id if empty.
    provider: str = "oss"
    api_key_variable: str = "OPENAI_API_KEY"
    endpoint_setting: str = "--task-endpoints, TASK_ENDPOINTS or VLLM_BASE_URL"  # Named in errors.
    concurrency: int = 256  # For each endpoint.
    max_tokens: int = 4096
    max_tokens_field: str = "max_tokens"
    window: int | None = None  # Tokens; None asks the server.
    send_sampling: bool = True
    extra_body: dict[str, Any] = field(default_factory=dict)
    deterministic: bool = False
    timeout: float = 600.0
    retries: int = 8
    backoff: float = 0.5  # Seconds before the first retry.
    embedded: "EmbeddedSettings | None" = None

    def __post_init__(self) -> None:
        require_at_least(1, concurrency=self.concurrency, max_tokens=self.max_tokens)
        require_at_least(0, retries=self.retries)
        for number, endpoint in enumerate(self.endpoints, 1):
            parts = urlsplit(endpoint)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise UsageError(
                    f"endpoint {number} of {self.endpoint_setting} is not a URL like http://localhost:8000/v1"
                )
        if not self.endpoints and self.embedded is None:
            raise UsageError(f"model {self.label} has no endpoint: set {self.endpoint_setting}, or use --model local")

    @property
    def label(self) -> str:
        return self.name or self.id

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that can change a reply. Where and how fast the model is served cannot."""
        return {
            "id": self.id,
            "max_tokens": self.max_tokens,
            "send_sampling": self.send_sampling,
            "extra_body": self.extra_body,
            "deterministic": self.deterministic,
            "window": self.embedded.window if self.embedded else self.window,
        }
