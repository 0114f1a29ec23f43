# @package _global_
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    n_jobs: 4  # Jobs mostly wait for the server, and each keeps up to `concurrency` requests in flight.
    batch_size: "1"
