"""Downloads distilgpt2 and writes it as an F16 GGUF, for the tests that need a trained model.

python scripts/distilgpt2.py FILE
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file


def convert(source: Path, target: Path) -> None:
    """Writes the model as a GGUF."""
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(target, "gpt2")
    writer.add_name("distilgpt2")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_ctx"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])

    vocabulary = json.loads((source / "tokenizer.json").read_text())["model"]["vocab"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, weights in load_file(source / "model.safetensors").items():
        if name.endswith(".attn.bias"):  # the causal mask, which llama.cpp makes itself
            continue
        if weights.ndim == 2 and ".h." in name:  # GPT-2 stores its layers' matrices transposed
            weights = np.ascontiguousarray(weights.T, np.float16)
        elif ".wte." in name:
            weights = weights.astype(np.float16)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(model: Path) -> None:
    """Writes the file under another name first, so that half of one is never taken for the model."""
    source = snapshot_download("distilbert/distilgpt2", allow_patterns=["*.json", "model.safetensors"])
    model.parent.mkdir(parents=True, exist_ok=True)
    convert(Path(source), model.with_suffix(".draft"))
    model.with_suffix(".draft").rename(model)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
