# Any id on an OpenAI-compatible server. `--model some/id` uses this config.
id: ???
name: ""
provider: oss
endpoints: null
concurrency: 256
max_tokens: 4096
max_tokens_field: max_tokens
window: null
send_sampling: true
deterministic: false
timeout: 600
retries: 8
backoff: 0.5
extra_body: {}
