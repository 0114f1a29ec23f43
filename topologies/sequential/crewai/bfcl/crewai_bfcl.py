"""Score the sequential team, on CrewAI, on BFCL rows."""

from protocol.commands.runner import run

if __name__ == "__main__":
    run("sequential_crewai", "bfcl_sequential")
