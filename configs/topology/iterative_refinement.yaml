_target_: topologies.iterative_refinement.team.IterativeRefinement
rounds: 3
