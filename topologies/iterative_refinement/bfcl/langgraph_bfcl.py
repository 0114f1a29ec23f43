"""Score the iterative_refinement team on BFCL rows."""

from protocol.commands.runner import run

if __name__ == "__main__":
    run("iterative_refinement", "bfcl_iterative_refinement_langgraph")
