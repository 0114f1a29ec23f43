"""Typed objects from composed settings."""

import os
import re
import sys
from copy import deepcopy
from dataclasses import replace
from functools import cache
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any, TypeVar

from protocol.bfcl.dataset import Dataset
from protocol.bfcl.splits import SplitRule
from protocol.commands.config import Config, load_config, options
from protocol.commands.flags import quoted
from protocol.errors import UsageError
from protocol.hashing import digest
from protocol.identity import differences
from protocol.job import Job, Method
from protocol.models.chat import Sampling
from protocol.models.settings import Model
from protocol.team import Bundle, Team

T = TypeVar("T")


def load_team(*overrides: str, config_dir: Path | None = None) -> Team:
    """A team by its settings, such as `load_team("topology=independent", "team_size=8")`."""
    return build_team(load_config(overrides, config_dir))


def build_job(config: Config) -> Job:
    if not config.get("method"):
        known = ", ".join(options("method", config["config_dir"]))
        raise UsageError(f"choose a --method ({known}) or try --preset quick")
    team, root = build_team(config), Path(str(config["root"]))
    parts: dict[str, Any] = {
        "method": _plug_in(config, "method", Method),  # type: ignore[type-abstract]
        "team": team,
        "model": build_model(config),
        "reflection": _build_reflection(config),
        "dataset": build_dataset(config),
        "prompts": build_prompts(config, team),
        "search_sampling": _construct(Sampling, config["search_sampling"], "search_sampling"),
        **{key: config[key] for key in ("seed", "budget", "reuse")},
        "origin": _origin(config),
    }
    out = Path(str(config["out"])) if config["out"] else root / _default_folder(config, Job(out=root, **parts))
    # A folder outside the root shares nothing unasked: its server may hold other weights under the same id.
    shared = root / ".baselines" if out.resolve().is_relative_to(root.resolve()) else None
    if (asked := config["evaluation_cache"]) is not None:
        switches = {"false": None, "true": root / ".baselines"}
        shared = switches.get(str(asked).lower(), Path(str(asked)))
    return Job(out=out, evaluation_cache=shared, **parts)


def build_team(config: Config) -> Team:
    asked = {"size": config["team_size"], "communication": config["communication"]}
    given = {key: value for key, value in asked.items() if value is not None}
    return _plug_in({**config, "topology": config["topology"] | given}, "topology", Team)  # type: ignore[type-abstract]


def build_prompts(config: Config, team: Team) -> Bundle:
    return (
        Bundle.load(Path(str(config["prompt_folder"])), team.graph.roles)
        if config["prompt_folder"]
        else team.seed_bundle()
    )


def build_dataset(config: Config) -> Dataset:
    sizes = (config[f"{part}_size"] for part in ("train", "validation", "test"))
    rule = SplitRule(config["split"], config["split_seed"], *sizes)
    return _construct(Dataset, {**config["dataset"], "source": config["data_source"], "split": rule}, "dataset")


def build_model(config: Config) -> Model:
    from_flag = _urls(config["task_endpoints"])
    endpoints = from_flag or _urls(os.environ.get("TASK_ENDPOINTS")) or _urls(os.environ.get("VLLM_BASE_URL"))
    fields = dict(
        config.get("model") or _standard_config((f"model={'qwen' if endpoints else 'local'}",), None)["model"]
    )
    if embedded := fields.get("embedded"):
        from protocol.models.embedded import EmbeddedSettings

        # The variables name the user's big server, which does not hold the embedded model.
        fields["embedded"] = _construct(EmbeddedSettings, embedded, "model.embedded")
        fields["id"], endpoints = fields["embedded"].model_id, from_flag
    own = _urls(fields.get("endpoints"))
    fields["endpoints"] = from_flag or own or endpoints
    if config["choices"]["model"] == "served" and not fields["endpoints"]:
        known = ", ".join(key for key in options("model", config["config_dir"]) if key != "served")
        raise UsageError(
            f"unknown model {fields['id']!r}; known: {known}. For any other id, say where it is served: "
            f"{Model.endpoint_setting}"
        )
    if config["concurrency"] is not None:
        fields["concurrency"] = config["concurrency"]
    return _construct(Model, fields, "model")


