"""Score the decentralized team, on LangGraph, on BFCL rows."""

from protocol.commands.runner import run

if __name__ == "__main__":
    run("decentralized", "bfcl_decentralized_langgraph")
