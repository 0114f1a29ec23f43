"""Score the centralized team, on LangGraph, on BFCL rows."""

from protocol.commands.runner import run

if __name__ == "__main__":
    run("centralized", "bfcl_centralized_langgraph")
