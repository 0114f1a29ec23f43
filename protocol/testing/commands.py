"""Runs our commands as a user would: in a process of their own."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

# The developer's own servers and keys must never reach a test.
_USER_SETTINGS = ("TASK_ENDPOINTS", "VLLM_BASE_URL", "MODEL_ID", "OPENAI_API_KEY", "REFLECTION_", "OTEL_")


def clean_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_USER_SETTINGS)} | dict(
        extra or {}
    )


def run_module(
    module: str, *arguments: object, cwd: Path, env: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[str]":
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=clean_environment(env), capture_output=True, text=True, check=False)
