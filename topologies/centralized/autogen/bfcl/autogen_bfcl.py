"""Score the centralized team, on AutoGen, on BFCL rows."""

from protocol.commands.runner import run

if __name__ == "__main__":
    run("centralized_autogen", "bfcl_centralized")
