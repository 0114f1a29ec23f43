"""Names the setting that would mend a failure."""

import os
from collections.abc import Sequence

from protocol.models.failures import Failure, Kind
from protocol.models.settings import Model
from protocol.resources import CONFIGS

TOOL_PARSER = (
    "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser, SGLang with --tool-call-parser, "
    "and llama.cpp with --jinja."
)
WINDOW = (
    "Serve the model with a larger window: --max-model-len (vLLM), --context-length (SGLang), --ctx-size (llama.cpp), "
    "OLLAMA_CONTEXT_LENGTH (Ollama) or model.embedded.window."
)
THINKING = (
    "Switch thinking off in extra_body: chat_template_kwargs.enable_thinking=false (Qwen), "
    "chat_template_kwargs.thinking=false (Granite, DeepSeek) or reasoning_effort=none (Ollama)."
)
_SHOWN_IDS = 20


def advice(failure: Failure, model: Model, served: Sequence[str] = ()) -> str:
    words, variable, own = failure.description.lower(), model.api_key_variable, model.config_key
    if failure.status in (401, 403):
        return f"Check the key in {variable}." if os.environ.get(variable) else f"Set {variable} to the server's key."
    if "quota" in words or "asks for a wait" in words:
        return "Once the server takes requests again, the same command resumes."
    if "tool choice" in words or "tool-call-parser" in words or "--jinja" in words:
        return TOOL_PARSER
    if "jinja" in words:
        return "The server's chat template refuses the request; serve the model with its own template."
    if failure.status == 413:
        return "Raise the limit on a request's size in the proxy before the server."
    if failure.kind is Kind.REFUSED and (hint := _about_a_field(words, model)):
        return hint
    if failure.kind is Kind.REFUSED and (failure.status == 404 or "model" in words):
        return _about_the_id(model, served)
    if failure.kind is Kind.OVERLOADED:
        return f"If the server is only slow, raise {own}.timeout or lower --concurrency. The same command resumes."
    return f"Check the server and {model.endpoint_setting}. The same command resumes."


def _about_a_field(words: str, model: Model) -> str | None:
    own = model.config_key
    if model.max_tokens_field in words:
        other = "max_tokens" if model.max_tokens_field != "max_tokens" else "max_completion_tokens"
        unsupported = other in words or "support" in words
        return f"Set ++{own}.max_tokens_field={other}." if unsupported else f"Lower {own}.max_tokens."
    if "temperature" in words or "top_p" in words:
        return f"If the model takes no sampling settings, set ++{own}.send_sampling=false."
    if field := next((field for field in model.extra_body if field.lower() in words), None):
        return f"Change or remove {own}.extra_body.{field}."
    return None


def _about_the_id(model: Model, served: Sequence[str]) -> str:
    setting = "--model" if model.config_key == "model" else "REFLECTION_MODEL_ID"
    if not served or model.id in served:
        return f"Check {model.endpoint_setting}, and that {setting} names a model served there (now {model.id})."
    more = f" and {len(served) - _SHOWN_IDS} more" if len(served) > _SHOWN_IDS else ""
    hint = (
        f"The server has no model {model.id!r}. Set {setting} to one that it serves: {', '.join(served[:_SHOWN_IDS])}"
    )
    keys = sorted(path.stem for path in (CONFIGS / "model").glob("*.yaml") if path.stem != "served")
    return f"{hint}{more}." + (f" Known model keys: {', '.join(keys)}." if setting == "--model" else "")
