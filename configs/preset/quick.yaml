# @package _global_
# A small real job on the embedded model: five to eight minutes on two cores.
defaults:
  - override /method: triage
  - override /model: local

budget: 36
validation_size: 12
test_size: 25
