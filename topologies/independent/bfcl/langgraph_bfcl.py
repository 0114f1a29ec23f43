"""Score the independent team on BFCL rows."""

from protocol.commands.runner import run

if __name__ == "__main__":
    run("independent", "bfcl_independent")
