_target_: optimizers.maspo.Maspo
beam_width: 2
offspring: 2  # proposals for each node, each from its own share of the traces
distinct_beam: true  # a prompt takes one place in the beam at most
minibatch: 10  # train rows on which a node and its offspring are compared
min_rows: 5  # the fewest that the budget may cut a minibatch to
steps_per_turn: 3  # fewer reach every role sooner, and so lead to refreshes
max_depth: 9  # steps for each role
patience: 2  # steps in a row with no usable proposal that end a role's search
local_weight: 0.4  # these three add up to 1
lookahead_weight: 0.4
global_weight: 0.2
fallback_local_weight: 0.7  # when there is no lookahead; the global reward has the rest
global_reward: checker  # or judge: the model compares the team's answers
veto_total_loss: true  # reject a candidate that solves no row when its parent solves some
alternate_sides: true  # false always shows the judge the candidate as A
unreadable: tie  # or loss: what a judgment other than A or B counts as
misaligned_kept: 3  # rows for each role
misaligned_injected: 5  # into a successor's minibatch; 0 for none
feedback: checker  # or score, or none: what the proposer is told of each outcome
temperature: 0.7  # of proposals
judge_temperature: 0.0
