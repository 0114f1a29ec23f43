"""Score the single agent on BFCL rows."""

from protocol.commands.runner import run

if __name__ == "__main__":
    run("single", "bfcl")
