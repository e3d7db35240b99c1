"""Downloads SmolLM2-135M-Instruct and writes it as a GGUF file for llama.cpp.

conda-forge's llama.cpp has no converter, and this model is a plain Llama that needs little of one.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"

Tensor = NDArray[np.float32]


def convert(target: Path) -> None:
    def download(name: str) -> Path:
        return Path(hf_hub_download(REPOSITORY, name, cache_dir=target.parent / "hub"))

    config = json.loads(download("config.json").read_bytes())
    layers = config["num_hidden_layers"]
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]

    # An interrupted run must not leave a file that passes for a model.
    partial = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_name(REPOSITORY)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_vocabulary(writer, download("tokenizer.json"))
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in read_safetensors(download("model.safetensors")):
        if name.endswith("q_proj.weight"):
            tensor = interleave_halves(tensor, heads)
        elif name.endswith("k_proj.weight"):
            tensor = interleave_halves(tensor, key_heads)
        gguf_name = names.get_name(name, try_suffixes=[".weight"])
        if gguf_name is None:
            sys.exit(f"{name} is not a tensor of a Llama model")
        if tensor.ndim == 1:
            writer.add_tensor(gguf_name, tensor)
        else:
            q8 = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(gguf_name, gguf.quantize(tensor, q8), raw_dtype=q8)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(target)


def add_vocabulary(writer: gguf.GGUFWriter, path: Path) -> None:
    tokenizer = json.loads(path.read_bytes())
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_add_bos_token(False)


def read_safetensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """Reads the file by hand, as the safetensors library gives numpy no bfloat16."""
    data = memoryview(path.read_bytes())
    header_end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(bytes(data[8:header_end]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} is {entry['dtype']}, and only BF16 is supported")
        start, end = (header_end + offset for offset in entry["data_offsets"])
        # A bfloat16 is the upper half of a float32.
        bits = np.frombuffer(data[start:end], "<u2").astype(np.uint32) << 16
        yield name, bits.view(np.float32).reshape(entry["shape"])


def interleave_halves(weight: Tensor, heads: int) -> Tensor:
    """The checkpoint rotates a head's first half with its second; llama.cpp rotates neighbours."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
