defaults: [served, _self_]
id: Qwen/Qwen3.5-9B
name: qwen
provider: vllm
extra_body:
  repetition_penalty: 1.05
  chat_template_kwargs: {enable_thinking: false}
