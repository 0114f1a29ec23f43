defaults: [served, _self_]
id: meta-llama/Llama-3.1-8B-Instruct
name: llama
provider: vllm
extra_body:
  repetition_penalty: 1.05
