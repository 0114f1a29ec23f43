_target_: topologies.independent.team.Independent
