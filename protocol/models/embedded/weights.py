"""The model's GGUF file: downloaded and converted once, then read from the user's cache."""

import logging
import os
from pathlib import Path

from filelock import FileLock

from protocol.hub import hub_file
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
    advice = "The embedded model needs the file once."
    config, tokenizer, tensors = (hub_file(settings.repository, name, advice=advice) for name in _CHECKPOINT_FILES)
    partial = path.with_suffix(".partial")
    try:
        write_gguf(partial, config=config, tokenizer=tokenizer, tensors=tensors, quantization=settings.quantization)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
