# A model on OpenAI's API, with the key in OPENAI_API_KEY: --model openai model.id=<model>
# Reasoning models take no temperature: add model.send_sampling=false.
defaults: [served, _self_]
provider: openai
endpoints: https://api.openai.com/v1
concurrency: 32
max_tokens_field: max_completion_tokens
