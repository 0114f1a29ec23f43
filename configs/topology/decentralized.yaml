_target_: topologies.decentralized.langgraph.team.Decentralized
rounds: 2
