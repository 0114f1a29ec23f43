_target_: topologies.sequential.crewai.team.SequentialCrew
