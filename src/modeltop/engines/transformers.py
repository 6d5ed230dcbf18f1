"""Hugging Face transformers."""

import re

from modeltop.core import events as e
from modeltop.engines.base import Engine
from modeltop.logs.pattern import COUNT, Events, Pattern, failure


def _training_loss(found: re.Match[str]) -> Events:
    """Trainer prints a NaN loss as 0. The gradient's norm alone proves nothing: with fp16 it overflows at first."""
    is_nan = found[1] in ("nan", "inf") or (found[1] in ("0", "0.0") and found[2] is not None)
    return e.Failure("non_finite", "the training loss is not a number", lasting=True) if is_nan else e.WORKING


# fmt: off
_PATTERNS = (
    Pattern("Loading checkpoint shards:|Loading weights:",
            lambda m: e.LoadCounter(fraction=min(int(m[1]) / max(int(m[2]), 1), 1.0)),
            "Loading checkpoint shards:  50%|█████     | 1/2 [00:01<00:01,  1.83s/it]",
            rf"Loading (?:checkpoint shards|weights): \d+%\|[^|]{{0,600}}\| ({COUNT})/({COUNT}) "),
    Pattern("{'loss':", _training_loss, "{'loss': '3.455', 'grad_norm': '50.01', 'learning_rate': '5e-05', 'epoch': '0.03125'}",
            r"\{'loss': '?([-\w.+]{1,30})'?,(?: 'grad_norm': '?(nan|inf))?"),
    Pattern("'train_runtime':|***** train metrics", e.PART_DONE, "{'train_runtime': 12.5, 'train_samples_per_second': 7.1, 'epoch': 3.0}"),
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
