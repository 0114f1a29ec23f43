"""Speed, accuracy and repeatability of the embedded model on train rows: `python -m benchmarks.embedded`."""

import argparse
import asyncio
import json
import time
from collections.abc import Sequence

from protocol.bfcl.calls import read_native
from protocol.bfcl.dataset import Dataset
from protocol.bfcl.rows import Row
from protocol.bfcl.splits import SplitRule
from protocol.commands.process import run_command
from protocol.models.chat import GREEDY, Reply, Request
from protocol.models.client import ChatClient
from protocol.models.embedded import EmbeddedSettings, embedded_endpoint
from protocol.models.settings import Model
from protocol.models.store import ReplyStore
from protocol.resources import SEED_PROMPTS
from protocol.team.contract import with_contract


async def ask(model: Model, rows: Sequence[Row]) -> dict[str, Reply]:
    """Each row as the single-agent team puts it, under its seed prompt."""
    (prompt_file,) = (SEED_PROMPTS / "single").iterdir()
    prompt = prompt_file.read_text(encoding="utf-8")

    async def reply(row: Row) -> tuple[str, Reply]:
        system = {"role": "system", "content": with_contract(prompt, row.task, native=True)}
        return row.id, (await client.chat(Request([system, *row.task.messages], GREEDY, 0, row.task.tools))).reply

    async with ChatClient(model, ReplyStore()) as client:
        return dict(await asyncio.gather(*map(reply, rows)))


def main() -> int:
    defaults = EmbeddedSettings()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=24)
    parser.add_argument("--size", default=defaults.size)
    parser.add_argument("--slots", type=int, default=defaults.slots)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--max-tokens", type=int, default=200)
    parser.add_argument("--no-prefix-reuse", action="store_true")
    parser.add_argument("--repeat", action="store_true", help="ask again in reverse order and count equal replies")
    flags = parser.parse_args()
    settings = EmbeddedSettings(flags.size, slots=flags.slots, threads=flags.threads)
    rows = Dataset(split=SplitRule("published")).rows("train")[: flags.rows]
    with embedded_endpoint(settings) as url:
        model = Model(
            settings.model_id,
            (url,),
            concurrency=2 * settings.slots,
            max_tokens=flags.max_tokens,
            extra_body={"cache_prompt": not flags.no_prefix_reuse},
        )
        start = time.perf_counter()
        replies = asyncio.run(ask(model, rows))
        seconds = time.perf_counter() - start
        figures = {
            "rows": len(rows),
            "rows_per_minute": round(60 * len(rows) / seconds, 1),
            "correct": sum(row.check(read_native(replies[row.id], row.task)).score for row in rows),
            "no_call": sum(not reply.tool_calls for reply in replies.values()),
            "truncated": sum(reply.truncated for reply in replies.values()),
        }
        if flags.repeat:
            again = asyncio.run(ask(model, rows[::-1]))
            figures["repeated"] = sum(again[row.id] == replies[row.id] for row in rows)
    print(json.dumps(figures))
    return 0


if __name__ == "__main__":
    run_command(main)
