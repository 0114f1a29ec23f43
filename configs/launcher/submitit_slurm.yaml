# @package _global_
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    cpus_per_task: 1  # The model runs on your server, so a job needs no GPU.
    mem_gb: 2
    timeout_min: 240
    max_num_timeout: 20  # A job that is pre-empted or out of time is requeued, and resumes.
    array_parallelism: 8
