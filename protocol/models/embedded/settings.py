"""Which embedded model runs, and with how much of the machine."""

from dataclasses import dataclass

from protocol.errors import UsageError, require_at_least, unknown

# Four bits make the largest model usable on a CPU; the small ones need all eight.
_QUANTIZATIONS = {"135M": "Q8_0", "360M": "Q8_0", "1.7B": "Q4_0"}
SIZES = tuple(_QUANTIZATIONS)
TRAINED_WINDOW = 8192
_WINDOW_STEP = 256  # llama.cpp would round any other window up, and the reported one would be wrong.
_MAX_SLOTS = 256


@dataclass(frozen=True)
class EmbeddedSettings:
    size: str = "360M"
    window: int = TRAINED_WINDOW  # Tokens of one request, prompt and reply together.
    slots: int = 1  # Requests decoded together; further ones wait. Each slot reads a system prompt anew.
    threads: int | None = None  # None: the cores that this process may use, up to eight.

    def __post_init__(self) -> None:
        if (size := str(self.size).upper()) not in SIZES:
            raise unknown("embedded model size", self.size, SIZES)
        object.__setattr__(self, "size", size)
        require_at_least(1, window=self.window, slots=self.slots)
        if self.threads is not None:
            require_at_least(1, threads=self.threads)
        if self.window > TRAINED_WINDOW or self.window % _WINDOW_STEP:
            raise UsageError(f"window must be a multiple of {_WINDOW_STEP} up to {TRAINED_WINDOW}, not {self.window}")
        if self.slots > _MAX_SLOTS:
            raise UsageError(f"slots must be {_MAX_SLOTS} or fewer, not {self.slots}")

    @property
    def repository(self) -> str:
        return f"HuggingFaceTB/SmolLM2-{self.size}-Instruct"

    @property
    def quantization(self) -> str:
        return _QUANTIZATIONS[self.size]

    @property
    def model_id(self) -> str:
        return f"{self.repository}:{self.quantization}"
