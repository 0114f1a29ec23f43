from functools import cache

import pytest

from protocol.bfcl.catalog import PANELS
from protocol.bfcl.panels import panel_rows
from protocol.testing.models import as_agent
from protocol.testing.server import Say


@cache
def _rows_by_id(name):
    return {row.id: row for row in panel_rows(PANELS[name])}


@pytest.fixture(scope="session")
def panel():
    """A panel's rows by id."""
    return _rows_by_id


@pytest.fixture(scope="session")
def playing_gold():
    """A script that follows the gold of these multi-turn rows, as any agent of a team."""

    def make(rows):
        def script(request):
            messages = request.body["messages"][1:]
            if "USER REQUEST:" in request.conversation:
                text = request.conversation.partition("USER REQUEST:\n")[2].partition("\n\nSCHEMAS:")[0]
                turn, acted = text.count("[user] ") - 1, "[tool] " in text.rpartition("[user] ")[2]
            else:
                text = messages[0]["content"]
                turn, acted = sum(m["role"] == "user" for m in messages) - 1, messages[-1]["role"] == "tool"
            row = next((row for row in rows if row.task.messages[0]["content"] in text), None)
            calls = [] if acted or row is None or turn >= len(row.gold) else row.gold_turns[turn]
            return as_agent(request, calls) if calls or not request.tool_names else Say("Anything else?")

        return script

    return make
