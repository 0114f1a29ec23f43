# What Hydra's launchers see of a grid: a job's number. The jobs' own settings are in job.yaml.
defaults:
  - _self_
  - launcher: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

job: 0

hydra:
  output_subdir: null
  job:
    name: teamtune
  sweep:
    subdir: .
