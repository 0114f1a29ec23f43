"""Imports CrewAI so that it loads no .env, leaves the home folder alone and collects no traces."""

import atexit
import os
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

_storage = TemporaryDirectory(prefix="teamtune-crewai-")
atexit.register(_storage.cleanup)
_folder = Path(_storage.name)
os.environ["CREWAI_STORAGE_DIR"] = _storage.name
# CrewAI traces what it takes for a first run, whatever its switches say, unless that was declined.
(_folder / ".crewai_user.json").write_text('{"first_execution_done": true, "trace_consent": false}')

# HOME is not moved for this, because other threads are looking for the user's caches meanwhile.
with (
    patch("dotenv.load_dotenv"),
    patch("crewai_core.token_manager.TokenManager._get_secure_storage_path", return_value=_folder),
    patch("crewai_core.settings.get_writable_config_path", return_value=_folder / "settings.json"),
):
    import_module("crewai")

# Its store of attached files starts a thread and an event loop for each look-up, even when it is switched off.
_files = vars(import_module("crewai.utilities.file_store"))
if _files["_file_store"] is None:
    _files["_run_sync"] = lambda look_up: look_up.close()
