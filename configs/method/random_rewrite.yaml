_target_: optimizers.random_rewrite.RandomRewrite
evaluation_rows: 50  # train rows for each bundle; the budget then decides how many bundles there are
attempts: 3  # rounds of requests, each for the rewrites still missing
temperature: 1.0
