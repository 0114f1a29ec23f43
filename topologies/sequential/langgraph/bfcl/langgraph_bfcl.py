"""Score the sequential team, on LangGraph, on BFCL rows."""

from protocol.commands.runner import run

if __name__ == "__main__":
    run("sequential", "bfcl_sequential_langgraph")
