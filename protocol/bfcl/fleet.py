"""The frozen index of the panels. `python -m protocol.bfcl.fleet` rewrites benchmarks/bfcl/fleet.json."""

import asyncio
from importlib.metadata import version
from typing import Any

from protocol.bfcl.catalog import PANELS, Panel
from protocol.bfcl.controls import CONTROLS, play_control
from protocol.bfcl.multi_turn.backends import ERROR_PREFIX
from protocol.bfcl.panels import panel_rows
from protocol.bfcl.splits import EVAL_IDS
from protocol.bfcl.task import Answer
from protocol.files import write_document
from protocol.hashing import digest

FLEET = EVAL_IDS.with_name("fleet.json")

_METRICS = {
    "simple": "share of rows with exactly the one expected call",
    "multiple": "share of rows with exactly the one expected call, among several functions",
    "parallel": "share of rows with all the expected calls, in any order",
    "irrelevance": "share of rows with no call",
    "relevance": "share of rows with any call",
    "multi_turn": "share of rows whose state and results match the gold's after every turn with gold calls",
}


async def fleet_index() -> dict[str, Any]:
    panels = {name: await _describe(panel) for name, panel in PANELS.items()}
    return {
        "source": f"bfcl-eval {version('bfcl-eval')} (Apache-2.0), by the Berkeley Function Calling Leaderboard team",
        "rows": sum(panel["rows"] for panel in panels.values()),
        "controls": {name: sum(panel["controls"][name] for panel in panels.values()) for name in CONTROLS},
        "panels": panels,
    }


async def _describe(panel: Panel) -> dict[str, Any]:
    rows = panel_rows(panel)
    played = {control: {row.id: await play_control(control, row) for row in rows} for control in CONTROLS}
    return {
        "rows": len(rows),
        "hash": digest([row.content for row in rows]),
        "family": panel.family,
        "metric": _METRICS[panel.family],
        "retired": panel.retired,
        "controls": {name: sum(verdict.score for _, verdict in played[name].values()) for name in CONTROLS},
        "defective_rows": {row_id: verdict.cause for row_id, (_, verdict) in played["gold"].items() if verdict.cause},
        "rows_whose_gold_raises": [row_id for row_id, (answer, _) in played["gold"].items() if _raised(answer)],
    }


def _raised(answer: Answer) -> bool:
    steps = (step for turn in answer.details.get("trajectory", ()) for step in turn["steps"])
    return any(result.startswith(ERROR_PREFIX) for step in steps for result in step["results"])


if __name__ == "__main__":
    write_document(FLEET, asyncio.run(fleet_index()))
