# @package _global_
# Starts every job at once on this machine, the way Slurm would: a trial run for submitit_slurm.
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  launcher:
    timeout_min: 1440
