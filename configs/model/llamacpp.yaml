# Any model on llama-server: --model llamacpp model.id=<its alias> --task-endpoints http://localhost:8080/v1
defaults: [served, _self_]
provider: llamacpp
concurrency: 16
extra_body:
  chat_template_kwargs: {enable_thinking: false}
  # Both are on by default here and off elsewhere.
  top_k: 0
  min_p: 0
