"""Converts a SmolLM2 checkpoint to llama.cpp's GGUF format, without torch."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import orjson
from numpy.typing import NDArray

_Type = gguf.GGMLQuantizationType
_HEADER_LENGTH_BYTES = 8


def write_gguf(path: Path, *, config: Path, tokenizer: Path, tensors: Path, quantization: str) -> None:
    shape = orjson.loads(config.read_bytes())
    head_size = shape["hidden_size"] // shape["num_attention_heads"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape["num_hidden_layers"])
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[gguf.MODEL_ARCH.LLAMA])
    _describe_network(writer, shape, head_size)
    _describe_tokenizer(writer, shape, orjson.loads(tokenizer.read_bytes()))
    for checkpoint_name, values in _read_bfloat16(tensors):
        name = f"{names[checkpoint_name.removesuffix('.weight')]}.weight"
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            values = values[_rotary_order(len(values), head_size)]
        stored_as = _storage_type(name, gguf.GGMLQuantizationType[quantization])
        writer.add_tensor(name, gguf.quantize(values, stored_as), raw_dtype=stored_as)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_network(writer: gguf.GGUFWriter, shape: dict[str, Any], head_size: int) -> None:
    writer.add_context_length(shape["max_position_embeddings"])
    writer.add_block_count(shape["num_hidden_layers"])
    writer.add_embedding_length(shape["hidden_size"])
    writer.add_feed_forward_length(shape["intermediate_size"])
    writer.add_layer_norm_rms_eps(shape["rms_norm_eps"])
    writer.add_head_count(shape["num_attention_heads"])
    writer.add_head_count_kv(shape["num_key_value_heads"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(shape["rope_theta"])


def _describe_tokenizer(writer: gguf.GGUFWriter, shape: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    tokens = [by_id[number] for number in range(shape["vocab_size"])]
    markers = {added["content"] for added in tokenizer["added_tokens"] if added["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in markers else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(shape["bos_token_id"])
    writer.add_eos_token_id(shape["eos_token_id"])
    writer.add_add_bos_token(False)


def _read_bfloat16(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """A safetensors file's tensors, one at a time. numpy has no bfloat16, which is the upper half of a float32."""
    with path.open("rb") as file:
        index = orjson.loads(file.read(int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little")))
        data_start = file.tell()
        for name in sorted(index.keys() - {"__metadata__"}):
            entry = index[name]
            if entry["dtype"] != "BF16":
                raise ValueError(f"{name} in {path} is {entry['dtype']}, not BF16")
            file.seek(data_start + entry["data_offsets"][0])
            upper_halves = np.fromfile(file, "<u2", math.prod(entry["shape"]))
            yield name, np.left_shift(upper_halves, 16, dtype=np.uint32).view(np.float32).reshape(entry["shape"])


def _rotary_order(rows: int, head_size: int) -> list[int]:
    """The checkpoint rotates row i of a head with row i + half; llama.cpp wants the two side by side."""
    half = head_size // 2
    return [head + i + offset for head in range(0, rows, head_size) for i in range(half) for offset in (0, half)]


def _storage_type(name: str, matrices: gguf.GGMLQuantizationType) -> gguf.GGMLQuantizationType:
    if name.endswith("norm.weight"):
        return _Type.F32
    # The embedding is the output layer too, where rounding changes tokens directly.
    return _Type.Q8_0 if name == "token_embd.weight" else matrices
