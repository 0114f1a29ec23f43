_target_: topologies.centralized.langgraph.team.Centralized
turn_cap: 24
