# Any model on vLLM: --model vllm model.id=<served id> --task-endpoints http://localhost:8000/v1
defaults: [served, _self_]
provider: vllm
extra_body:
  chat_template_kwargs: {enable_thinking: false}  # Granite 3.2 and DeepSeek-V3.1 call the key `thinking`.
