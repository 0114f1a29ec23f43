"""The model's GGUF file: downloaded and converted once, then read from the user's cache."""

import logging
import os
from pathlib import Path

from filelock import FileLock

from protocol.errors import UsageError
from protocol.models.embedded.settings import EmbeddedSettings

_CHECKPOINT_FILES = ("config.json", "tokenizer.json", "model.safetensors")

logger = logging.getLogger(__name__)


def cached_weights(settings: EmbeddedSettings) -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "teamtune"
    path = folder / f"SmolLM2-{settings.size}-Instruct-{settings.quantization}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():  # Another process may have made it while this one waited.
                _make(settings, path)
    return path


def _make(settings: EmbeddedSettings, path: Path) -> None:
    from protocol.models.embedded.conversion import write_gguf

    logger.info("first use of %s: downloading it and converting it to %s", settings.repository, path)
    config, tokenizer, tensors = (_download(settings.repository, name) for name in _CHECKPOINT_FILES)
    partial = path.with_suffix(".partial")
    try:
        write_gguf(partial, config=config, tokenizer=tokenizer, tensors=tensors, quantization=settings.quantization)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _download(repository: str, filename: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, filename))
    except Exception as error:  # The hub client lets its HTTP library's errors through, which vary by release.
        raise UsageError(
            f"could not download {filename} of {repository} from the Hugging Face Hub, which the embedded model "
            f"needs once. Check the network, HF_ENDPOINT and HF_HUB_OFFLINE. ({error})"
        ) from error
