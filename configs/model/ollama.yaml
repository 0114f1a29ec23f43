# Any model on Ollama: --model ollama model.id=<name:tag> --task-endpoints http://localhost:11434/v1
defaults: [served, _self_]
provider: ollama
concurrency: 8  # It answers one request at a time unless OLLAMA_NUM_PARALLEL is set.
# Ollama does not report its window and may cut a long prompt silently. Set this to OLLAMA_CONTEXT_LENGTH.
window: ${oc.decode:${oc.env:OLLAMA_CONTEXT_LENGTH,4096}}
extra_body:
  reasoning_effort: none
