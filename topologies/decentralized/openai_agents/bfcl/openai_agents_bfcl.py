"""Score the decentralized team, on the OpenAI Agents SDK, on BFCL rows."""

from protocol.commands.runner import run

if __name__ == "__main__":
    run("decentralized_openai_agents", "bfcl_decentralized_openai_agents")
