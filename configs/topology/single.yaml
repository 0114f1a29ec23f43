_target_: topologies.single.team.Single
