_target_: topologies.centralized.autogen.team.CentralizedChat
turn_cap: 24
