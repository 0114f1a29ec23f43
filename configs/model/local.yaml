# The embedded model. It starts and stops with the job.
defaults: [served, _self_]
id: embedded  # Replaced by the id of the size chosen below.
name: local
concurrency: 8
max_tokens: 320
deterministic: true
embedded:
  size: 360M  # 135M, 360M or 1.7B.
