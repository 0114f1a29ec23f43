"""What the phases decide and report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from protocol.job.objective import mean_score
from protocol.rollout import Rollout


def select(baseline: Sequence[Rollout], incumbent: Sequence[Rollout]) -> dict[str, Any]:
    """The incumbent is deployed only if it is strictly better on the validation rows."""
    before, after = mean_score(baseline), mean_score(incumbent)
    fallback = None if after > before else "validation_tie" if after == before else "validation_regression"
    return {
        "selected_candidate": "seed" if fallback else "incumbent",
        "fallback_reason": fallback,
        "baseline_validation_score": before,
        "incumbent_validation_score": after,
        "validation_rows": len(baseline),
    }


def paired_scores(baseline: Sequence[Rollout], deployed: Sequence[Rollout]) -> dict[str, Any]:
    by_category = {
        category: _gain(
            [rollout for rollout in baseline if rollout.row.category == category],
            [rollout for rollout in deployed if rollout.row.category == category],
        )
        for category in sorted({rollout.row.category for rollout in baseline})
    }
    return {
        "example_ids": [rollout.row.id for rollout in baseline],
        "categories": [rollout.row.category for rollout in baseline],
        "baseline_scores": [rollout.score for rollout in baseline],
        "deployed_scores": [rollout.score for rollout in deployed],
        "baseline_causes": [rollout.verdict.cause for rollout in baseline],
        "deployed_causes": [rollout.verdict.cause for rollout in deployed],
        **_gain(baseline, deployed),
        "by_category": by_category,
    }


def transcript_records(rollouts_by_bundle: Mapping[str, Sequence[Rollout]]) -> Iterator[dict[str, Any]]:
    for bundle, rollouts in rollouts_by_bundle.items():
        for rollout in rollouts:
            yield {
                "bundle": bundle,
                **rollout.as_record(),
                "request": rollout.row.task.request_text,
                "gold": rollout.row.gold,
                "transcript": [turn.as_record() for turn in rollout.transcript],
            }


def _gain(baseline: Sequence[Rollout], deployed: Sequence[Rollout]) -> dict[str, Any]:
    net = sum(rollout.score for rollout in deployed) - sum(rollout.score for rollout in baseline)
    return {
        "n": len(baseline),
        "baseline_mean": mean_score(baseline),
        "deployed_mean": mean_score(deployed),
        "delta_pp": 100 * net / len(baseline),
    }
