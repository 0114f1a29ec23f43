_target_: optimizers.mipro.Mipro
candidates: null  # Instructions, and demo sets, for each role, the seed's included. null: 3 to 6, by trials and roles.
trials: null  # null: as many as the budget buys.
minibatch: true  # false: every trial runs on all validation rows.
minibatch_size: null  # null: 30% of the validation rows.
trials_per_full_pass: 5  # Then the best configuration on minibatches runs on all validation rows.
max_bootstrapped_demos: 4  # In one set. With max_labeled_demos also 0, only instructions are searched.
max_labeled_demos: 0  # Gold answers of train rows fill an answering role's sets up to this size.
bootstrap_share: 0.25  # The most of the budget that finding demos may take.
demo_schemas: false  # Demos also show their function schemas.
program_aware: true  # The proposer is given descriptions of the team and of the role,
data_aware: true  # a summary of the train rows,
tip_aware: true  # a random hint on style,
demo_aware: true  # and up to three demos.
summary_batch: 10  # Train rows in each request of the summary.
temperature: 1.0  # Of the proposer's requests.
seed_offset: 9  # The search's seed is the job's plus this.
