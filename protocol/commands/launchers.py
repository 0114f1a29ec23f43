"""Runs a grid's jobs: one after another, or through a Hydra launcher.

Hydra is shown only each job's number. Its logs and the launchers' pickles thus never hold a URL.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from copy import deepcopy
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext

from protocol.commands.build import build_job
from protocol.commands.config import Config, options, readable_errors
from protocol.commands.flags import quoted
from protocol.commands.process import collect_garbage_rarely, start_logging
from protocol.errors import TeamTuneError, UsageError, unknown
from protocol.job.folder import JobFolder
from protocol.job.summary import describe_gain
from protocol.resources import CONFIGS
from protocol.tracing import traced_by_environment

_ENDPOINTS_VARIABLE = "TEAMTUNE_GRID_ENDPOINTS"
_PARENT_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


class Launcher:
    def __init__(self, overrides: Sequence[str], root: Path) -> None:
        """Checks the `hydra/launcher` and `hydra.*` overrides."""
        names = [line.partition("=")[2] for line in overrides if line.startswith("hydra/launcher=")]
        self._name = names[-1] if names else "basic"
        if self._name not in (known := ["basic", *options("launcher")]):
            raise unknown("launcher", self._name, known)
        extra = self._name.partition("_")[0]
        if self._name != "basic" and not find_spec(f"hydra_plugins.hydra_{extra}_launcher"):
            raise UsageError(
                f"the {self._name} launcher is an extra; install it with: uv sync --inexact --extra {extra}"
            )
        own = [
            *([] if self._name == "basic" else [f"launcher={self._name}"]),
            f"hydra.sweep.dir={quoted(str(root.resolve() / '.launcher'))}",
            *(line for line in overrides if not line.startswith("hydra/launcher=")),
        ]
        with readable_errors(), initialize_config_dir(str(CONFIGS), version_base="1.3"):
            self._config = compose("grid", own, return_hydra_config=True)

    @property
    def stays_on_this_machine(self) -> bool:
        return self._name != "submitit_slurm"

    def run(self, configs: Sequence[Config]) -> None:
        if self._name == "basic":
            for config in configs:
                _run_job(config, progress=not config["quiet"])
        elif configs:
            self._launch(configs)

    def _launch(self, configs: Sequence[Config]) -> None:
        from hydra._internal.callbacks import Callbacks  # A HydraContext needs it, and it has no public name.

        task = _Task(_hide_endpoints(configs), os.getpid() if self._name == "joblib" else None)
        with initialize_config_dir(str(CONFIGS), version_base="1.3"):
            context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(self._config))
            launcher = Plugins.instance().instantiate_launcher(context, task, self._config)
        try:
            launcher.launch([[f"launcher={self._name}", f"job={n}"] for n in range(len(configs))], initial_job_idx=0)
        except Exception as error:  # noqa: BLE001 - a worker died; the status table shows which jobs are left
            log.error("the launcher failed: %s: %s", type(error).__name__, error)


@dataclass(frozen=True)
class _Task:
    """What a launcher's worker runs."""

    configs: Sequence[Config]
    parent: int | None  # A process that this worker must not outlive.

    def __call__(self, chosen: Any) -> None:
        if self.parent not in (None, os.getpid()) and not any(t.name == "parent" for t in threading.enumerate()):
            threading.Thread(target=self._exit_with_parent, name="parent", daemon=True).start()
        collect_garbage_rarely()
        config = deepcopy(self.configs[chosen.job])
        endpoints = orjson.loads(os.environ[_ENDPOINTS_VARIABLE])
        for holder, key in _endpoint_settings(config):
            holder[key] = endpoints[holder[key]]
        start_logging(config["log_level"], quiet=config["quiet"])
        with traced_by_environment(), redirect_stdout(sys.stderr):
            _run_job(config, progress=False)

    def _exit_with_parent(self) -> None:
        # An orphan would go on spending, and hold its folder against the rerun.
        while os.getppid() == self.parent:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)


def _run_job(config: Config, *, progress: bool) -> None:
    """A job that fails records why, and the grid goes on."""
    job = None
    try:
        job = build_job(config)
        result = job.run(config["phase"], progress=progress)
    except Exception as error:
        log.error("%s: %s", config["out"], error, exc_info=not isinstance(error, TeamTuneError | OSError))
        with suppress(OSError):
            if job is None:  # One that got as far as running has recorded it.
                JobFolder(Path(config["out"])).record_failure(error)
    else:
        log.info("%s: %s", config["out"], describe_gain(result["test"]) if "test" in result else result["status"])


def _hide_endpoints(configs: Sequence[Config]) -> list[Config]:
    """Moves URLs to the environment, which workers inherit as they do the keys, and leaves numbers."""
    hidden, values = [deepcopy(config) for config in configs], []
    for config in hidden:
        config["overrides"] = [line for line in config["overrides"] if "://" not in line]
        for holder, key in _endpoint_settings(config):
            if holder[key] not in values:
                values.append(holder[key])
            holder[key] = values.index(holder[key])
    os.environ[_ENDPOINTS_VARIABLE] = orjson.dumps(values).decode()
    return hidden


def _endpoint_settings(config: Config) -> list[tuple[Config, str]]:
    places = [(config, "task_endpoints"), (config["reflection"], "endpoints"), (config.get("model") or {}, "endpoints")]
    return [(holder, key) for holder, key in places if key in holder]
