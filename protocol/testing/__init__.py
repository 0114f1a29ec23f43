"""Scripted servers and contract suites, for our tests and for those of plug-ins."""
