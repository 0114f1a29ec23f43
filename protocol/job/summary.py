"""What a job will cost and what came of it, for a person to read."""

from typing import Any

from protocol.job.job import Job

_FALLBACKS = {"validation_tie": "no better", "validation_regression": "worse"}


def estimate(job: Job) -> dict[str, Any]:
    """The requests that a job will send if none is replayed."""
    plan, too_small = job.plan(), job.budget_warning()
    searching = not too_small and plan.rollouts > 0
    scored = (job.dataset.size("validation") + job.dataset.size("test")) * (2 if searching else 1)
    rollouts = plan.rollouts if searching else 0
    return {
        "status": "dry_run",
        "out": str(job.out),
        "plan": too_small or plan.summary,
        "charged_rollouts": rollouts,
        "uncharged_rollouts": scored,
        "requests": {
            "task": (rollouts + scored) * job.team.requests_per_row,
            "judge": plan.judge_requests if searching else 0,
            "reflection": plan.reflection_requests if searching else 0,
        },
    }


def describe_estimate(job: Job) -> str:
    cost = estimate(job)
    requests = ", ".join(f"{count:,} {purpose}" for purpose, count in cost["requests"].items())
    return _table(
        job,
        {
            "budget buys": cost["plan"],
            "rollouts": f"about {cost['charged_rollouts']:,} of {job.budget:,} charged, "
            f"and up to {cost['uncharged_rollouts']:,} to validate and test",
            "requests": f"about {requests}; fewer where replies are replayed",
        },
    )


def describe_result(job: Job, result: dict[str, Any]) -> str:
    search = result["optimization"]
    usage, proposals = search["usage"].values(), search["proposals"]
    tokens = sum(counts["prompt_tokens"] + counts["completion_tokens"] for counts in usage)
    uncounted = any(counts["requests_without_token_counts"] for counts in usage)
    lines = {
        "search": f"{search['budget']['charged']} of {job.budget} rollouts in {search['elapsed_seconds']:.0f} s; "
        f"stopped with {search['stop_reason']}",
        "its cost": f"{sum(counts['requests_sent'] for counts in usage):,} requests sent, "
        f"{sum(counts['requests_replayed'] for counts in usage):,} replayed, "
        + ("tokens unknown, as a server left out its counts" if uncounted else f"{tokens:,} tokens"),
    }
    if proposals["rejected"]:
        reasons = ", ".join(f"{count} {reason}" for reason, count in proposals["rejected"].items())
        usable = "all were rejected" if proposals["all_rejected"] else f"{proposals['usable']} usable; rejected"
        lines["proposals"] = f"of those that a model wrote, {usable}: {reasons}"
    if selection := result.get("selection"):
        fallback = _FALLBACKS.get(selection["fallback_reason"])
        lines["validation"] = (
            f"seed {selection['baseline_validation_score']:.1%}, "
            f"incumbent {selection['incumbent_validation_score']:.1%} on {selection['validation_rows']} rows; "
            + (f"{fallback}, so the seed is kept" if fallback else "the incumbent is deployed")
        )
    if test := result.get("test"):
        lines["test"] = describe_gain(test)
    return _table(job, lines)


def describe_gain(test: dict[str, Any]) -> str:
    from protocol.study.intervals import gain_interval  # numpy would delay the first request.

    low, high = gain_interval([test["baseline_scores"]], [test["deployed_scores"]])
    return (
        f"{test['baseline_mean']:.1%} before, {test['deployed_mean']:.1%} after: {test['delta_pp']:+.1f} points "
        f"(95% interval {low:+.1f} to {high:+.1f}, {test['n']} rows)"
    )


def _table(job: Job, lines: dict[str, str]) -> str:
    title = f"{job.method.name} on {job.team.name}, {job.dataset.label}, model {job.model.label}, seed {job.seed}"
    return "\n".join([title, *(f"  {label:<12}{text}" for label, text in {**lines, "folder": job.out}.items())])
