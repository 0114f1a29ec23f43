# Every setting of a job. Flags such as --team-size are spellings of these keys.
defaults:
  - _self_
  - method: null
  - topology: single
  - model: null  # MODEL_ID if set; else qwen if an endpoint is set; else local.
  - dataset: bfcl
  - preset: null

seed: 0
budget: 600
search_sampling:
  temperature: 0.2
  top_p: 0.9

team_size: null  # null leaves these two to the team.
communication: null
prompt_folder: null  # Also spelled prompts=DIR.

data_source: package
split: default
split_seed: 0
train_size: null  # null: 150, 50 and 100 rows, or those shares of a smaller dataset.
validation_size: null
test_size: null

task_endpoints: null
concurrency: null  # null leaves it to the model's config.

# Used when it has an endpoint, here or in REFLECTION_MODEL_BASE_URL. Otherwise the task model reflects.
reflection:
  id: ${oc.env:REFLECTION_MODEL_ID,Qwen/Qwen3.5-122B-A10B-FP8}
  endpoints: null
  endpoint_setting: REFLECTION_MODEL_BASE_URL
  api_key_variable: REFLECTION_API_KEY
  max_tokens: 48000
  timeout: 3600

grid: {}  # A preset's axes, such as seed: 0,1,2. They make the command a grid.

phase: all
root: runs
out: null
evaluation_cache: null  # null: <root>/.baselines for jobs under the root. false: share nothing.
reuse: true  # false sends even stored requests again, to measure what reuse saves.
dry_run: false
quiet: false
log_level: info
