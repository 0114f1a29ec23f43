"""Score the fan_out_fan_in team on BFCL rows."""

from protocol.commands.runner import run

if __name__ == "__main__":
    run("fan_out_fan_in", "bfcl_fan_out_fan_in_langgraph")