def _build_reflection(config: Config) -> Model | None:
    fields = config["reflection"]
    endpoints = _urls(fields["endpoints"]) or _urls(os.environ.get("REFLECTION_MODEL_BASE_URL"))
    return _construct(Model, {**fields, "endpoints": endpoints}, "reflection") if endpoints else None


def _origin(config: Config) -> dict[str, Any]:
    """The overrides that rebuild this job's team and model. URLs are left out: they can hold passwords."""
    about_this_run = re.compile(r"(out|root|phase|dry_run|quiet|log_level|\w*endpoints)=")
    kept = [line for line in config["overrides"] if "://" not in line and not about_this_run.match(line)]
    return {"overrides": kept, "config_dir": config["config_dir"] and str(config["config_dir"].resolve())}


@cache
def _standard_config(overrides: tuple[str, ...], config_dir: Path | None) -> Config:
    return load_config(overrides, config_dir)


def _urls(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else str(value or "").split(",")
    return tuple(dict.fromkeys(url for item in items if (url := str(item).strip())))


def _plug_in(config: Config, group: str, kind: type[T]) -> T:
    fields = dict(config[group])
    target = str(fields.pop("_target_", ""))
    module, _, name = target.rpartition(".")
    # A plug-in's module may stand in its config folder or beside it.
    if config_dir := config["config_dir"]:
        folders = (str(config_dir.resolve()), str(config_dir.resolve().parent))
        sys.path.extend(folder for folder in folders if folder not in sys.path)
    try:
        factory = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"{group} {config['choices'][group]}: cannot load _target_ {target!r}: {error}") from None
    plug_in = _construct(factory, fields, f"{group} {config['choices'][group]}")
    if not isinstance(plug_in, kind):
        raise UsageError(f"{target} is not a {kind.__name__}")
    return plug_in


def _construct(factory: type[T], fields: dict[str, Any], what: str) -> T:
    try:
        (accepted := signature(factory)).bind(**fields)
    except TypeError as error:
        raise UsageError(f"{what}: {error}") from None
    # 1 and 1.0 hash differently, so the same job would make another cell and miss its stored replies.
    reals = {name for name, field in accepted.parameters.items() if field.annotation in (float, float | None)}
    return factory(**{key: float(v) if key in reals and type(v) is int else v for key, v in fields.items()})


def _default_folder(config: Config, job: Job) -> Path:
    """method/dataset/team/model/seed, the last with a tag if any other setting is not at its default."""
    chosen = {group: name for group, name in config["choices"].items() if name and group != "preset"}
    model = chosen.get("model", job.model.name)
    served = [f"model.id={quoted(job.model.id)}"] if model != job.model.name else []
    standard = deepcopy(
        _standard_config((*(f"{group}={name}" for group, name in chosen.items()), *served), config["config_dir"])
    )
    named = ("task_endpoints", "team_size", "communication", "seed", "dataset")
    standard |= {key: config[key] for key in named} | {"out": "."}
    if standard.get("model"):
        standard["model"]["endpoints"] = job.model.endpoints
    differing = differences(replace(build_job(standard), reflection=None).settings, job.settings)
    changed = {key: new for key, (_, new) in differing.items()}
    # Two configs can make a team or a model of one name, and two files of rows can have one name.
    if not f"{job.team.name}_".startswith(f"{chosen['topology']}_"):
        changed["topology"] = chosen["topology"]
    if model != (job.model.name or "served"):
        changed["model"] = [model, job.model.id]
    if any(isinstance(source, Path) for source in job.dataset.sources):
        changed["dataset.hash"] = job.dataset.identity["hash"]
    tag = f"-{digest(changed)[:8]}" if changed else ""
    names = (chosen["method"], job.dataset.label, job.team.name, job.model.label)
    # A served id can be a path such as ./model, and aggregate passes over hidden folders.
    return Path(*(re.sub(r"^\.|[^\w.+-]", "_", name) for name in names), f"{job.seed}{tag}")
