"""Where the shipped configs, seed prompts and splits are."""

from importlib.resources import files
from pathlib import Path

# Found beside the engine and not by their own names, which a user's `configs` package would shadow.
_INSTALL_ROOT = Path(str(files("protocol"))).parent
CONFIGS = _INSTALL_ROOT / "configs"
SEED_PROMPTS = CONFIGS / "prompts"
SPLITS = _INSTALL_ROOT / "splits"
