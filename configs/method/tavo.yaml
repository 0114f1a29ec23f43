_target_: optimizers.tavo.Tavo
mode: overlay  # shared rules after each seed prompt; hybrid also rewrites the seeds; paper edits each role's prompt
segment_credit: true  # false is the ablation without segment judgments
train_batch: 6  # rows whose trajectories an attempt analyses
resample_train: false  # true draws them afresh for each attempt
validation_batch: null  # null: as many rows as leave one attempt for each round, and at least 3
rounds: 5
attempts: 2  # in a round, until one is adopted
patience: 2  # rounds in a row without an adoption that end the search
gain_over_seed: 0.01  # an adopted candidate gains at least this on the seed
gain_over_best: 0.0  # and this on the best so far
feedback: checker  # or score: no diagnosis and no gold calls
show_overlay: true  # the writer of the rules sees those of the last attempt
temperature: 0.5
judge_temperature: 0.3  # of segment judgments
