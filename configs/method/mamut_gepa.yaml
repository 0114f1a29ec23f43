_target_: optimizers.mamut_gepa.MamutGepa
temperature: 0.7  # Of the reflection requests.
feedback: checker  # checker: the diagnosis and a correct answer for each wrong train row. score: the score alone.
minibatch: 3  # Train rows on which a child must beat its parent.
parent_selection: pareto  # Or current_best, epsilon_greedy.
role_selection: round_robin  # Or all: every role is rewritten in each mutation.
role_order: speaking  # Or alphabetical.
skip_perfect: true  # No reflection when the parent solves the whole minibatch.
max_merges: 5  # No merge credit is granted once this many merges were admitted. 0 turns merging off.
patience: null  # Stop after this many admitted candidates in a row fail to beat the best. null: never.
max_rejections: 10  # Stop after this many unusable or unchanged proposals in a row.
max_metric_calls: null  # A cap on rollouts, below the job's budget.
paired: true  # Parent and child run with the same request seeds.
stop_early: true  # Stop once no mutation could become the incumbent: too little budget, or a perfect score.
