_target_: add_a_rule.AddARule
rows: 20
attempts: 10
