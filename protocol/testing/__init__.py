"""Scripted servers and contract suites, for our tests and for those of plug-ins."""

import sys

if pytest := sys.modules.get("pytest"):
    pytest.register_assert_rewrite("protocol.testing.method_contract", "protocol.testing.team_contract")
