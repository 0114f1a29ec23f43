_target_: optimizers.triage.Triage
survey_share: 0.25  # of the budget, at most, to find failing train rows
round_rollouts: 70  # about so many in a round
groups: 3  # of failures that a round works on
rules: true  # false asks no reflection model, and proposes worked examples only
cases: 4  # failures shown in a request for rules
temperature: 0.8  # of those requests
examples: 3  # worked examples in one edit; 0 for none
most_examples: 6  # in one role's prompt
# Ablations:
by_cause: true  # false groups failures by the blamed role alone
blame: true  # false suspects every role of every failure
race: true  # false gives every edit the same number of rows
guard: true  # false checks no passing row for regressions
