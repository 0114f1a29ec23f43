"""Rebuilds a finished job from its folder, to compare its two bundles on rows that it never saw."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protocol.bfcl.catalog import Panel, label_of
from protocol.bfcl.dataset import Dataset
from protocol.bfcl.panels import source_rows, with_one_contract
from protocol.bfcl.relatives import unrelated_to
from protocol.bfcl.rows import Row
from protocol.commands.build import build_dataset, build_model, build_team
from protocol.commands.config import Config, load_config
from protocol.commands.flags import quoted
from protocol.errors import UsageError
from protocol.evaluation import Evaluation, evaluate_together
from protocol.files import read_document
from protocol.identity import changed_settings, settings_of
from protocol.job.folder import JobFolder
from protocol.models.settings import Model
from protocol.team import Bundle, Team

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class FinishedJob:
    team: Team
    model: Model
    dataset: Dataset
    seed: int
    baseline: Bundle
    deployed: Bundle

    async def compare(
        self, sources: Sequence[Panel | Path], out: Path, *, limit: int | None = None, progress: bool = False
    ) -> dict[str, dict[str, Any]]:
        """Both bundles on the same rows with the same request seeds. A kept seed is scored once and gains 0."""
        panels = {label_of(source): rows[:limit] for source in sources if (rows := self._unseen(source))}
        if not panels:
            raise UsageError("the job was tuned on every chosen row or on a relative of it; choose another --panel")
        bundles = {"baseline": self.baseline} | ({} if self.deployed == self.baseline else {"deployed": self.deployed})
        shared: dict[str, Any] = {"team": self.team, "model": self.model, "seed": self.seed}
        evaluations = [
            Evaluation(name=name, rows=rows, bundle=bundle, out=out / side / name, **shared)
            for name, rows in panels.items()
            for side, bundle in bundles.items()
        ]
        tallies = await evaluate_together(evaluations, out, progress=progress)
        pairs = zip(panels, tallies[:: len(bundles)], tallies[len(bundles) - 1 :: len(bundles)], strict=True)
        return {name: _gain(before.scores, after.scores) for name, before, after in pairs}

    def _unseen(self, source: Panel | Path) -> list[Row]:
        rows = source_rows(source)
        seen = [*self.dataset.rows("train"), *self.dataset.rows("validation")]
        # Two files may well number their rows alike, and a row that both hold is known by its request.
        unseen = unrelated_to(seen, rows, by_id=isinstance(source, Panel))
        if left_out := len(rows) - len(unseen):
            log.info("%s: %d rows are left out, as the job saw them or a relative", label_of(source), left_out)
        # Prompts that were tuned with leave to abstain keep it, or a habit of abstaining would not show.
        return with_one_contract(unseen, may_abstain=self.dataset.may_abstain)


def finished_job(
    path: Path, overrides: Sequence[str], config_dir: Path | None, dataset: str | None
) -> tuple[FinishedJob, Config]:
    """The overrides follow the job's own. They may say where things are now, but not change what they are."""
    folder = JobFolder(path)
    if not folder.manifest.exists():
        raise UsageError(f"{path} is not a job's folder: it has no {folder.manifest.name}")
    if not folder.selection.exists():
        raise UsageError(f"the job in {path} has not chosen its prompts yet; finish it first")
    if any(line.startswith(("prompts=", "prompt_folder=")) for line in overrides):
        raise UsageError("--job compares the job's own two sets of prompts; leave out --prompts")
    manifest = read_document(folder.manifest)
    own = manifest["overrides"] if "overrides" in manifest else _implied_overrides(manifest["settings"])
    config_dir = config_dir or (Path(manifest["config_dir"]) if manifest.get("config_dir") else None)
    config = load_config([*own, *overrides, *([f"dataset={quoted(dataset)}"] if dataset else [])], config_dir)
    team = build_team(config)
    job = FinishedJob(
        team=team,
        model=build_model(config),
        dataset=build_dataset(config),
        seed=config["seed"],
        baseline=Bundle.load(folder.seed_prompts, team.graph.roles),
        deployed=Bundle.load(folder.prompts, team.graph.roles),
    )
    _refuse_mismatch(job, folder, manifest["settings"])
    return job, config


def _implied_overrides(settings: Mapping[str, Any]) -> list[str]:
    """For a job made in Python, which recorded no overrides."""
    dataset, split = settings["dataset"], settings["dataset"]["split"]
    names = {"topology": settings["team"]["name"], "model": settings["model"]["id"], "dataset": dataset["name"]}
    values = {"seed": settings["seed"], "data_source": dataset["source"], "split": split["kind"]}
    sizes = {f"{part}_size": split[part] for part in ("train", "validation", "test")}
    return [
        *(f"{key}={quoted(name)}" for key, name in names.items()),
        *(f"{key}={value}" for key, value in (values | sizes | {"split_seed": split["seed"]}).items()),
    ]


def _refuse_mismatch(job: FinishedJob, folder: JobFolder, recorded: Mapping[str, Any]) -> None:
    rebuilt = {
        "team": settings_of(job.team),
        "prompts": job.baseline.fingerprints,
        "dataset": job.dataset.identity,
        "model": job.model.identity,
        "seed": job.seed,
    }
    if lines := changed_settings({key: recorded[key] for key in rebuilt}, rebuilt):
        raise UsageError("\n".join([f"these settings are not those of {folder.manifest}:", *lines]))
    if job.deployed != Bundle(read_document(folder.selection)["deployed"]):
        raise UsageError(f"{folder.prompts} was edited after the job; score it with --prompts instead of --job")


def _gain(baseline: Mapping[str, int], deployed: Mapping[str, int]) -> dict[str, Any]:
    from protocol.study.intervals import gain_interval  # It imports numpy, which a plain evaluation can spare.

    before, after = ([scores[row_id] for row_id in sorted(baseline)] for scores in (baseline, deployed))
    changes = [new - old for old, new in zip(before, after, strict=True)]
    return {
        "n": len(before),
        "baseline_mean": sum(before) / len(before),
        "deployed_mean": sum(after) / len(after),
        "delta_pp": 100 * sum(changes) / len(before),
        "interval_pp": list(gain_interval([before], [after])),
        "fixed": changes.count(1),
        "broken": changes.count(-1),
    }
