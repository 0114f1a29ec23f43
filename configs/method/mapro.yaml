_target_: optimizers.mapro.Mapro
candidates: 5  # prompts in a role's pool, the best so far included
rounds: 8
patience: 3  # rounds in a row without a gain that end the search
min_gain: 0.0  # a gain must exceed this
gain_over: best  # or previous: the last round's score, so that a recovery counts as a gain
evaluation_rows: null  # the first so many train rows score a bundle; null for all
scoring_rows: 3  # rows on which candidates are probed and judged
feedback_rows: 3  # worst rows that lead the mutations
feedback: checker  # or score: no diagnosis and no gold calls
judge_replies: false  # also judge the way back of a two-way hand-off, such as worker to manager
demonstrations: 3  # earlier outputs shown to a judge; 0 for none
demonstrations_kept: 6  # for each role, of each sign
good_rating: 0.75  # the lowest rating of a good demonstration
poor_rating: 0.4  # the highest rating of a poor one
temperature: 0.7  # of rewordings and mutations
blame_temperature: 0.2
judge_temperature: 0.2
probe_tokens: 768
judge_tokens: 8
