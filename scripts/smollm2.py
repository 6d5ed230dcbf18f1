"""Downloads SmolLM2-135M-Instruct and writes it as an F16 GGUF, with a calibration text beside it.

    python scripts/smollm2.py FOLDER

conda-forge's llama.cpp has no converter, and this model needs only gguf and numpy.
"""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

LICENCES = ("GPL-3", "Apache-2.0", "MPL-2.0", "GFDL-1.3")


def read_bf16(path: Path) -> dict[str, np.ndarray]:
    """The tensors of a safetensors file of BF16, as float32."""
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    tensors = {}
    for name, entry in json.loads(data[8 : 8 + length]).items():
        if name != "__metadata__":
            start, end = (8 + length + offset for offset in entry["data_offsets"])
            halves = np.frombuffer(data[start:end], np.uint16)
            tensors[name] = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    return tensors


def interleave_rotary(weights: np.ndarray, heads: int) -> np.ndarray:
    """llama.cpp rotates neighbouring pairs, and transformers the two halves of a head."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def convert(source: Path, target: Path) -> None:
    """Writes the model as a GGUF."""
    config = json.loads((source / "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name("SmolLM2-135M-Instruct")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((source / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in range(len(tokens))]
    )
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in read_bf16(source / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:
            weights = interleave_rotary(weights, heads if "q_proj" in name else kv_heads)
        writer.add_tensor(
            names.get_name(name, (".weight",)), weights.astype(np.float16) if weights.ndim > 1 else weights
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(folder: Path) -> None:
    """Puts the model and the text into this folder."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (model := folder / "smol-f16.gguf").exists():
        source = snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
        convert(Path(source), folder / "draft.gguf")
        (folder / "draft.gguf").rename(model)
    texts = (Path("/usr/share/common-licenses", name).read_text() for name in LICENCES)
    (folder / "calibration.txt").write_text("\n".join(texts))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
