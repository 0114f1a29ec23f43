"""What each span says of its subject. No prompt, reply or argument is here; see `content`."""

import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

from protocol.bfcl.checker import Verdict
from protocol.bfcl.multi_turn.row import MultiTurnRow
from protocol.bfcl.rows import Row
from protocol.bfcl.task import Task
from protocol.job import Job
from protocol.models.chat import Exchange, Request
from protocol.models.settings import Model
from protocol.rollout import Rollout, Trial
from protocol.team import Team

Attributes = dict[str, Any]  # A value of None is left out.

_BACKENDS = {"vllm": "vllm", "sglang": "sglang", "oss": "unknown", "llamacpp": "unknown", "ollama": "unknown"}
_RESULT_FIELDS = {
    "optimization": ("stop_reason",),
    "selection": ("selected_candidate", "fallback_reason", "baseline_validation_score", "incumbent_validation_score"),
    "test": ("baseline_mean", "deployed_mean", "delta_pp", "n"),
}


def of_entry(player: str, categories: Sequence[str], rows: int, *, listed: bool) -> Attributes:
    return {
        "gen_ai.session.id": os.environ.get("BFCL_SESSION_ID") or f"{player}@{uuid4().hex[:12]}",
        "bfcl.test_category": ",".join(dict.fromkeys(categories)),
        "bfcl.test_case_count": rows,
        "bfcl.run_ids": listed,
    }


def of_setup(team: Team, model: Model, seed: int) -> Attributes:
    return {
        **of_model(model),
        "bfcl.num_threads": model.concurrency * max(len(model.endpoints), 1),
        "teamtune.team": team.name,
        "teamtune.team.framework": team.framework,
        "teamtune.seed": str(seed),  # A seed can be larger than OTLP's integers.
    }


def of_job(job: Job) -> Attributes:
    rows = job.dataset.size("train") + job.dataset.size("validation") + job.dataset.size("test")
    return {
        **of_entry(job.model.id, [job.dataset.label], rows, listed=True),
        **of_setup(job.team, job.model, job.seed),
        "teamtune.method": job.method.name,
        "teamtune.dataset": job.dataset.label,
        "teamtune.budget": job.budget,
        "teamtune.bundle.hash": job.seed_bundle.digest,
    }


def of_result(result: dict[str, Any]) -> Attributes:
    fields = {
        f"teamtune.{part}.{key}": result.get(part, {}).get(key)
        for part in _RESULT_FIELDS
        for key in _RESULT_FIELDS[part]
    }
    return {"teamtune.status": result["status"], "teamtune.cell_id": result["cell_id"], **fields}


def of_model(model: Model) -> Attributes:
    return {
        "gen_ai.provider.name": model.provider,
        "gen_ai.request.model": model.id,
        "bfcl.oss.backend": _BACKENDS.get(model.provider),
    }


def of_row(row: Row) -> Attributes:
    """Every span of a row has these."""
    return {
        "bfcl.test_entry_id": row.id,
        "bfcl.test_category": row.category,
        "gen_ai.conversation.id": row.id,
        "gen_ai.agent.name": row.category,
    }


def of_row_agent(row: Row) -> Attributes:
    backends = ", ".join(row.setup.classes) if isinstance(row, MultiTurnRow) else None
    return {"gen_ai.agent.id": row.id, "gen_ai.agent.description": backends}


def of_trial(trial: Trial) -> Attributes:
    return {
        "teamtune.bundle.hash": trial.bundle.digest,
        "teamtune.draw": str(trial.draw) if trial.draw else None,
        "teamtune.masked": sorted(trial.masked) or None,
    }


def of_rollout(rollout: Rollout) -> Attributes:
    record = rollout.as_record()
    return {
        "gen_ai.usage.input_tokens": record["prompt_tokens"],
        "gen_ai.usage.output_tokens": record["completion_tokens"],
        "gen_ai.usage.total_tokens": record["total_tokens"] or None,
    }


def of_verdict(verdict: Verdict) -> Attributes:
    return {
        "gen_ai.evaluation.name": "bfcl",
        "gen_ai.evaluation.score.value": float(verdict.score),
        "gen_ai.evaluation.score.label": "pass" if verdict.score else "fail",
        "teamtune.cause": verdict.cause and str(verdict.cause),
    }


def of_step(task: Task) -> Attributes:
    return {"bfcl.turn_idx": task.turn, "gen_ai.react.round": task.round + 1}


def of_call(name: str, task: Task, index: int, *, executed: bool) -> Attributes:
    return {
        **of_step(task),
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": f"{task.id}-{task.turn}-{task.round + 1}-{index}",
        "bfcl.tool.index": index,
        "bfcl.tool.duration_is_estimated": False if executed else None,
        "bfcl.tool.synthetic_from_model_response": None if executed else True,
    }


def of_request(request: Request, model: Model) -> Attributes:
    found = {
        **of_model(model),
        "gen_ai.request.seed": request.seed,
        "gen_ai.request.max_tokens": request.max_tokens or model.max_tokens,
    }
    if model.send_sampling:
        found["gen_ai.request.temperature"] = float(request.sampling.temperature)
        found["gen_ai.request.top_p"] = float(request.sampling.top_p)
    if len(model.endpoints) == 1:  # Of several, the client does not tell which one answered.
        server = urlsplit(model.endpoints[0])
        found["server.address"] = server.hostname
        found["server.port"] = server.port or (443 if server.scheme == "https" else 80)
    return found


def of_exchange(exchange: Exchange) -> Attributes:
    # Viewers add up and price `gen_ai.usage`, and a replayed reply cost nothing.
    reply, usage = exchange.reply, "teamtune.replayed_usage" if exchange.replayed else "gen_ai.usage"
    return {
        "teamtune.replayed": exchange.replayed,
        "teamtune.request.key": exchange.key,
        "teamtune.context_overflow": reply.overflow or None,
        "gen_ai.response.finish_reasons": [reply.finish_reason] if reply.finish_reason else None,
        f"{usage}.input_tokens": reply.prompt_tokens,
        f"{usage}.output_tokens": reply.completion_tokens,
    }
