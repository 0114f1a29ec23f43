"""Which model to ask, where, and how."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from protocol.errors import UsageError, require_at_least, require_between, require_one_of

if TYPE_CHECKING:
    from protocol.models.embedded import EmbeddedSettings

_CAP_FIELDS = ("max_tokens", "max_completion_tokens")
_OWN_FIELDS = {"model", "messages", "tools", "seed", "stream", "n", *_CAP_FIELDS}
_DAY = 86_400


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
        require_between(0.001, 30 * _DAY, timeout=self.timeout)
        require_between(0, _DAY, backoff=self.backoff)
        require_one_of(_CAP_FIELDS, max_tokens_field=self.max_tokens_field)
        require_one_of((True, False), send_sampling=self.send_sampling, deterministic=self.deterministic)
        if self.window is not None:
            require_at_least(1, window=self.window)
        if not (isinstance(self.id, str) and self.id.strip()):
            raise UsageError(f"{self.config_key}.id must be the served model's name, as text, not {self.id!r}")
        self._check_extra_body()
        for number, endpoint in enumerate(self.endpoints, 1):
            if not _is_url(endpoint):  # It is not shown: it may hold a password.
                raise UsageError(
                    f"endpoint {number} of {self.endpoint_setting} is not a URL like http://localhost:8000/v1"
                    + ("; percent-encode any , / ? or # in its password" if endpoint.count(":") > 1 else "")
                )
        if not self.endpoints and self.embedded is None:
            raise UsageError(f"model {self.label} has no endpoint: set {self.endpoint_setting}, or use --model local")

    @property
    def label(self) -> str:
        return self.name or self.id

    @property
    def config_key(self) -> str:
        """The key under which the user sets this model's fields, for messages."""
        return "reflection" if self.endpoint_setting.startswith("REFLECTION") else "model"

    @property
    def thinking_off(self) -> bool:
        switches = self.extra_body.get("chat_template_kwargs")
        in_template = isinstance(switches, dict) and False in (
            switches.get("enable_thinking"),
            switches.get("thinking"),
        )
        return in_template or self.extra_body.get("reasoning_effort") == "none"

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that can change a reply. Where and how fast the model is served cannot."""
        return {
            "id": self.id,
            "max_tokens": self.max_tokens,
            "max_tokens_field": self.max_tokens_field,  # Ollama ignores one of the two.
            "send_sampling": self.send_sampling,
            "extra_body": self.extra_body,
            "deterministic": self.deterministic,
            "window": self.embedded.window if self.embedded else self.window,
        }

    def _check_extra_body(self) -> None:
        if not isinstance(self.extra_body, dict):
            raise UsageError(f"{self.config_key}.extra_body must be a mapping of request fields")
        taken = _OWN_FIELDS | ({"temperature", "top_p"} if self.send_sampling else set())
        if clashes := sorted(taken & self.extra_body.keys()):
            raise UsageError(f"{self.config_key}.extra_body cannot hold {clashes[0]}, which TeamTune sets itself")


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        host, port = (parts.hostname or "").encode("idna"), parts.port
    except ValueError:
        return False
    # An @ past the host means that a password was taken for a port and a path.
    in_place = text.count("@") == parts.netloc.count("@")
    return parts.scheme in ("http", "https") and bool(host) and port != 0 and in_place and not set(text) & set(" \\")
