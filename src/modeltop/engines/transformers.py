"""Hugging Face transformers."""

from modeltop.core import events as e
from modeltop.engines.base import Engine
from modeltop.logs.pattern import COUNT, Pattern, failure

# fmt: off
_PATTERNS = (
    Pattern("Loading checkpoint shards:|Loading weights:",
            lambda m: e.LoadCounter(fraction=min(int(m[1]) / max(int(m[2]), 1), 1.0)),
            "Loading checkpoint shards:  50%|█████     | 1/2 [00:01<00:01,  1.83s/it]",
            rf"Loading (?:checkpoint shards|weights): \d+%\|[^|]{{0,600}}\| ({COUNT})/({COUNT}) "),
    # Many other programs read their models through it, so these errors do not show which is running.
    failure("Transformers does not recognize this architecture|Unrecognized configuration class", "unsupported_model",
            "this version does not know the model's architecture",
            "ValueError: The checkpoint has model type `new` but Transformers does not recognize this architecture.",
            "Update transformers.", shows_engine=False),
    failure("is not a local folder and is not a valid model|does not appear to have a file named|Error no file named",
            "missing_file", "the model's files were not found",
            "OSError: nope is not a local folder and is not a valid model identifier", shows_engine=False),
    failure("Error while deserializing header", "bad_model_file", "a safetensors file is cut short or corrupt",
            "safetensors_rust.SafetensorError: Error while deserializing header: MetadataIncompleteBuffer", shows_engine=False),
    failure("probability tensor contains either", "non_finite", "the model's output is not a number",
            "RuntimeError: probability tensor contains either `inf`, `nan` or element < 0",
            "Load the model as bfloat16 or float32: float16 overflows on some models."),
)
# fmt: on


class Transformers(Engine):
    """It runs inside any Python script, so only its lines show it."""

    name = "transformers"
    patterns = _PATTERNS

    is_library = True
    counter_ends_load = True
