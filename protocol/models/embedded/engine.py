"""llama.cpp's server, set up for short requests that share a system prompt."""

import os
from pathlib import Path

import xllamacpp

from protocol.models.embedded.settings import EmbeddedSettings

_MAX_DEFAULT_THREADS = 8  # Matrices this small leave further threads waiting on each other.
_PROMPT_CACHE_MIB = 1024  # Keeps the prompts of roles that hold no slot at the moment.


def start_engine(weights: Path, settings: EmbeddedSettings, api_key: str) -> xllamacpp.Server:
    """The server listens on a free loopback port for as long as the returned object lives."""
    params = xllamacpp.CommonParams()
    params.model.path = str(weights)
    params.api_keys = [api_key]
    params.offline = True
    params.ui = False
    params.verbosity = 0
    params.fit_params = False
    params.n_parallel = settings.slots
    params.n_ctx = settings.slots * settings.window
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings.threads or _default_threads()
    params.sampling.min_p = 0.0
    return xllamacpp.Server(params)


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_DEFAULT_THREADS)
