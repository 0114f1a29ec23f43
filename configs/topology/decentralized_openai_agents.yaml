_target_: topologies.decentralized.openai_agents.team.DecentralizedAgents
rounds: 2
