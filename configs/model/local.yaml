# The embedded model. It starts and stops with the job.
defaults: [served, _self_]
id: embedded  # Replaced by the id of the size chosen below.
name: local
concurrency: 2  # The server decodes one request at a time; more would only queue.
max_tokens: 320
deterministic: true
embedded:
  size: 360M  # 135M, 360M or 1.7B.
  window: 8192
  slots: 1
  threads: null  # null: the cores that the process may use, up to eight.
