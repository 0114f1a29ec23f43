import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from protocol.testing.commands import clean_environment
from protocol.testing.server import ScriptedServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_user_settings(monkeypatch):
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)


@pytest.fixture
def serve():
    """Starts scripted servers that stop with the test."""
    with ExitStack() as servers:
        yield lambda script, **options: servers.enter_context(ScriptedServer(script, **options))
