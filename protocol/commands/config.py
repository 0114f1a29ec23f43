"""Composes one job's settings from Hydra overrides."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra._internal.config_loader_impl import ConfigLoaderImpl  # Its rules for values have no public name.
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from protocol.commands.flags import quoted
from protocol.errors import UsageError, require_one_of, unknown
from protocol.resources import CONFIGS

Config = dict[str, Any]

GROUPS = ("method", "topology", "model", "dataset", "preset")
_COMPOUND_TOPOLOGY = re.compile(r"(?P<base>.+?)(?:_r(?P<size>\d+))?(?:_communications_(?P<format>\w+))?")


def options(group: str, config_dir: Path | None = None) -> list[str]:
    folders = [CONFIGS, *([config_dir] if config_dir else [])]
    return sorted({path.stem for folder in folders for path in (folder / group).glob("*.yaml")})


def load_config(overrides: Sequence[str], config_dir: Path | None = None) -> Config:
    """The resolved settings, with the name chosen in each group under `choices`."""
    if config_dir:
        _check_own_files(config_dir)
    with readable_errors():
        parsed = _parse(_spelled_out(overrides, config_dir))
        values = [override for override in parsed if not _selects_a_file(override, config_dir)]
        selections = tuple(override.input_line or "" for override in parsed if override not in values)
        # The user's own files may be edited between two calls, as in a notebook.
        composed, choices = _compose(selections, config_dir) if config_dir else deepcopy(_compose_shipped(selections))
        ConfigLoaderImpl._apply_overrides_to_config(values, composed)
        config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    _check_keys(config)
    return {**config, "choices": choices, "config_dir": config_dir, "overrides": list(overrides)}


@contextmanager
def readable_errors() -> Iterator[None]:
    try:
        yield
    except MissingMandatoryValue as error:
        raise UsageError(f"{error.full_key} has no value: add {error.full_key}=VALUE to the command") from None
    except (HydraException, OmegaConfBaseException) as error:
        first_line = str(error).strip().splitlines()[0]
        raise UsageError(f"bad setting: {first_line} (--help lists the flags)") from None
    except (YAMLError, UnicodeDecodeError) as error:
        raise UsageError(f"a config file is not YAML in UTF-8: {error}") from None


def _check_own_files(config_dir: Path) -> None:
    if not config_dir.is_dir():
        raise UsageError(f"--config-dir {config_dir} is not a folder")
    for shipped in CONFIGS.glob("*/*.yaml"):
        own = config_dir / shipped.relative_to(CONFIGS)
        if own.exists() and not own.samefile(shipped):
            raise UsageError(f"{own} has the name of a shipped config, which Hydra would read instead; rename it")


def _check_keys(config: Config) -> None:
    """Hydra lets `+key=`, `~key` and a preset add or remove any key, and nothing would read an added one."""
    needed = [str(key) for key in _compose_shipped(())[0]]
    if "preset" in config:
        raise UsageError("the preset would set nothing: make `# @package _global_` the first line of its file")
    if added := [key for key in config if key not in (*needed, *GROUPS)]:
        raise unknown("setting", added[0], needed)
    if removed := [key for key in needed if key not in config]:
        raise UsageError(f"the setting {removed[0]} cannot be removed")
    require_one_of((True, False), dry_run=config["dry_run"], quiet=config["quiet"])


def _compose(selections: tuple[str, ...], config_dir: Path | None = None) -> tuple[DictConfig, dict[str, str | None]]:
    """The selected files, merged. This is the slow step, so the jobs of a grid that differ only in values share it."""
    search = [f"hydra.searchpath=[{quoted(f'file://{config_dir.resolve()}')}]"] if config_dir else []
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        composed = compose("job", [*search, *selections], return_hydra_config=True)
    own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    OmegaConf.set_struct(own, True)
    return own, {group: composed.hydra.runtime.choices.get(group) for group in GROUPS}


_compose_shipped = cache(_compose)


def _parse(overrides: Sequence[str]) -> list[Override]:
    return OverridesParser.create().parse_overrides(list(overrides))


def _selects_a_file(override: Override, config_dir: Path | None) -> bool:
    """Or else it sets a value, which Hydra does after it has merged the files."""
    key = override.key_or_group
    names_a_group = any((folder / key).is_dir() for folder in (CONFIGS, config_dir) if folder)
    return override.is_hydra_override() or (names_a_group and not isinstance(override.value(), dict))


def _spelled_out(overrides: Sequence[str], config_dir: Path | None) -> list[str]:
    """Resolves compound topology keys, frameworks, served model ids and dataset names into plain overrides."""
    chosen: dict[str, str] = {}
    others = []
    for line, override in zip(overrides, _parse(overrides), strict=True):
        key = override.key_or_group
        if key == "dataset" and (override.is_choice_sweep() or isinstance(override.value(), list)):
            names: Any = override.sweep_iterator() if override.is_choice_sweep() else override.value()
            chosen[key] = "+".join(map(_text, names))
        elif override.is_sweep_override():
            raise UsageError(f"{key} has several values: add --multirun to run a grid, or quote the value")
        elif key in (*GROUPS, "framework") and not override.is_delete():
            chosen[key] = _text(override.value())
        else:
            # Hydra would take `prompts` for a config group, as there is a folder of that name.
            others.append(re.sub("^prompts=", "prompt_folder=", line))
    implied = _resolve_topology(chosen, config_dir, others) + _resolve_model(chosen, config_dir)
    implied += _resolve_dataset(chosen, config_dir)
    for group, name in chosen.items():
        known = options(group, config_dir)
        if name.lower() in known:
            chosen[group] = name.lower()
        elif name not in known:
            raise unknown(group, name, known)
    return [*(f"{group}={name}" for group, name in chosen.items()), *implied, *others]


def _text(value: object) -> str:
    return value.text if isinstance(value, QuotedString) else str(value)


def _resolve_topology(chosen: dict[str, str], config_dir: Path | None, others: Sequence[str]) -> list[str]:
    known, framework = options("topology", config_dir), chosen.pop("framework", "langgraph").lower()
    name, implied = chosen.get("topology", "single"), []
    if name not in known and (match := _COMPOUND_TOPOLOGY.fullmatch(name.lower())) and match["base"] in known:
        name = chosen["topology"] = match["base"]
        for key, value in (("team_size", match["size"]), ("communication", match["format"])):
            if value:
                implied.append(f"{key}={value}")
                if any(line.startswith(f"{key}=") and line != implied[-1] for line in others):
                    raise UsageError(f"the topology key sets {key} to {value}, and another setting disagrees")
    if framework != "langgraph" and name in known and not name.endswith(f"_{framework}"):
        if f"{name}_{framework}" not in known:
            others_known = [key.removeprefix(f"{name}_") for key in known if key.startswith(f"{name}_")]
            raise unknown(f"framework for {name}", framework, ["langgraph", *others_known])
        chosen["topology"] = f"{name}_{framework}"
    return implied


def _resolve_dataset(chosen: dict[str, str], config_dir: Path | None) -> list[str]:
    """Panels, mixes and files have no config of their own; Dataset resolves their names."""
    name, known = chosen.get("dataset", "bfcl"), options("dataset", config_dir)
    if name in known or name.lower() in known:
        return []
    chosen["dataset"] = "bfcl"
    return [f"dataset.name={quoted(name)}"]


def _resolve_model(chosen: dict[str, str], config_dir: Path | None) -> list[str]:
    known = options("model", config_dir)
    if "model" not in chosen and os.environ.get("MODEL_ID"):
        chosen["model"] = os.environ["MODEL_ID"]
    name = chosen.get("model")
    if name is None or name in known or name.lower() in known:
        return []
    # A full id means its shipped config, so that both spellings are one job.
    for key in known:
        shipped = CONFIGS / "model" / f"{key}.yaml"
        if shipped.exists() and f"\nid: {name}\n" in shipped.read_text(encoding="utf-8"):
            chosen["model"] = key
            return []
    chosen["model"] = "served"
    return [f"model.id={quoted(name)}"]
