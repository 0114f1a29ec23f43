_target_: optimizers.hivemind.HiveMind
coalition_batch: 5  # train rows that each coalition runs in a cycle
gate_batch: 5  # rows on which a candidate must beat the current bundle
gate_rows: validation  # or train: a held-out third of it, which leaves validation unseen
coalition_cap: 40  # with more coalitions than this, credit is estimated from sampled orders
skip_coalitions: true  # leave out those that cannot change which prompt is chosen
screen_cycles: true  # end a cycle early if nothing failed or the gate cannot be won
manager_every: 3  # every so many cycles go to a role that cannot be masked; 0 for none
lesson_blocks: 6  # the newest blocks that a prompt keeps
max_cycles: 0  # 0: until the budget ends
max_rejections: 3  # unusable proposals in a row that end the search
feedback: checker  # or score: no diagnosis and no gold calls
temperature: 0.7
