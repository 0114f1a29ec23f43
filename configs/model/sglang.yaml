# Any model on SGLang: --model sglang model.id=<served id> --task-endpoints http://localhost:30000/v1
defaults: [served, _self_]
provider: sglang
extra_body:
  chat_template_kwargs: {enable_thinking: false}
