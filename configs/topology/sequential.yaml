_target_: topologies.sequential.langgraph.team.Sequential
