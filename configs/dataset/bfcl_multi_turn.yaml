# The four current multi-turn panels.
name: bfcl_multi_turn
